"""Storage that really erases its disks. A test module imports the fixtures with `*`.

    local_path   on the node: local-path-provisioner, from BELAY_TEST_LOCAL_PATH
    host_paths   on the node: static volumes, which the controller manager erases
    storage      runs a test once with each of those two
    csi          with no node: the CSI hostpath driver and the external provisioner, from BELAY_TEST_CSI_HOSTPATH and
                 BELAY_TEST_CSI_PROVISIONER; the driver must know its own version

On the node, the class is the default one for the length of the test. Every class has the reclaim policy Delete.
"""

import json
import secrets
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from harness.engines import account_token, from_environment, kubeconfig
from harness.kube import ApiError
from harness.node import IMAGE, NAME
from harness.process import Background, environment, eventually

CLAIM, VOLUME = "PersistentVolumeClaim", "PersistentVolume"
STATIC_VOLUMES = 4


class Storage:
    """A StorageClass, and the disks of its volumes."""

    def __init__(self, kube, name, root):
        self.kube, self.name, self._root = kube, name, root

    def claim(self, ns, name, **spec):
        request = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        return self.kube.create(CLAIM, ns, name, {"spec": {**request, "storageClassName": self.name, **spec}})

    def volume_of(self, ns, claim):
        """The claim's PersistentVolume, once they are bound."""

        def bound():
            found = self.kube.get(CLAIM, ns, claim)
            assert found and found["status"]["phase"] == "Bound", found
            return self.kube.get(VOLUME, None, found["spec"]["volumeName"])

        return eventually(bound, timeout=90)

    def folder(self, volume):
        """Where this PersistentVolume keeps its data. Erasing the disk removes the folder."""
        spec = volume["spec"]
        return self._root / (spec["csi"]["volumeHandle"] if "csi" in spec else Path(spec["hostPath"]["path"]).name)

    def exists(self, volume):
        return self.folder(volume).exists()

    def await_erased(self, volume):
        eventually(lambda: not self.exists(volume), timeout=90)


@contextmanager
def storage_class(kube, name, provisioner, binding, default):
    annotations = {"storageclass.kubernetes.io/is-default-class": json.dumps(default)}
    fields = {
        "metadata": {"name": name, "annotations": annotations},
        "provisioner": provisioner,
        "reclaimPolicy": "Delete",
        "volumeBindingMode": binding,
    }
    # A new default class is also given to the claims that other tests have left, which would take its volumes.
    for claim in kube.list(CLAIM) if default else ():
        if "storageClassName" not in claim["spec"]:
            with suppress(ApiError):
                kube.patch(CLAIM, claim["metadata"]["namespace"], claim["metadata"]["name"], {"spec": {"storageClassName": ""}})
    path = "/apis/storage.k8s.io/v1/storageclasses"
    kube.request("POST", path, fields)
    try:
        yield
    finally:
        kube.request("DELETE", f"{path}/{name}")


@contextmanager
def running(command, ready, **variables):
    """Runs a program, from the moment that it prints `ready`."""
    process = Background(command, environment(**variables))

    def started():
        if not process.running:
            pytest.fail(f"{command[0]} stopped:\n{process.output[-4000:]}")
        return ready in process.output

    try:
        eventually(started, timeout=60)
        yield process
    finally:
        process.kill()
        print(process.output[-3000:])


@contextmanager
def scratch_folder():
    folder = Path(tempfile.mkdtemp(prefix="belay-", dir="/tmp"))

    def removed():
        # A pod may still be writing.
        shutil.rmtree(folder, ignore_errors=True)
        return not folder.exists()

    try:
        yield folder
    finally:
        eventually(removed)


def write_kubeconfig(cluster, kube, ns, folder):
    """Admission sees a provisioner as a ServiceAccount."""
    path = folder / f"{ns}.kubeconfig"
    path.write_text(kubeconfig(cluster, account_token(kube, ns, "provisioner")))
    return path


def own_namespace(kube, prefix):
    name = f"{prefix}-{secrets.token_hex(4)}"
    kube.create("Namespace", None, name)
    return name


@pytest.fixture
def local_path(request, kube, tmp_path):
    program = from_environment("BELAY_TEST_LOCAL_PATH")
    node = request.getfixturevalue("node")
    name = own_namespace(kube, "local-path")
    root = f"var/lib/{name}"
    container = {"name": "helper", "image": IMAGE}
    helper = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "helper"}, "spec": {"containers": [container]}}
    settings = {
        "config.json": json.dumps({"nodePathMap": [{"node": NAME, "paths": [f"/{root}"]}]}),
        "setup": 'mkdir -m 0777 -p "$VOL_DIR"',
        "teardown": 'rm -rf "$VOL_DIR"',
        "helperPod.yaml": json.dumps(helper),
    }
    kube.create("ConfigMap", name, "local-path-config", {"data": settings})
    provisioner = f"rancher.io/{name}"
    command = [
        *(program, "start", "--kubeconfig", write_kubeconfig(node, kube, name, tmp_path)),
        *("--namespace", name, "--service-account-name", "provisioner", "--provisioner-name", provisioner),
        # It would listen on every address, and carries on without a port.
        "--health-port=-1",
    ]
    with storage_class(kube, name, provisioner, "WaitForFirstConsumer", default=True):
        with running(command, "Started provisioner controller"):
            yield Storage(kube, name, node.folder.parent / root)


@pytest.fixture
def host_paths(kube):
    name = f"host-paths-{secrets.token_hex(4)}"
    # The controller manager erases nothing outside /tmp.
    with scratch_folder() as root:
        for index in range(STATIC_VOLUMES):
            folder = root / f"{name}-{index}"
            folder.mkdir()
            folder.chmod(0o777)
            spec = {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "1Gi"},
                "hostPath": {"path": str(folder), "type": "Directory"},
                "persistentVolumeReclaimPolicy": "Delete",
                "storageClassName": name,
            }
            metadata = {"annotations": {"pv.kubernetes.io/provisioned-by": "kubernetes.io/host-path"}}
            kube.create(VOLUME, None, folder.name, {"metadata": metadata, "spec": spec})
        with storage_class(kube, name, "kubernetes.io/no-provisioner", "Immediate", default=True):
            yield Storage(kube, name, root)


@pytest.fixture(params=["host_paths", "local_path"])
def storage(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def csi(cluster, kube, tmp_path):
    driver, provisioner = from_environment("BELAY_TEST_CSI_HOSTPATH"), from_environment("BELAY_TEST_CSI_PROVISIONER")
    name = own_namespace(kube, "csi")
    driver_name, root = f"{name}.hostpath.csi.k8s.io", tmp_path / "disks"
    with ExitStack() as stack:
        # A socket's path must be short.
        socket = stack.enter_context(scratch_folder()) / "csi.sock"
        flags = [f"--endpoint=unix://{socket}", f"--drivername={driver_name}", f"--statedir={root}", "--nodeid=none"]
        stack.enter_context(running([driver, *flags, "--enable-topology=false"], "Listening for connections"))
        flags = [f"--csi-address={socket}", f"--kubeconfig={write_kubeconfig(cluster, kube, name, tmp_path)}"]
        stack.enter_context(running([provisioner, *flags], "Started provisioner controller"))
        stack.enter_context(storage_class(kube, name, driver_name, "Immediate", default=False))
        yield Storage(kube, name, root)
