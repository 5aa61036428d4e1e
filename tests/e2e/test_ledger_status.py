"""Status says what a release has now."""

import json
import time

import pytest
from harness.belay import WEBHOOK, remove_binding
from harness.ledger import CLAIM, KEEP, await_deletion, await_guarded, claim, kill_when_quiet, stateful_set
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import HELD, deployment, thing

SETTINGS = thing("ConfigMap", "settings")


def missing(status):
    return sorted(f"{each['kind']}/{each['name']}" for each in status.get("missingObjects", []))


def degraded_count(agent, level):
    """Asks about no release."""
    return agent.metrics().get(f'belay_releases{{level="{level}",state="degraded"}}', 0)


def managed(installed, belay, *objects):
    """A healthy release at a level that the releases of other tests do not have, so that a metric can single it out."""
    release = installed(*objects)
    release.set_policy(level="Managed")
    belay.await_status(release, level="Managed", state="healthy")
    return release


@pytest.mark.parametrize("level", ["Observed", "Protected"])
def test_a_release_without_its_workloads_is_degraded_until_its_remedy_is_run(agent, installed, belay, kube, ns, level):
    release = installed(deployment("web"), deployment("worker"), claim("files") if level == "Protected" else SETTINGS)
    belay.await_status(release, level=level, state="healthy")

    for name in ("web", "worker"):
        kube.delete("Deployment", ns, name)

    def listed_state():
        (listed,) = json.loads(belay.run("status", "-n", ns, "-o", "json").stdout)["releases"]
        assert listed["state"] == "degraded"
        return listed

    remedy = eventually(listed_state)["remedy"]
    assert remedy == f"belay rollback {release.name} 1 -n {ns}"
    status = belay.await_status(release, state="degraded", level=level, remedy=remedy)
    assert missing(status) == ["Deployment/web", "Deployment/worker"]
    assert "worker" in belay.on(release, "status").stdout

    belay.run(*remedy.split()[1:], "--yes")

    assert len(kube.list("Deployment", ns)) == 2
    assert missing(belay.await_status(release, state="healthy")) == []


def test_the_metric_counts_a_degraded_release_unasked(agent, installed, belay, kube, ns):
    managed(installed, belay, deployment("web"))
    before = degraded_count(agent, "Managed")

    kube.delete("Deployment", ns, "web")

    eventually(lambda: degraded_count(agent, "Managed") == before + 1)


def test_doctor_and_recover_name_a_degraded_release(agent, installed, belay, kube, ns):
    release = installed(deployment("web"), claim("files"))
    agent.await_protected(release)

    kube.delete("Deployment", ns, "web")

    def doctor_names_it():
        findings = json.loads(belay.run("doctor", "-n", ns, "-o", "json", expect=None).stdout)["findings"]
        return [each for each in findings if each["severity"] != "SEVERITY_OK" and release.name in each["message"]]

    eventually(doctor_names_it)
    assert f"belay rollback {release.name} 1 -n {ns}" in belay.recover(release, expect=None).output


def test_an_object_that_is_not_watched_is_missed_when_someone_asks(agent, installed, belay, kube, ns):
    release = installed(deployment("web"), SETTINGS)
    belay.await_status(release, state="healthy")

    kube.delete("ConfigMap", ns, "settings")

    status = belay.status(release)
    assert (status["state"], missing(status)) == ("degraded", ["ConfigMap/settings"])


def test_a_claim_that_was_rolled_back_protects_nothing(agent, release, helm, belay, kube):
    release.install(deployment=False)

    failure = release.upgrade(helm.atomic, pvc=True, broken=True, expect=1)

    assert "has been rolled back" in failure.output
    eventually(lambda: not kube.get(*release.claim))
    assert belay.await_status(release, revision=3, state="healthy", level="Observed")["dataObjects"] == []
    release.uninstall()


def test_what_went_while_the_agent_was_dead_is_missed_unasked(new_agent, installed, belay, kube, ns):
    agent = new_agent()
    releases = [managed(installed, belay, each) for each in (deployment("web"), SETTINGS)]
    before = degraded_count(agent, "Managed")
    agent.kill()
    kube.delete("Deployment", ns, "web")
    kube.delete("ConfigMap", ns, "settings")

    agent.start()

    eventually(lambda: degraded_count(agent, "Managed") == before + 2)
    assert [missing(belay.status(each)) for each in releases] == [["Deployment/web"], ["ConfigMap/settings"]]


def test_the_agent_puts_back_what_a_refused_uninstall_removed_where_a_policy_allows(new_agent, installed, belay, kube, ns):
    agent = new_agent()
    allowed = installed(claim("files"), deployment("web"), SETTINGS)
    other = installed(claim("other"), deployment("other"))
    allowed.set_policy(autoRollback=True)
    for each in (allowed, other):
        agent.await_protected(each)
    kill_when_quiet(agent)
    for each in (allowed, other):
        each.uninstall("--no-hooks", expect=1)
    eventually(lambda: not kube.list("Deployment", ns))

    agent.start()

    eventually(lambda: kube.get("Deployment", ns, "web") and kube.get("ConfigMap", ns, "settings"))
    belay.await_status(allowed, state="healthy")
    assert missing(belay.await_status(other, state="degraded")) == ["Deployment/other"]


def test_the_agent_makes_no_put_back_that_undoes_a_change_hides_a_loss_or_has_failed(new_agent, installed, belay, kube, ns):
    """One test for all three, since each takes the agent's quiet period."""
    agent = new_agent()
    rotated = installed(claim("files"), deployment("web"), thing("ConfigMap", "login", {"annotations": KEEP}, data={"password": "a"}))
    emptied = installed(stateful_set("db"))
    held = installed(claim("other"), thing("ConfigMap", "held", HELD))
    emptied.await_claims("data-db-0")
    for each in (rotated, emptied, held):
        each.set_policy(autoRollback=True)
        agent.await_protected(each)
    await_guarded(kube, (CLAIM, ns, "data-db-0"))
    kube.patch("ConfigMap", ns, "login", {"data": {"password": "rotated"}})
    kill_when_quiet(agent)
    kube.delete(*WEBHOOK)
    remove_binding(kube)
    for each in (("Deployment", ns, "web"), ("StatefulSet", ns, "db"), (CLAIM, ns, "data-db-0"), ("ConfigMap", ns, "held")):
        await_deletion(kube, each)
    eventually(lambda: not kube.get(CLAIM, ns, "data-db-0"))

    agent.start()

    belay.await_status(held, state="degraded")
    eventually(lambda: 2 in held.statuses())
    time.sleep(18)
    assert kube.get("ConfigMap", ns, "login")["data"] == {"password": "rotated"}
    assert [list(each.statuses()) for each in (rotated, emptied, held)] == [[1], [1], [1, 2]]
    assert "would also undo a change to .data.password" in belay.events(rotated, "repair")[-1]["why"]
    assert "data-db-0 went too" in belay.status(emptied)["problem"]
    assert "data-db-0 went" in belay.on(emptied, "rollback", "1", "--dry-run").output
    kube.patch("ConfigMap", ns, "held", {"metadata": {"finalizers": None}})
