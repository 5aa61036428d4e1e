"""Sveltos's real addon-controller, on a management cluster of its own."""

import base64
import io
import json
import os
import tarfile
from pathlib import Path

import pytest
import yaml

from harness.belay import Agent, remove_guard
from harness.charts import Repository, copy_chart
from harness.engines import from_environment, install, read_crds
from harness.kube import Cluster, Kube
from harness.process import Background, environment, eventually
from harness.sveltos import CLUSTER_PROFILE, SUMMARY, ManagedCluster

# Sveltos retries every 10 s or more.
PATIENCE = 240


@pytest.fixture(scope="module")
def management_cluster(tmp_path_factory):
    """A second control plane, on which the controller runs."""
    program = from_environment("BELAY_TEST_SVELTOS_CONTROLLER")
    from_environment("BELAY_TEST_SVELTOS_CRDS")
    crds = read_crds(*map(Path, os.environ["BELAY_TEST_SVELTOS_CRDS"].split(os.pathsep)))
    cluster = Cluster(tmp_path_factory.mktemp("management"))
    cluster.control("up")
    try:
        kube = Kube(cluster)
        install(kube, crds)
        kube.create("Namespace", None, "projectsveltos")
        flags = [
            *("--disable-telemetry", "--helm-chart-update-check-interval=0", "--version=v1.13.0"),
            *("--insecure-diagnostics", "--diagnostics-address=0", "--health-addr=0"),
        ]
        home = tmp_path_factory.mktemp("sveltos")
        env = environment(KUBECONFIG=cluster.kubeconfig, NAMESPACE="projectsveltos", HOME=home, TMPDIR=home)
        # Its name in Sveltos's image, and so the field manager of its writes.
        (home / "manager").symlink_to(program)
        cluster.start_controller = lambda: Background([home / "manager", *flags], env)
        cluster.controller = cluster.start_controller()
        yield cluster
        cluster.controller.kill()
    finally:
        cluster.control("down")


@pytest.fixture
def sveltos(management_cluster, cluster, kube, helm, tmp_path, agents):
    agents.clear()
    sveltos = Sveltos(Kube(management_cluster), cluster, kube, Repository(helm, tmp_path / "repository"))
    for version in ("1.0.0", "2.0.0"):
        sveltos.repository.publish(copy_chart(tmp_path / version, version))
    yield sveltos
    sveltos.management.delete(*sveltos.object)
    sveltos.repository.close()
    print(management_cluster.controller.output[-6000:])


class Sveltos(ManagedCluster):
    def __init__(self, management, cluster, kube, repository):
        super().__init__(management, cluster, kube)
        self.repository = repository
        self.set_ready(True)

    def set_ready(self, ready):
        kind, ns, name = self.object
        self.management.patch(kind, ns, f"{name}/status", {"status": {"ready": ready}})

    def ask(self, release, version="1.0.0", profile=None, fields=None, options=None, **values):
        chart = {
            "repositoryURL": self.repository.url,
            "repositoryName": self.ns,
            "chartName": f"{self.ns}/app",
            "chartVersion": version,
            "values": json.dumps(values),
            **({"options": options} if options else {}),
        }
        target = (CLUSTER_PROFILE, None, profile or release.name)
        write = self.management.patch if self.management.get(*target) else self.management.create
        write(*target, {"spec": self.profile_spec(release, chart, **(fields or {}))})

    def deploy(self, release, **values):
        self.ask(release, **values)
        eventually(lambda: self.helm_feature().get("status") == "Provisioned", PATIENCE)
        assert release.statuses() == {1: "deployed"}

    def helm_feature(self):
        statuses = [summary.get("status", {}) for summary in self.summaries()]
        features = [each for status in statuses for each in status.get("featureSummaries", [])]
        return features[0] if features else {}

    def set_matching(self, matching):
        self.management.patch(*self.object, {"metadata": {"labels": {"tenant": self.ns if matching else None}}})

    def delete_summary(self):
        (summary,) = self.summaries()
        self.management.delete(SUMMARY, self.ns, summary["metadata"]["name"])

    def ask_for_objects(self, name, field, *objects):
        """`field` is policyRefs or kustomizationRefs."""
        source = ("ConfigMap", self.ns, name)
        text = yaml.safe_dump_all(objects)
        content = {"data": {"all.yaml": text}}
        if field == "kustomizationRefs":
            buffer = io.BytesIO()
            with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
                for path, data in {"all.yaml": text, "kustomization.yaml": "resources: [all.yaml]"}.items():
                    entry = tarfile.TarInfo(path)
                    entry.size = len(data)
                    archive.addfile(entry, io.BytesIO(data.encode()))
            content = {"binaryData": {"kustomize.tar.gz": base64.b64encode(buffer.getvalue()).decode()}}
        (self.management.patch if self.management.get(*source) else self.management.create)(*source, content)
        if not self.management.get(CLUSTER_PROFILE, None, name):
            refs = [{"kind": "ConfigMap", "namespace": self.ns, "name": name}]
            spec = {"clusterSelector": {"matchLabels": self.labels}, field: refs}
            self.management.create(CLUSTER_PROFILE, None, name, {"spec": spec})

    def is_provisioned(self):
        assert self.helm_feature().get("status") == "Provisioned", self.helm_feature()
        return all("deletionTimestamp" not in summary["metadata"] for summary in self.summaries())

    def delete_profile(self, name):
        self.management.delete(CLUSTER_PROFILE, None, name)


@pytest.fixture
def hosted_agent(sveltos, management_cluster, kube, tmp_path):
    """An agent whose kubeconfig is the management cluster's."""
    agent = Agent(management_cluster, kube, tmp_path / "hosted", sveltos.flags)
    yield agent.start()
    agent.kill()
    print(agent.log[-6000:])
    remove_guard(kube)
