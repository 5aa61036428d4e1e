"""belay let-go --to hands a release's objects to another release."""

import json
import time

import pytest

from harness.kube import ApiError
from harness.ledger import COMMAND, await_guarded, claim, follow, stateful_set
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import address, create, thing, webhook

OBJECTS = (thing("ConfigMap", "settings"), claim("files"), stateful_set("db"))


def owner_of(kube, *each):
    return kube.get(*each)["metadata"]["annotations"]["meta.helm.sh/release-name"]


def await_updates(kube, each, refused):
    def reached():
        try:
            kube.patch(*each, {"metadata": {"labels": {"probe": "x"}}}, dryRun="All")
        except ApiError:
            return refused
        return not refused

    eventually(reached)


@pytest.mark.both_helms
def test_a_new_release_adopts_the_objects_and_the_data_is_guarded_throughout(agent, installed, plain, belay, kube, ns):
    old, new = installed(*OBJECTS, thing("ConfigMap", "taken")), plain(*OBJECTS)
    claims = old.await_claims("files", "data-db-0")
    kube.patch("ConfigMap", ns, "taken", {"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}})
    agent.await_protected(old)
    uids, database = old.uids(), ("StatefulSet", ns, "db")

    plan = json.loads(belay.on(old, "let-go", "--to", new.name, "--dry-run", "-o", "json").stdout)
    kinds = {each["object"]["name"]: each["kind"] for each in plan["changes"]}
    assert kinds == {"taken": "KIND_KEPT", **dict.fromkeys(("settings", "files", "db"), "KIND_CHANGED")}
    assert owner_of(kube, *claims[0]) == old.name

    obstacle = webhook(ns, (ns, "absent"), "apps")
    obstacle["webhooks"][0]["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    create(kube, obstacle)
    await_updates(kube, database, refused=True)
    assert "cannot mark StatefulSet" in belay.on(old, "let-go", "--to", new.name, "--yes", expect=1).output
    assert (owner_of(kube, *claims[0]), owner_of(kube, *database)) == (new.name, old.name) and old.secrets()
    await_guarded(kube, *claims)
    kube.delete(*address(obstacle))
    await_updates(kube, database, refused=False)

    belay.on(old, "let-go", "--to", f"{ns}/{new.name}", "--yes")
    assert old.secrets() == {} and owner_of(kube, "ConfigMap", ns, "taken") == "other"
    await_guarded(kube, *claims)
    assert "There is nothing to do" in belay.on(old, "let-go", "--to", new.name, "--yes").stdout

    new.install()
    agent.await_protected(new)
    assert new.uids() == uids
    assert {each["name"] for each in belay.status(new)["dataObjects"]} == {"files", "data-db-0"}
    eventually(lambda: all(f"{ns}/{new.name}" in await_guarded(kube, each) for each in claims))


def test_an_installed_release_adopts_them_by_an_upgrade_with_what_an_earlier_revision_left(agent, installed, belay, kube, ns):
    former = thing("ConfigMap", "former", {"annotations": {"helm.sh/resource-policy": "keep"}})
    old, new = installed(*OBJECTS, former), installed(thing("ConfigMap", "own"))
    old.of(*OBJECTS).upgrade()
    claims = old.await_claims("files", "data-db-0")
    agent.await_protected(old)
    uids = old.uids()

    belay.on(old, "let-go", "--to", new.name, "--yes")

    time.sleep(1)  # For the agent to see the new marks.
    assert all("belay refused" in kube.refusal(*each, dryRun="All") for each in claims)
    new.of(*OBJECTS, former, thing("ConfigMap", "own")).upgrade()
    assert new.uids() == uids
    await_guarded(kube, *claims)


@pytest.mark.both_helms
def test_a_hand_over_to_a_mistyped_name_can_be_corrected_or_undone(agent, installed, belay, kube, ns):
    old = installed(*OBJECTS)
    claims = old.await_claims("files", "data-db-0")
    agent.await_protected(old)
    uids = old.uids()
    belay.on(old, "let-go", "--to", "mistyped", "--yes")

    belay.on(old, "let-go", "--to", "meant", "--yes")
    assert owner_of(kube, *claims[0]) == "meant"

    (take_back,) = COMMAND.findall(belay.on(old, "rollback", "1", "--yes", expect=3).output)
    (restore,) = COMMAND.findall(follow(belay, take_back).output)
    follow(belay, restore)
    belay.await_status(old, state="healthy", level="Protected")
    assert old.uids() == uids
    assert all(f"{ns}/{old.name}" in await_guarded(kube, each) for each in claims)


def test_a_hand_over_can_be_undone_after_a_recovery(agent, installed, belay, kube):
    old = installed(*OBJECTS)
    agent.await_protected(old)
    belay.on(old, "let-go", "--to", "mistyped", "--yes")
    belay.recover(old)

    (take_back,) = COMMAND.findall(belay.on(old, "rollback", "1", "--yes", expect=3).output)
    follow(belay, take_back)

    assert old.secrets() and owner_of(kube, "StatefulSet", old.ns, "db") == old.name
    old.upgrade()


def test_what_the_new_release_has_adopted_is_not_taken_back(agent, installed, belay, kube):
    old = installed(*OBJECTS)
    agent.await_protected(old)
    belay.on(old, "let-go", "--to", "heir", "--yes")
    installed(claim("files"), name="heir")

    belay.on(old, "let-go", "--to", old.name, "--yes")

    assert owner_of(kube, "PersistentVolumeClaim", old.ns, "files") == "heir"
    assert owner_of(kube, "StatefulSet", old.ns, "db") == old.name


def test_it_refuses_a_name_that_cannot_adopt(agent, installed, belay, kube):
    old = installed(claim("files"))
    before = kube.get("PersistentVolumeClaim", old.ns, "files")["metadata"]["annotations"]
    reasons = {
        old.name: "to itself",
        "Upper": "is not valid",
        "a/b/c": "is not valid",
        "x" * 54: "up to 53 characters",
        "": "is not NAME or NAMESPACE/NAME",
        "belay-system/new": "belay guards no release in belay-system",
    }
    for name, reason in reasons.items():
        result = belay.on(old, "let-go", "--to", name, "--yes", expect=None)
        assert result.returncode != 0 and reason in result.output, result.output
    assert old.secrets() and kube.get("PersistentVolumeClaim", old.ns, "files")["metadata"]["annotations"] == before
