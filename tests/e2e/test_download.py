"""The files of a release. The archive runs in a root folder that holds nothing else: no C library, /proc or /dev."""

import hashlib
import json
import os
import secrets
import shutil
import socket
import tarfile
import threading
from pathlib import Path

import pytest
import yaml

from harness.belay import SYSTEM
from harness.image import BUSYBOX, add_libraries
from harness.installed import CHART
from harness.process import BELAY, CHARTS, ROOT, TOOLS, environment, run

VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["version"]
NAME = f"belay-{VERSION}-linux-amd64"
URL = "https://downloads.example.com/it's #1"
IMAGE = "registry.example.com:5000/team/belay"
# The API server's certificate has this name, which only the test's own name server knows.
API_HOST = "kubernetes.default.svc"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release files")
    variables = environment(RELEASE_URL=URL + "/", RELEASE_TAG=f"v{VERSION}", HOME=folder)
    run([ROOT / "scripts/assemble", BELAY.parent, folder, f"{IMAGE}:{VERSION}"], variables)
    return folder


class EmptyRoot:
    """The archive is at an awkward path, and is run through a link, as krew makes one."""

    def __init__(self, folder, files, cluster):
        self.folder = folder
        downloads = folder / "my downloads: a;b"
        with tarfile.open(files / f"{NAME}.tar.gz") as archive:
            archive.extractall(downloads)
        self.unpacked = downloads / NAME
        for name in ("bin", "tmp"):
            (folder / name).mkdir()
        (folder / "bin/kubectl-belay").symlink_to(f"/{downloads.name}/{NAME}/bin/belay")
        self.config = yaml.safe_load(cluster.kubeconfig.read_text())
        self.cluster, self.user = self.config["clusters"][0]["cluster"], self.config["users"][0]["user"]
        self.ca = (cluster.folder / self.cluster["certificate-authority"]).read_text()
        self.write(self.cluster["certificate-authority"], self.ca)

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def belay(self, *arguments, expect=0, program="kubectl-belay", **variables):
        self.write("kubeconfig", json.dumps(self.config))
        variables = {"PATH": "/bin", "HOME": "/home", "KUBECONFIG": "/kubeconfig", **variables}
        return run([shutil.which("unshare"), "--root", self.folder, program, *arguments], variables, expect)


