# A tag such as v0.1.0 publishes the archive, the Debian package, the krew manifest and their checksums as a GitHub
# release, and the image and the chart to the repository's packages. The tag must be the version in CMakeLists.txt
# and deploy/chart/Chart.yaml.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      RELEASE_TAG: ${{ github.ref_name }}
      RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Name the packages
        run: |
          # A registry takes only lower-case names.
          repository=ghcr.io/${GITHUB_REPOSITORY,,} version=${RELEASE_TAG#v}
          {
            echo "VERSION=$version"
            echo "IMAGE=$repository:$version"
            echo "CHARTS=oci://$repository/charts"
          } >>"$GITHUB_ENV"

      - name: Build on Debian 12
        run: |
          # The checkout belongs to another user than the container's, and the build asks Git for the commit.
          printf '[safe]\n\tdirectory = /src\n' >"$RUNNER_TEMP/gitconfig"
          docker run --rm --volume "$PWD:/src" --volume "$RUNNER_TEMP/gitconfig:/etc/gitconfig:ro" \
            --env RELEASE_TAG --env RELEASE_URL --env BUILDER=none \
            docker.io/library/debian:12 /src/scripts/package "$IMAGE"

      - name: Build the image
        run: |
          docker build --file deploy/image/Dockerfile --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.version=$VERSION" build/package

      - name: Run the image, and the archive on Ubuntu and Alpine
        run: |
          tar --extract --strip-components 1 --file "build/package/belay-$VERSION-linux-amd64.tar.gz" \
            --directory "$RUNNER_TEMP"
          docker run --rm "$IMAGE" version | grep -wF "$VERSION"
          "$RUNNER_TEMP/bin/belay" version | grep -wF "$VERSION"
          docker run --rm --volume "$RUNNER_TEMP:/opt:ro" docker.io/library/alpine:3 /opt/bin/belay version |
            grep -wF "$VERSION"

      - name: Publish
        working-directory: build/package
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          ./helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"
          ./helm push "belay-$VERSION.tgz" "$CHARTS"
          # The release comes last, so that it never announces an image or a chart that is missing.
          mapfile -t files < <(awk '{print $2}' SHA256SUMS)
          gh release create "$RELEASE_TAG" SHA256SUMS "${files[@]}" --repo "$GITHUB_REPOSITORY" --verify-tag \
            --generate-notes --notes "The image is \`$IMAGE\`, and the chart is \`$CHARTS/belay\`."
