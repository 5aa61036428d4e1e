"""Routine work gives the same result with and without belay: every test here runs both ways."""

import pytest
from harness.process import eventually

pytestmark = pytest.mark.both_helms


@pytest.fixture(scope="module", params=["no_agent", "agent"])
def setting(request):
    return request.param


@pytest.fixture
def install(request, setting, agents, release):
    """Installs the release, and waits for the guard where there is one."""
    agent = request.getfixturevalue(setting)

    def install(**values):
        release.install(**values)
        if agent:
            agent.await_protected(release)

    yield install
    if agent:
        assert agent.cli.events(release, "refusal") == []


def test_upgrade_prunes_and_rollback_restores(install, release, kube):
    install(pvc=True, configMaps=["old"], hooks={"pre-delete": "Job"})
    claim = release.uids()[f"PersistentVolumeClaim/{release.name}-data"]

    release.upgrade(configMaps=["new"], deployment=False)
    assert set(release.uids()) == {
        f"ConfigMap/{release.name}",
        f"ConfigMap/{release.name}-new",
        f"PersistentVolumeClaim/{release.name}-data",
    }

    release.rollback(1)
    assert kube.is_live("ConfigMap", release.ns, f"{release.name}-old")
    assert not kube.is_live("ConfigMap", release.ns, f"{release.name}-new")
    assert kube.is_live(*release.deployment)
    assert kube.get(*release.claim)["metadata"]["uid"] == claim
    assert release.statuses() == {1: "superseded", 2: "superseded", 3: "deployed"}


def test_atomic_rolls_back_the_claim_that_a_failed_upgrade_made(install, release, helm):
    install(crd=True, deployment=False)
    uids = release.uids()

    failure = release.upgrade(helm.atomic, pvc=True, configMaps=["new"], broken=True, expect=1)

    assert "has been rolled back" in failure.output
    assert release.statuses() == {1: "superseded", 2: "failed", 3: "deployed"}
    assert release.uids() == uids


def test_cleanup_on_fail_deletes_what_a_failed_upgrade_made(install, release):
    install(statefulSet=True)
    uids = release.uids()

    release.upgrade("--cleanup-on-fail", pvc=True, configMaps=["new"], broken=True, expect=1)

    assert release.statuses() == {1: "deployed", 2: "failed"}
    assert release.uids() == uids


def test_history_is_pruned(install, release):
    install(pvc=True)

    for message in ("second", "third", "fourth"):
        release.upgrade("--history-max=2", message=message)

    assert release.statuses() == {3: "superseded", 4: "deployed"}


def test_upgrade_hooks_are_run_and_replaced(install, release, kube):
    install(pvc=True, hooks={"pre-upgrade": "ConfigMap", "pre-delete": "Job"})
    hook = ("ConfigMap", release.ns, f"{release.name}-pre-upgrade")

    release.upgrade()
    first = kube.get(*hook)["metadata"]["uid"]
    release.upgrade()

    assert kube.get(*hook)["metadata"]["uid"] != first


def test_a_kept_claim_and_an_unused_crd_can_leave_the_manifest(install, release, kube):
    install(pvc=True, keep=True, crd=True)

    release.upgrade(pvc=False, crd=False)

    assert kube.is_live(*release.claim)
    assert not kube.is_live(*release.crd)


def test_a_deployment_deleted_by_hand_is_collected_and_comes_back(install, release, kube):
    install(pvc=True)
    eventually(lambda: kube.list("ReplicaSet", release.ns))

    kube.delete(*release.deployment)
    eventually(lambda: not kube.list("ReplicaSet", release.ns))

    release.upgrade()
    assert kube.is_live(*release.deployment)
