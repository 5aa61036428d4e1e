"""What Helm does without belay. These are the failures that the other files show prevented or mended."""

import pytest

pytestmark = pytest.mark.both_helms


def test_uninstalling_a_pending_install_deletes_the_data(release, kube):
    release.start_waiting("install", crd=True).kill()
    release.add_widget()
    assert release.statuses() == {1: "pending-install"}
    assert "another operation" in release.upgrade(expect=1).output

    release.uninstall()

    assert not kube.is_live(*release.claim)
    assert not kube.is_live(*release.crd)
    assert release.statuses() == {}


def test_an_interrupted_uninstall_leaves_nothing_to_upgrade_or_roll_back(release):
    release.install(pvc=True, hooks={"pre-delete": "Job"})
    uids = release.uids()

    release.start_uninstall().kill()

    assert release.statuses() == {1: "uninstalling"}
    assert release.uids() == uids
    assert "has no deployed releases" in release.upgrade(expect=1).output
    release.rollback(0, expect=1)
    assert not release.hook("pre-delete")["spec"]["suspend"]


def test_a_hook_that_vetoes_the_uninstall_leaves_the_same_state(release, kube):
    release.install(pvc=True, hooks={"pre-delete": "Job"})
    uninstall = release.start_uninstall()

    kube.end_job(release.ns, f"{release.name}-pre-delete", succeeded=False)

    assert uninstall.finish() == 1
    assert release.statuses() == {1: "uninstalling"}
    assert "has no deployed releases" in release.upgrade(expect=1).output


def test_a_killed_upgrade_locks_the_release(release):
    release.install(pvc=True)

    release.start_waiting("upgrade").kill()

    assert release.statuses() == {1: "deployed", 2: "pending-upgrade"}
    assert "another operation" in release.upgrade(expect=1).output


def test_lost_records_block_upgrades_and_restart_the_history(release):
    release.install(pvc=True)
    release.upgrade(message="second")

    release.delete_records()

    assert "has no deployed releases" in release.upgrade(expect=1).output
    release.upgrade("--install")
    assert release.statuses() == {1: "deployed"}


def test_an_upgrade_deletes_the_data_that_its_manifest_drops(release, kube):
    release.install(pvc=True)
    audit = kube.audit()

    release.upgrade(pvc=False)

    assert ("delete", "persistentvolumeclaims", f"{release.name}-data") in audit.writes("Helm")
    assert not kube.is_live(*release.claim)
