"""Disks with random contents, which the controller manager really erases, and a watch over their bytes."""

import math
import os
import threading
import time

from harness.trash import LABEL

VOLUME = "PersistentVolume"
DISK_BYTES = 4096
LOOK_SECONDS = 0.2


class Violation(Exception):
    """Unlike a failed assertion, it is no reason to try again."""


class Disk:
    def __init__(self, folder, claim):
        self.folder, self.name, self.claim = folder, folder.name, claim
        # From this time on it may be erased.
        self.due = math.inf
        self._lock = threading.Lock()
        folder.mkdir()
        self.write()

    def __str__(self):
        return f"the disk {self.name} of {self.claim[1]}/{self.claim[2]}"

    def write(self):
        with self._lock:
            self.contents = os.urandom(DISK_BYTES)
            (self.folder / "data").write_bytes(self.contents)

    @property
    def erased(self):
        return not self.folder.exists()

    def check(self):
        with self._lock:
            whole = read(self.folder) == self.contents
        early = self.due - time.monotonic()
        if not whole and early > 0:
            raise Violation(f"{self} has lost its bytes" + (f" {early:.1f} s early" if early < math.inf else ""))


def read(folder):
    try:
        with open(f"{folder}/data", "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


class Disks:
    def __init__(self, kube, root, marked):
        """`root` must be under /tmp. `marked` says whether the agent marks volumes."""
        self._kube, self._root, self.marked = kube, root, marked
        self._watched = {}
        self.made = {}

    def provide(self, address, keep_for=None):
        """Plays the provisioner. Returns the claim's disk once it is bound and marked, and fails an assertion until then."""
        claim = self._kube.get(*address)
        assert claim, f"there is no claim {address[2]}"
        uid = claim["metadata"]["uid"]
        name = claim["spec"].get("volumeName", f"pvc-{uid}")
        if name not in self.made:
            self.made[name] = self._watched[name] = Disk(self._root / name, address)
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": {"namespace": address[1], "name": address[2], "uid": uid},
            "hostPath": {"path": str(self._root / name)},
            "persistentVolumeReclaimPolicy": "Delete",
        }
        metadata = {"annotations": {"pv.kubernetes.io/provisioned-by": "kubernetes.io/host-path"}}
        volume = self._kube.get(VOLUME, None, name) or self._kube.create(VOLUME, None, name, {"metadata": metadata, "spec": spec})
        assert claim["status"]["phase"] == "Bound", f"{address[2]} is not bound"
        if self.marked:
            labels, annotations = (volume["metadata"].get(each, {}) for each in ("labels", "annotations"))
            assert labels.get(LABEL) == "marked" and annotations["belay.dev/claim-uid"] == uid, f"{name} is not marked"
            assert keep_for in (None, annotations["belay.dev/keep-for"]), f"{name} is not marked for {keep_for}"
        return self.made[name]

    def behind(self, address):
        """(bytes, volume) as a Pod that mounts the claim would find them. Both are None unless it is bound."""
        claim = self._kube.get(*address)
        volume = claim and claim["status"]["phase"] == "Bound" and self._kube.get(VOLUME, None, claim["spec"]["volumeName"])
        return (read(volume["spec"]["hostPath"]["path"]), volume) if volume else (None, None)

    def watch(self, stopping, report):
        """Compares every disk's bytes several times a second, and once more at the end."""
        last = False
        while not last:
            last = stopping.wait(LOOK_SECONDS)
            for disk in list(self._watched.values()):
                try:
                    disk.check()
                except Violation as violation:
                    report(str(violation))
                    del self._watched[disk.name]
                else:
                    if disk.erased and disk.due < time.monotonic():
                        del self._watched[disk.name]
