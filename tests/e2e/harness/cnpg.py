"""CloudNativePG on the node, with real instances. A test module imports the fixtures with `*`.

BELAY_TEST_CNPG names its manager program, linked statically, and BELAY_TEST_CNPG_SOURCE its source folder.
The node has no DNS, so a Cluster can have one instance only.
"""

import contextlib
import re
import secrets
import shutil

import pytest
import yaml

from harness.database import POSTGRES_IMAGE, Client
from harness.engines import from_environment
from harness.kube import ApiError, split_kind
from harness.process import eventually, run

CNPG_CLUSTER = "postgresql.cnpg.io/v1/Cluster"
CNPG_IMAGE = "localhost/cloudnative-pg:test"
CNPG_NAMESPACE = "cnpg-system"


class CnpgCluster(Client):
    def __init__(self, kube, ns, name):
        super().__init__(kube, ns, f"{name}-1", f"{name}-app", "app")
        self.ns, self.name = ns, name
        # These two are arguments for Kube's methods.
        self.object = (CNPG_CLUSTER, ns, name)
        self.claim = ("PersistentVolumeClaim", ns, f"{name}-1")
        spec = {
            "instances": 1,
            "imageName": POSTGRES_IMAGE,
            "storage": {"size": "1Gi"},
            "bootstrap": {"initdb": {"options": ["--no-sync"]}},
            "postgresql": {"parameters": {"shared_buffers": "8MB"}},
            "probes": {"startup": {"periodSeconds": 1}, "readiness": {"periodSeconds": 1}},
            "smartShutdownTimeout": 1,
            "stopDelay": 20,
        }
        version, kind = split_kind(CNPG_CLUSTER)
        self.manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}

    def create(self):
        self._kube.create(*self.object, self.manifest)

    def phase(self):
        return self._kube.get(*self.object).get("status", {}).get("phase")


def released_objects(source):
    """The project's own manifest for this version, with the local image and quicker probes."""
    version = re.search(r'\bVersion = "(.+)"', (source / "pkg/versions/versions.go").read_text())[1]
    text = (source / f"releases/cnpg-{version}.yaml").read_text()
    text = text.replace(f"ghcr.io/cloudnative-pg/cloudnative-pg:{version}", CNPG_IMAGE)
    objects = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
    (operator,) = (each for each in objects if each["kind"] == "Deployment")
    (container,) = operator["spec"]["template"]["spec"]["containers"]
    container.update(imagePullPolicy="Never", resources={})
    container["args"].remove("--leader-elect")
    container["args"].append("--metrics-bind-address=0")
    container["startupProbe"].update(periodSeconds=1, failureThreshold=120)
    container["readinessProbe"].update(periodSeconds=1, timeoutSeconds=10)
    del container["livenessProbe"]
    return objects


@pytest.fixture(scope="module")
def cnpg_operator(request, kube, tmp_path_factory):
    program, source = from_environment("BELAY_TEST_CNPG"), from_environment("BELAY_TEST_CNPG_SOURCE")
    node = request.getfixturevalue("node")
    request.getfixturevalue("postgres_image")
    folder = tmp_path_factory.mktemp("cnpg")
    manager = f"operator/manager_{run(['dpkg', '--print-architecture']).stdout.strip()}"
    (folder / "operator").mkdir()
    shutil.copy(program, folder / manager)
    (folder / "manager").symlink_to(manager)
    node.load_image(CNPG_IMAGE, folder, bare=True)
    shutil.rmtree(folder)

    objects = released_objects(source)
    node.kubectl("apply", "--server-side", "-f-", stdin=yaml.dump_all(objects, Dumper=yaml.CSafeDumper))
    probe = CnpgCluster(kube, CNPG_NAMESPACE, "probe")
    eventually(lambda: kube.create(*probe.object, probe.manifest, dryRun="All"), timeout=120)
    yield
    for each in objects:
        if each["kind"].endswith("WebhookConfiguration"):
            kube.delete(each["kind"], None, each["metadata"]["name"])
    kube.delete("Deployment", CNPG_NAMESPACE, "cnpg-controller-manager")


@pytest.fixture
def cnpg(cnpg_operator, kube, ns):
    """A Cluster that is not created yet. Its claim needs a default class: see harness/provisioners.py."""
    cluster = CnpgCluster(kube, ns, f"pg-{secrets.token_hex(4)}")
    yield cluster
    with contextlib.suppress(ApiError):
        kube.patch(*cluster.object, {"metadata": {"annotations": {"cnpg.io/hibernation": "on"}}})
