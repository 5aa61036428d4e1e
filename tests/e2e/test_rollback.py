"""belay rollback, and the rollback that follows a failed apply."""

import pytest

from harness.deploy import changes
from harness.deploy_fixtures import *  # noqa: F403
from harness.process import eventually


def reason(operation):
    return operation["failure"]["reason"]


@pytest.mark.both_helms
def test_it_reaches_a_revision_that_helm_pruned(deploy, release):
    for message in ("one", "two", "three"):
        deploy.apply("--history-max=2", message=message)
    assert release.statuses() == {2: "superseded", 3: "deployed"}
    uids = release.uids()

    deploy.rollback("1")
    assert (release.statuses()[4], release.message(), release.uids()) == ("deployed", "one", uids)
    deploy.rollback()
    assert release.message() == "three"


def test_it_deploys_what_was_deployed_although_the_record_was_edited(deploy, release):
    deploy.apply(message="one")
    deploy.apply(message="two")
    release.edit_record(1, lambda record: record.update(manifest=record["manifest"].replace('"one"', "forged")))
    deploy.rollback("1")
    assert release.message() == "one"


@pytest.mark.both_helms
def test_a_failed_upgrade_goes_back_only_within_its_app_version(deploy, release, chart):
    deploy.apply(chart=chart("1.0.0", "1"))
    failure = deploy.apply("--rollback-on-failure", chart=chart("1.1.0", "1"), broken=True, message="bad", expect=1)
    assert "rolled back to revision 1" in failure["failure"]["message"]
    assert (release.statuses()[3], release.message()) == ("deployed", "first")

    failure = deploy.apply("--rollback-on-failure", chart=chart("2.0.0", "2"), broken=True, message="new", expect=1)
    assert "not rolled back" in failure["failure"]["message"]
    assert (max(release.statuses().items()), release.message()) == ((4, "failed"), "new")
    before = release.snapshot()
    assert reason(deploy.rollback(expect=3)) == "REASON_APP_VERSION_CHANGE"
    assert reason(deploy.rollback("2", expect=3)) == "REASON_NO_GOOD_REVISION"
    assert reason(deploy.rollback("9", expect=3)) == "REASON_NO_GOOD_REVISION"
    assert release.snapshot() == before

    assert "from app version 2 to 1" in deploy.rollback("--allow-app-version-change")["plan"]["warnings"][0]
    assert release.message() == "first"


def test_it_drops_no_data_but_what_a_failed_revision_just_made(deploy, release, kube):
    deploy.apply(pvc=False)
    deploy.apply("--rollback-on-failure", broken=True, expect=1)
    assert release.statuses()[3] == "deployed"
    assert not kube.is_live(*release.claim)

    deploy.apply(pvc=False, crd=True)
    release.add_widget()
    before = release.snapshot()
    assert reason(deploy.rollback(expect=3)) == "REASON_DATA_AT_RISK"
    assert release.snapshot() == before


@pytest.mark.both_helms
def test_it_takes_back_its_own_objects_and_no_others(deploy, release, kube):
    deploy.apply(keep=True, configMaps=["extra"])
    claim = kube.get(*release.claim)["metadata"]["uid"]
    deploy.apply(pvc=False)
    stranger = ("ConfigMap", release.ns, f"{release.name}-extra")
    kube.create(*stranger)
    assert "does not belong to the release" in deploy.belay.on(release, "rollback", "--yes", expect=1).output

    kube.delete(*stranger)
    deploy.rollback()
    assert max(release.statuses().items())[1] == "deployed"
    assert kube.get(*release.claim)["metadata"]["uid"] == claim


@pytest.mark.both_helms
def test_a_rollback_whose_hook_fails_leaves_no_lock(deploy, release):
    deploy.apply(hooks={"pre-rollback": "Job"})
    deploy.apply()
    deploy.rollback("--timeout=1s", expect=1)
    assert release.statuses() == {1: "superseded", 2: "deployed", 3: "failed"}


@pytest.mark.both_helms
def test_it_puts_back_what_half_an_uninstall_removed(alone, release, kube):
    alone.apply(message="one")
    alone.apply(message="two", hooks={"post-delete": "Job"}, keep=True)
    claim = kube.get(*release.claim)["metadata"]["uid"]
    helm = release.helm.spawn("uninstall", release.name, "-n", release.ns)
    eventually(lambda: release.hook("post-delete"))
    helm.kill()
    assert release.message() is None

    plan = alone.rollback()["plan"]
    assert changes(plan)[f"Deployment/{release.name}"]["kind"] == "KIND_ADDED"
    assert (release.statuses()[3], release.message()) == ("deployed", "two")
    assert kube.is_live(*release.deployment)
    assert kube.get(*release.claim)["metadata"]["uid"] == claim


@pytest.mark.both_helms
def test_it_works_when_every_record_is_lost(alone, release):
    alone.apply(message="one")
    alone.apply(message="two")
    uids = release.uids()
    release.delete_records()
    alone.rollback("1")
    assert (release.statuses()[3], release.message(), release.uids()) == ("deployed", "one", uids)
