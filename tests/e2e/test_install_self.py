"""Removing belay itself: what it leaves of the trash, and when that needs a permit."""

import pytest

from harness.belay import BINDING, SYSTEM, WEBHOOK, assert_refused, policy_entries
from harness.helm import Helm, Release
from harness.installed import STORAGE_CLASS, Installed, load_belay_image
from harness.process import eventually
from harness.provisioners import *  # noqa: F403
from harness.users import RBAC

pytestmark = pytest.mark.on_node

JOURNAL = {"storageClassName": STORAGE_CLASS}
LABEL = "belay.dev/trash"
NAMESPACE = ("Namespace", None, SYSTEM)
CLUSTER_ROLE = (f"{RBAC}/v1/ClusterRole", None, "belay")
GUARD = (BINDING, WEBHOOK, ("ValidatingAdmissionPolicy", None, "belay"))
HOLD = (("ValidatingAdmissionPolicy", None, "belay-trash"), ("ValidatingAdmissionPolicyBinding", None, "belay-trash"))


@pytest.fixture(scope="module", autouse=True)
def image(node, tmp_path_factory):
    load_belay_image(node, tmp_path_factory.mktemp("image"))


def forget_leftovers(kube):
    """Any release or trashed volume in the cluster would count, and other tests leave theirs behind."""
    for record in kube.list("Secret", labelSelector="owner=helm"):
        kube.delete("Secret", record["metadata"]["namespace"], record["metadata"]["name"])

    def unlabelled():
        for volume in kube.list(VOLUME, labelSelector=LABEL):
            kube.patch(VOLUME, None, volume["metadata"]["name"], {"metadata": {"labels": {LABEL: None}}})
        return True

    # A volume may be reclaimed between the list and its patch.
    eventually(unlabelled)


@pytest.fixture
def installed(no_agent, host_paths, node, kube, helm, tmp_path):
    forget_leftovers(kube)
    installed = Installed(node, kube, helm, tmp_path)
    yield installed
    installed.remove()
    forget_leftovers(kube)


@pytest.fixture
def own(helm, kube):
    """belay's own release."""
    return Release(helm, kube, SYSTEM, "belay")


def state_of(kube, volume):
    """(label, reclaim policy, phase)"""
    now = kube.get(VOLUME, None, volume["metadata"]["name"])
    assert now, "the volume is gone"
    return now["metadata"].get("labels", {}).get(LABEL), now["spec"]["persistentVolumeReclaimPolicy"], now["status"]["phase"]


def await_state(kube, volume, *expected):
    def reached():
        assert state_of(kube, volume) == expected
        return True

    eventually(reached)


def install_with_volume(release, storage):
    """Returns the release's volume, once it is marked."""
    release.install(pvc=True, deployment=False)
    volume = storage.volume_of(*release.claim[1:])
    (storage.folder(volume) / "rows").write_text(release.name)
    await_state(release.kube, volume, "marked", "Delete", "Bound")
    return volume


def lose_claim(release):
    release.kube.patch(*release.claim, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
    release.kube.delete(*release.claim)
    eventually(lambda: not release.kube.get(*release.claim))


def await_self_protected(installed, own, wanted=True):
    """Dry runs show that the API server has caught up. A real delete that passed would ruin the cluster."""
    eventually(lambda: installed.metric("belay_self_protected") == wanted)
    eventually(lambda: ("r" in policy_entries(own.kube, own)) == wanted)
    for target in (NAMESPACE, CLUSTER_ROLE):
        eventually(lambda: bool(own.kube.refusal(*target, dryRun="All")) == wanted)


def assert_uninstalls(installed, own):
    own.uninstall()
    eventually(lambda: not installed.pods(), timeout=60)
    for each in (*GUARD, *HOLD, CLUSTER_ROLE):
        eventually(lambda: not own.kube.get(*each))
    assert own.secrets() == {}
    assert not own.kube.get("ConfigMap", SYSTEM, "belay-uninstall")


def test_an_uninstall_removes_the_hold_and_leaves_what_is_in_the_trash(installed, own, new_release, host_paths, kube):
    installed.deploy(journal=JOURNAL)
    live, lost_earlier, lost_last = releases = [new_release() for _ in range(3)]
    volumes = {each: install_with_volume(each, host_paths) for each in releases}
    assert all(kube.get(*each) for each in HOLD)
    assert installed.metric("belay_self_protected") == 0
    lose_claim(lost_earlier)
    await_state(kube, volumes[lost_earlier], "trashed", "Retain", "Released")
    assert "forbidden" not in installed.log()

    # Only the hold may have this one when the uninstall begins.
    lose_claim(lost_last)
    assert_uninstalls(installed, own)

    assert state_of(kube, volumes[live]) == (None, "Delete", "Bound")
    eventually(lambda: not kube.refusal(*live.claim))
    host_paths.await_erased(volumes[live])
    for each in (lost_earlier, lost_last):
        await_state(kube, volumes[each], "trashed", "Retain", "Released")
        assert (host_paths.folder(volumes[each]) / "rows").read_text() == each.name


def test_with_protect_self_its_removal_needs_a_permit(installed, own, release, host_paths, belay, kube, cluster, tmp_path):
    installed.deploy(journal=JOURNAL, protectSelf=True)
    volume = install_with_volume(release, host_paths)
    await_self_protected(installed, own)
    with_helm_4 = Release(Helm(4, cluster, tmp_path / "helm4"), kube, SYSTEM, "belay")
    rights = [(f"{RBAC}/v1/{kind}", ns, "belay") for kind, ns in (("ClusterRoleBinding", None), ("Role", SYSTEM), ("RoleBinding", SYSTEM))]
    parts = (NAMESPACE, ("Service", SYSTEM, "belay"), ("ServiceAccount", SYSTEM, "belay"), CLUSTER_ROLE, *rights, *GUARD, *HOLD)

    def snapshot():
        return own.snapshot(), {each: kube.is_live(*each) and kube.get(*each)["metadata"]["uid"] for each in parts}

    before = snapshot()
    assert all(before[1].values()), before

    def assert_stays():
        for each in (own, with_helm_4):
            assert_refused(each.uninstall(expect=1).output, own)
            assert snapshot() == before
        assert kube.refusal(*NAMESPACE, dryRun="All")
        assert_refused(kube.refusal(*NAMESPACE), own)
        assert snapshot() == before
        assert_refused(kube.refusal(*release.claim), release)
        assert state_of(kube, volume) == ("marked", "Delete", "Bound")

    assert_stays()
    installed.stop_pod()
    assert_stays()

    installed.start_pod()
    belay.permit(own)

    assert_uninstalls(installed, own)
    assert state_of(kube, volume) == (None, "Delete", "Bound")


def test_with_nothing_left_to_guard_it_needs_no_permit(installed, own, release, host_paths, belay, kube):
    installed.deploy(journal=JOURNAL, protectSelf=True)
    volume = install_with_volume(release, host_paths)
    await_self_protected(installed, own)

    belay.permit(release)
    release.uninstall()
    await_state(kube, volume, "trashed", "Retain", "Released")
    belay.await_status(release, state="removed")
    assert installed.metric("belay_self_protected") == 1
    assert_refused(kube.refusal(*CLUSTER_ROLE, dryRun="All"), own)

    belay.run("trash", "empty", release.name, "-n", release.ns, "--yes")
    host_paths.await_erased(volume)
    await_self_protected(installed, own, wanted=False)

    assert_uninstalls(installed, own)
