"""belay as its chart installs it, on the real node."""

import json
import os
import secrets
import shutil
import threading
from contextlib import contextmanager

from harness.belay import BINDING, SYSTEM, remove_binding, remove_guard
from harness.image import add_libraries
from harness.node import NAME
from harness.process import BELAY, ROOT, TOOLS, eventually, run

CHART = ROOT / "deploy/chart"
EXAMPLES = ROOT / "deploy/examples"
IMAGE = {"repository": "localhost/belay", "tag": "test"}
STORAGE_CLASS = "local-path"


def load_belay_image(node, folder):
    """BELAY_IMAGE_ARCHIVE may hold a saved localhost/belay:test. Otherwise the image is made of the installed files."""
    if archive := os.environ.get("BELAY_IMAGE_ARCHIVE"):
        return node.load_archive(archive)
    run(["cmake", "--install", BELAY.parent, "--prefix", folder / "usr", "--strip"])
    shutil.copy(TOOLS / "helm", folder / "usr/bin")
    add_libraries(folder, BELAY)
    node.load_image("{repository}:{tag}".format(**IMAGE), folder, "belay", bare=True)


def add_volume(kube, folder):
    """Plays the provisioner. The folder is root's, as a fresh disk is."""
    folder.mkdir()
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "2Gi"},
        "storageClassName": STORAGE_CLASS,
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }
    kube.create("PersistentVolume", None, f"journal-{secrets.token_hex(4)}", {"spec": spec})


class Installed:
    """One release of the chart. `pod_ns` is where its pod runs."""

    def __init__(self, node, kube, helm, folder):
        self.node, self.kube, self.helm, self.folder = node, kube, helm, folder
        self.name, self.ns, self.pod_ns = "belay", SYSTEM, SYSTEM
        add_volume(kube, folder / "volume")

    def deploy(self, *flags, **values):
        file = self.folder / "values.json"
        file.write_text(json.dumps({"image": IMAGE, **values}))
        self.helm.run("upgrade", "--install", self.name, CHART, "-n", self.ns, "--create-namespace", *flags, "-f", file)
        self.await_ready()

    def pods(self):
        return self.kube.list("Pod", self.pod_ns, labelSelector="app.kubernetes.io/name=belay")

    def await_ready(self):
        def ready():
            deployment = self.kube.get("Deployment", self.pod_ns, self.name)
            status, pods = deployment["status"], self.pods()
            assert status.get("observedGeneration") == deployment["metadata"]["generation"]
            assert status.get("updatedReplicas") == 1 and len(pods) == 1, pods
            assert "deletionTimestamp" not in pods[0]["metadata"]
            conditions = {each["type"]: each["status"] for each in pods[0]["status"].get("conditions", [])}
            assert conditions.get("Ready") == "True", pods[0]["status"]
            return True

        try:
            eventually(ready, timeout=90)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log()}") from None

    def log(self):
        return self.node.kubectl("logs", "-n", self.pod_ns, f"deployment/{self.name}", expect=None).output

    def metric(self, name):
        path = f"/api/v1/namespaces/{self.pod_ns}/services/{self.name}:metrics/proxy/metrics"
        lines = self.node.kubectl("get", "--raw", path).stdout.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name))

    def stop_pod(self):
        """Leaves a pod that no node will run."""
        self._select_nodes({"no": "node"})
        eventually(lambda: [pod["status"]["phase"] for pod in self.pods()] == ["Pending"], timeout=60)

    def start_pod(self):
        self._select_nodes(None)
        self.await_ready()

    def _select_nodes(self, selector):
        self.kube.patch("Deployment", self.pod_ns, self.name, {"spec": {"template": {"spec": {"nodeSelector": selector}}}})

    def break_glass(self):
        """Returns once neither the admission policy nor a running agent refuses anything."""

        def stood_down():
            containers = [each for pod in self.pods() for each in pod["status"].get("containerStatuses", [])]
            running = any("running" in each["state"] for each in containers)
            return not running or self.metric('belay_guard_in_force{layer="webhook"}') == 0

        remove_binding(self.kube)
        eventually(stood_down, timeout=60)

    def remove(self):
        # It may be guarding itself.
        if self.kube.get(*BINDING):
            self.break_glass()
        self.helm.run("uninstall", self.name, "-n", self.ns, "--ignore-not-found")
        eventually(lambda: not self.pods())
        self.kube.delete("PersistentVolumeClaim", self.pod_ns, self.name)
        eventually(lambda: not self.kube.get("PersistentVolumeClaim", self.pod_ns, self.name))
        remove_guard(self.kube)


@contextmanager
def under_attack(kube, target):
    """Tries to delete `target` all the while, and insists that every try was refused."""
    refusals, done = [], threading.Event()

    def attack():
        while not done.wait(0.1):
            refusals.append("")
            refusals[-1] = kube.refusal(*target)

    thread = threading.Thread(target=attack)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert refusals and all("belay refused" in each for each in refusals), set(refusals)
