"""The trash with a real CSI driver and the external provisioner. harness/provisioners.py names their variables."""

import time

import pytest

from harness.belay import HOLD
from harness.ledger import await_deletion, claim
from harness.ledger_fixtures import *
from harness.process import eventually
from harness.provisioners import *
from harness.trash import GRACE, LABEL, await_gone, restore, trash_of


@pytest.fixture
def written(csi, installed, ns):
    """written() is a release, and the PersistentVolume of its claim, whose disk holds a file."""

    def written():
        data = claim("data")
        data["spec"]["storageClassName"] = csi.name
        release = installed(data)
        volume = csi.volume_of(ns, "data")
        (csi.folder(volume) / "file").write_text("precious")
        return release, volume

    return written


def lose(kube, release, volume, volume_first):
    if volume_first:
        await_deletion(kube, (VOLUME, None, volume["metadata"]["name"]))
    release.uninstall()
    await_gone(kube, (CLAIM, release.ns, "data"))


@pytest.mark.parametrize("volume_first", [False, True])
def test_without_belay_the_disk_is_erased(volume_first, csi, no_agent, written, kube):
    release, volume = written()
    lose(kube, release, volume, volume_first)
    csi.await_erased(volume)


@pytest.mark.parametrize("volume_first", [False, True])
@pytest.mark.parametrize("dead", [False, True])
def test_the_disk_comes_back_and_is_erased_only_on_request(dead, volume_first, csi, new_agent, written, belay, kube, ns):
    agent = new_agent()
    release, volume = written()
    eventually(lambda: LABEL in csi.volume_of(ns, "data")["metadata"].get("labels", {}))
    belay.permit(release)
    if dead:
        agent.kill()
    lose(kube, release, volume, volume_first)
    time.sleep(GRACE)
    if dead:
        agent.start()

    restore(belay, release)

    restored = csi.volume_of(ns, "data")
    assert restored["spec"]["csi"] == volume["spec"]["csi"]
    assert restored["spec"]["persistentVolumeReclaimPolicy"] == "Delete" and "deletionTimestamp" not in restored["metadata"]
    if volume_first:
        # The volume that was deleted shares the disk, and must not need the hold any longer.
        agent.kill()
        kube.delete(*HOLD)
        time.sleep(20)
        agent.start()
    assert (csi.folder(volume) / "file").read_text() == "precious" and trash_of(belay, release) == []
    belay.on(release, "delete", "--purge", "--yes")
    csi.await_erased(volume)


@pytest.mark.parametrize("volume_first", [False, True])
def test_the_driver_erases_what_has_expired(volume_first, csi, new_agent, written, belay, kube, ns):
    new_agent()
    release, volume = written()
    release.set_policy(trash={"keepFor": "5s"})
    eventually(lambda: csi.volume_of(ns, "data")["metadata"]["annotations"].get("belay.dev/keep-for") == "5s")
    belay.permit(release)
    lose(kube, release, volume, volume_first)
    time.sleep(GRACE)
    assert csi.exists(volume)

    csi.await_erased(volume)

    await_gone(kube, (VOLUME, None, volume["metadata"]["name"]))
