"""Disks that the controller manager really erases, with no node, and belay's trash as a test sees it."""

import base64
import json
import secrets
import time

import pytest

from harness.ledger import CLAIM, await_deletion, bind, claim
from harness.process import eventually
from harness.provisioners import scratch_folder
from harness.teardown import thing

LABEL = "belay.dev/trash"
# The controller manager erases a released disk at once. This is how long one must outlast that.
GRACE = 1


class Disk:
    """A claim's volume, whose folder holds one file."""

    def __init__(self, kube, address, folder):
        self.kube, self.address, self.folder = kube, address, folder
        self.name = address[2]
        self.contents = secrets.token_hex(8)
        (folder / "data").write_text(self.contents)

    def volume(self):
        return self.kube.get(*self.address)

    def label(self):
        return self.volume()["metadata"].get("labels", {}).get(LABEL)

    def policy(self):
        return self.volume()["spec"]["persistentVolumeReclaimPolicy"]

    def await_label(self, value):
        eventually(lambda: self.label() == value)
        return self

    def await_erased(self):
        eventually(lambda: not self.folder.exists())

    def assert_kept(self):
        time.sleep(GRACE)
        assert (self.folder / "data").read_text() == self.contents

    def assert_serves(self, claim):
        """The claim is bound to this disk, which is intact and guarded as before."""
        found = self.kube.get(*claim)
        assert found["status"]["phase"] == "Bound", found
        volume = self.kube.get("PersistentVolume", None, found["spec"]["volumeName"])
        assert volume["spec"]["hostPath"]["path"] == str(self.folder)
        assert volume["metadata"]["labels"][LABEL] == "marked"
        assert (self.folder / "data").read_text() == self.contents


@pytest.fixture
def disk(kube):
    """disk(claim) plays the provisioner."""
    with scratch_folder() as root:

        def disk(claim, policy="Delete"):
            eventually(lambda: kube.get(*claim))
            folder = root / secrets.token_hex(4)
            folder.mkdir()
            address = bind(kube, claim, csi=None, hostPath={"path": str(folder)}, persistentVolumeReclaimPolicy=policy)
            kube.patch(*address, {"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "kubernetes.io/host-path"}}})
            return Disk(kube, address, folder)

        yield disk


@pytest.fixture
def with_disk(installed, disk, ns):
    """with_disk(**policy) is a release of one claim, the claim's arguments for Kube's methods, and its disk."""

    def with_disk(reclaim="Delete", label="marked", name="data", **policy):
        release = installed(claim(name))
        if policy:
            release.set_policy(**policy)
        return release, (CLAIM, ns, name), disk((CLAIM, ns, name), reclaim).await_label(label)

    return with_disk


def secret(name, password, metadata=None):
    return thing("Secret", name, metadata, data={"password": base64.b64encode(password.encode()).decode()})


def password(kube, ns, name):
    return base64.b64decode(kube.get("Secret", ns, name)["data"]["password"]).decode()


def trash_of(belay, release):
    return json.loads(belay.on(release, "trash", "-o", "json").stdout).get("volumes", [])


def await_trash(belay, release, *disks):
    """Waits until the release's trash has these and no other, and returns their rows."""

    def listed():
        rows = trash_of(belay, release)
        assert sorted(row["volume"] for row in rows) == sorted(each.name for each in disks), rows
        return [rows]

    # The garbage collector learns of a new kind of owner only every 30 seconds.
    return eventually(listed, timeout=90)[0]


def break_glass(kube, *objects):
    """Deletes each object with the annotation, and waits until it has gone."""
    for each in objects:
        kube.patch(*each, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
        await_deletion(kube, each)
        await_gone(kube, each)


def await_gone(kube, *objects):
    eventually(lambda: not any(kube.get(*each) for each in objects), timeout=60)


def await_copied(belay, release):
    """A restore's plan starts from a fresh reading, which goes into the journal."""
    assert "There is nothing to do" in belay.on(release, "restore", "--dry-run").stdout


def restore(belay, release, *flags, expect=0):
    return belay.on(release, "restore", "--yes", "--timeout=60s", *flags, expect=expect)


def empty(belay, release, *flags, expect=0):
    return belay.run("trash", "empty", release.name, "-n", release.ns, "--yes", *flags, expect=expect)
