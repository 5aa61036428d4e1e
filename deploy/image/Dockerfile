# scripts/package builds this, from a folder that holds belay's Debian package, Helm and Kustomize.
ARG BASE=docker.io/library/debian:12-slim
FROM ${BASE}
COPY belay.deb /tmp/
RUN apt-get update \
 && apt-get install --yes --no-install-recommends /tmp/belay.deb \
 && rm -rf /tmp/belay.deb /var/lib/apt/lists/*
COPY helm kustomize /usr/local/bin/
ENV HOME=/tmp
USER 65532:65532
ENTRYPOINT ["belay"]
