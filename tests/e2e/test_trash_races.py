"""Someone else writes to a volume between belay's reading it and changing it, as the controller manager does."""

from collections import Counter

import pytest

from harness.ledger import CLAIM, KEEP, claim
from harness.ledger_fixtures import *
from harness.process import eventually
from harness.proxy import proxy
from harness.teardown import create
from harness.trash import *

CONFLICTS = 3


class Rival:
    """Changes a volume after each read of it through the proxy, so that every write fails CONFLICTS times."""

    def __init__(self, proxy, kube, kubeconfig):
        self._proxy, self._kube = proxy, kube
        self.flags = "--kubeconfig", proxy.write_kubeconfig(kubeconfig)
        self.requests = Counter()

    def contend(self, disk, annotations=None):
        """`annotations` are what it adds once belay has tried its first write."""

        def before_answer(method, path):
            if not path.split("?")[0].endswith(f"/persistentvolumes/{disk.name}"):
                return
            self.requests[method] += 1
            if method == "PATCH" and annotations:
                self._kube.patch(*disk.address, {"metadata": {"annotations": annotations}})
            if method == "GET" and self.requests["PATCH"] % (CONFLICTS + 1) < CONFLICTS and disk.volume():
                self._kube.patch(*disk.address, {"metadata": {"annotations": {"example.com/seen": str(self.requests["GET"])}}})

        self._proxy.before_answer = before_answer


@pytest.fixture
def rival(proxy, kube, tmp_path):
    return Rival(proxy, kube, tmp_path / "kubeconfig")


@pytest.fixture(params=["by the agent", "with no agent"])
def trashed(request, rival, new_agent, with_disk, belay, kube):
    """A release, its disk in the trash, and the flags with which a command meets the rival."""
    agent = new_agent(*rival.flags)
    release, address, old = with_disk()
    break_glass(kube, address)
    await_trash(belay, release, old)
    eventually(lambda: old.volume()["status"]["phase"] == "Released")
    if request.param == "by the agent":
        return release, old, ()
    agent.stop()
    return release, old, rival.flags


def test_a_purge_outlasts_conflicts(rival, new_agent, with_disk, belay):
    new_agent(*rival.flags)
    release, _, old = with_disk()
    rival.contend(old)

    belay.on(release, "delete", "--purge", "--yes")

    old.await_erased()
    assert rival.requests["PATCH"] >= 2 * (CONFLICTS + 1) and trash_of(belay, release) == []


def test_emptying_the_trash_outlasts_conflicts(trashed, rival, belay):
    release, old, flags = trashed
    rival.contend(old)

    empty(belay, release, *flags)

    old.await_erased()
    assert rival.requests["PATCH"] == CONFLICTS + 1


def test_a_keep_mark_that_comes_between_stops_the_erasure(trashed, rival, belay):
    release, old, flags = trashed
    rival.contend(old, KEEP)

    assert "marked the volume" in empty(belay, release, *flags, expect=1).output

    old.assert_kept()
    assert (old.label(), old.policy()) == ("trashed", "Retain")


def test_a_volume_that_has_been_given_to_a_claim_is_not_erased(agent, with_disk, belay, kube, ns):
    release, address, old = with_disk()
    break_glass(kube, address)
    await_trash(belay, release, old)
    # Another volumeMode keeps the controller manager from finishing the binding.
    pending = claim("again")
    pending["spec"]["volumeMode"] = "Block"
    create(kube, pending, ns)
    uid = kube.get(CLAIM, ns, "again")["metadata"]["uid"]
    kube.patch(*old.address, {"spec": {"claimRef": {"name": "again", "uid": uid, "resourceVersion": None}}})

    for command in ["trash", "empty"], ["delete", "--purge"]:
        refused = belay.run(*command, release.name, "-n", ns, "--dry-run", expect=3)
        assert f"{old.name} has been given to PersistentVolumeClaim {ns}/again" in refused.output

    old.assert_kept()
    break_glass(kube, (CLAIM, ns, "again"))
    empty(belay, release)
    old.await_erased()


def test_a_restore_outlasts_conflicts(rival, new_agent, with_disk, belay, kube):
    new_agent(*rival.flags)
    release, address, old = with_disk()
    rival.contend(old)
    break_glass(kube, address)

    restore(belay, release)

    old.assert_serves(address)
    assert rival.requests["PATCH"] >= 3 * (CONFLICTS + 1)