@pytest.fixture
def root(files, cluster, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("changing the root folder needs root")
    yield EmptyRoot(tmp_path / "root", files, cluster)
    shutil.rmtree(tmp_path / "root")


@pytest.fixture
def name_server():
    """The address of a name server for which API_HOST is 127.0.0.1. resolv.conf cannot name a port."""
    known = b"".join(bytes([len(label)]) + label.encode() for label in API_HOST.split(".")) + b"\0\0\1\0\1"
    loopback = bytes.fromhex("c00c 0001 0001 00000001 0004 7f000001")

    def serve():
        while (received := server.recvfrom(512))[0]:
            query, client = received
            question = query[12 : query.index(0, 12) + 5]
            counts = bytes([0, 1, 0, question == known, 0, 0, 0, 0])
            server.sendto(query[:2] + b"\x81\x80" + counts + question + (loopback if question == known else b""), client)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((f"127.53.{secrets.randbelow(256)}.53", 53))
        thread = threading.Thread(target=serve)
        thread.start()
        yield server.getsockname()[0]
        server.sendto(b"", server.getsockname())
        thread.join()


def test_a_stuck_release_is_mended_from_the_archive_alone(no_agent, root, release):
    release.install(pvc=True)
    release.start_waiting("upgrade").kill()
    uids = release.uids()
    assert "another operation" in release.upgrade(expect=1).stderr

    (status,) = json.loads(root.belay("status", "-n", release.ns, "-o", "json").stdout)["releases"]
    assert status["state"] == "pending" and f"belay recover {release.name}" in status["remedy"]
    root.belay("recover", release.name, "-n", release.ns, "--yes")

    assert release.statuses() == {1: "deployed", 2: "failed"}
    release.assert_upgrades_in_place(uids)


def test_names_authorities_and_credential_plugins_work(no_agent, root, name_server):
    def status(**options):
        return root.belay("status", "-n", "default", **options)

    # Both name plugins that only the host's own libraries could load.
    root.write("etc/nsswitch.conf", "hosts: resolve\n")
    root.write("usr/lib/ssl/openssl.cnf", "config_diagnostics=1\nopenssl_conf=a\n[a]\nproviders=b\n[b]\nfips=c\n[c]\nactivate=1\n")
    root.write("etc/resolv.conf", f"nameserver {name_server}\n")
    root.cluster["server"] = root.cluster["server"].replace("127.0.0.1", API_HOST)
    kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    root.write("credential", json.dumps({**kind, "status": {"token": root.user.pop("token")}}))
    shutil.copy(BUSYBOX, root.folder / "bin/sh")
    script = 'test -z "$LD_LIBRARY_PATH$LD_PRELOAD" && { read -r line </credential; echo "$line"; }'
    root.user["exec"] = {"apiVersion": kind["apiVersion"], "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
    status()

    del root.cluster["certificate-authority"]
    assert "SSL certificate problem" in status(expect=1).stderr
    status(SSL_CERT_FILE="/certs/apiserver.crt")
    bundled = root.unpacked / "lib/belay/roots.pem"
    public = bundled.read_text()
    assert public.count("BEGIN CERTIFICATE") > 100
    bundled.write_text(public + root.ca)
    status()
    # The host's own list takes the place of the archive's.
    root.write("etc/pki/tls/certs/ca-bundle.crt", public)
    assert "SSL certificate problem" in status(expect=1).stderr
    root.write("etc/pki/tls/certs/ca-bundle.crt", root.ca)
    status()


def test_it_runs_the_hosts_helm(no_agent, root, release):
    shutil.copytree(CHARTS / "app", root.folder / "app")
    shutil.copy(TOOLS / "helm", root.folder / "bin")
    add_libraries(root.folder, "/bin/true")

    root.belay("apply", release.name, "/app", "-n", release.ns, "--set", "message=hello", "--yes")

    assert release.is_deployed("hello")


def test_it_reaches_the_agent(protected, root, agent):
    flags = ("-n", protected.ns, "--agent", f"127.0.0.1:{agent.grpc_port}", "-o", "json")
    assert json.loads(root.belay("status", protected.name, *flags).stdout)["level"] == "Protected"


def test_it_knows_its_name_and_says_when_it_was_copied_alone(root):
    assert "kubectl belay" in root.belay("--help").stdout
    shutil.copy(root.unpacked / "bin/belay", root.folder / "bin")
    assert "link to bin/belay" in root.belay("version", program="belay", expect=1).stderr


def test_the_checksums_and_the_krew_manifest_describe_the_files(files, tmp_path):
    sums = {name: digest for digest, name in map(str.split, (files / "SHA256SUMS").read_text().splitlines())}
    names = (f"{NAME}.tar.gz", "belay.deb", "belay.yaml", f"belay-{VERSION}.tgz")
    assert sums == {name: hashlib.sha256((files / name).read_bytes()).hexdigest() for name in names}

    spec = yaml.safe_load((files / "belay.yaml").read_text())["spec"]
    (platform,) = spec["platforms"]
    assert (spec["version"], platform["uri"], platform["sha256"]) == (f"v{VERSION}", f"{URL}/{names[0]}", sums[names[0]])
    with tarfile.open(files / names[0]) as archive:
        assert all(each.isfile() or each.isdir() for each in archive), "krew unpacks nothing else"
        archive.extractall(tmp_path)
    program = tmp_path / Path(platform["files"][0]["from"]).parent / platform["bin"]
    assert VERSION in run([program, "version"]).stdout.split()
    assert run(["dpkg-deb", "--field", files / "belay.deb", "Version"]).stdout.strip() == VERSION


def test_the_archive_and_the_package_have_their_licences(files):
    with tarfile.open(files / f"{NAME}.tar.gz") as archive:
        in_archive = {Path(name).name for name in archive.getnames()}
    listing = run(["dpkg-deb", "--contents", files / "belay.deb"]).stdout.splitlines()
    in_package = {Path(line).name for line in listing if " ./usr/share/doc/belay/licenses/" in line}

    linked = {f"{name}.copyright" for name in ("libgrpc-dev", "libssl-dev", "libcurl4-openssl-dev", "nlohmann-json3-dev")}
    shipped = {f"{name}.copyright" for name in ("libc6", "libstdc++6", "libkrb5-3", "ca-certificates")}
    assert linked | {"Apache-2.0"} <= in_package
    assert linked | shipped | {"LGPL-2.1"} <= in_archive
    # Every command would pay for loading them.
    assert not [name for name in in_archive if name.startswith(("libgrpc.so", "libcrypto.so", "libgnutls.so"))]


def test_the_packaged_chart_runs_the_image_of_its_release(files, helm):
    rendered = helm.run("template", "belay", files / f"belay-{VERSION}.tgz", "-n", SYSTEM, "--set=journal.ephemeral=true")
    assert f'image: "{IMAGE}:{VERSION}"' in rendered.stdout


def test_a_published_chart_links_its_alerts_to_the_runbooks_of_its_tag(helm, tmp_path):
    repository = "https://git.example.com/team/belay"
    variables = environment(RELEASE_URL=f"{repository}/releases/download/v{VERSION}", HOME=tmp_path)
    run([ROOT / "scripts/package-chart", f"{IMAGE}:{VERSION}", tmp_path], variables)
    flags = ("-n", SYSTEM, "--set=journal.ephemeral=true,monitoring.alerts=true")
    rendered = helm.run("template", "belay", tmp_path / f"belay-{VERSION}.tgz", *flags).stdout
    assert f"{repository}/blob/v{VERSION}/docs/runbooks.md#belayuninstallrefused" in rendered


def test_a_tag_of_another_version_is_refused():
    result = run([ROOT / "scripts/package"], environment(RELEASE_TAG=f"v{VERSION}-rc.1"), expect=1)
    assert f"the tag is v{VERSION}-rc.1, but" in result.stderr
