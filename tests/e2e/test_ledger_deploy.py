"""The plans of apply and rollback read the ledger, and say what becomes of data."""

import json

import pytest
from harness.engines import set_policy
from harness.ledger import CLAIM, await_guarded, claim, stateful_set
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import thing

SETTINGS = thing("ConfigMap", "settings")


def kinds(result):
    return {each["object"]["name"]: each["kind"] for each in json.loads(result.stdout)["changes"]}


def test_a_plan_names_the_claims_that_scaling_down_deletes(agent, installed, belay, kube, ns):
    release = installed(stateful_set("db", whenScaled="Delete"), stateful_set("safe"))
    for name in ("db", "safe"):
        kube.patch("StatefulSet", ns, name, {"spec": {"replicas": 2}})
    release.await_claims("data-db-1", "data-safe-1")

    def removed():
        plan = kinds(belay.on(release, "rollback", "1", "--dry-run", "-o", "json"))
        return [name for name, kind in plan.items() if kind == "KIND_REMOVED"]

    assert eventually(removed) == ["data-db-1"]


@pytest.mark.parametrize("cause", ["the target omits replicas", "the StatefulSet was orphaned"])
def test_a_plan_names_them_when_the_count_falls_to_its_default(agent, installed, belay, kube, ns, cause):
    database = stateful_set("db", 2, whenScaled="Delete")
    unset = {**database, "spec": {name: value for name, value in database["spec"].items() if name != "replicas"}}
    release = installed(database if cause == "the target omits replicas" else unset)
    kube.patch("StatefulSet", ns, "db", {"spec": {"replicas": 2}})
    await_guarded(kube, *release.await_claims("data-db-0", "data-db-1"))
    if cause == "the StatefulSet was orphaned":
        kube.delete("StatefulSet", ns, "db", propagationPolicy="Orphan")
        eventually(lambda: not kube.get("StatefulSet", ns, "db"))

    plan = kinds(belay.on(release, "apply", release.of(unset).chart, "--dry-run", "-o", "json"))

    assert [name for name, kind in plan.items() if kind == "KIND_REMOVED"] == ["data-db-1"]


def test_taking_a_stateful_set_does_not_scale_away_the_claims_of_its_release(agent, installed, plain, belay, kube):
    other = installed(stateful_set("db", 2, whenScaled="Delete"))
    claims = other.await_claims("data-db-0", "data-db-1")
    await_guarded(kube, *claims)
    taker = plain(stateful_set("db", 1, whenScaled="Delete"))

    refusal = belay.on(taker, "apply", taker.chart, "--take-ownership", "--yes", expect=3).output

    assert f"would delete PersistentVolumeClaim {other.ns}/data-db-1 of release {other.ns}/{other.name}" in refusal
    assert taker.statuses() == {} and all(kube.is_live(*each) for each in claims)


def test_a_release_that_a_policy_leaves_unguarded_takes_no_protected_data(agent, installed, plain, belay, kube):
    other, taker = installed(claim("data")), plain(claim("data"))
    agent.await_protected(other)
    set_policy(kube, taker, level="Observed")

    refusal = belay.on(taker, "apply", taker.chart, "--take-ownership", "--yes", expect=3).output

    assert "a ReleasePolicy keeps belay from guarding" in refusal and taker.statuses() == {}


def test_apply_keeps_a_claim_whose_keep_mark_helms_prune_would_miss(no_agent, installed, belay, kube, ns):
    release = installed(SETTINGS, claim("files", {"annotations": {"helm.sh/resource-policy": "Keep"}}))

    belay.on(release, "apply", release.of(SETTINGS).chart, "--yes")

    assert release.statuses() == {1: "superseded", 2: "deployed"}
    assert kube.is_live(CLAIM, ns, "files")


def test_apply_removes_what_a_revision_left_that_the_journal_has_dropped(new_agent, installed, belay, kube, ns):
    new_agent("--keep-revisions", "1")
    release = installed(SETTINGS)
    invalid = thing("Service", "invalid", {"labels": {"long": "x" * 64}}, spec={"ports": [{"port": 80}]})
    release.of(SETTINGS, thing("ConfigMap", "left"), invalid).upgrade(expect=1)
    for revision in range(3, 7):
        release.of(SETTINGS).upgrade("--history-max=2")
        belay.await_status(release, revision=revision, state="healthy")
    assert 2 not in [each["revision"] for each in belay.history(release)["revisions"]]
    assert kube.get("ConfigMap", ns, "left")

    belay.on(release, "apply", release.chart, "--yes")

    assert not kube.get("ConfigMap", ns, "left")
