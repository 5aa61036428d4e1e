"""Fleet's real agent, first without belay and then with it. docs/real-engines.md says how to run these."""

import time

import pytest

from harness.belay import assert_refused
from harness.engines import (
    assert_left_pending,
    await_engine,
    await_guarded,
    await_unlocked,
    set_policy,
)
from harness.fleet import CURRENT, OLD, fleet_crds, new_fleet, start_belay
from harness.helm import Release
from harness.process import eventually

LONG_NAME = "platform-infrastructure-clusters-production-storage-longhorn"
SHORTENED = "platform-infrastructure-clusters-production-sto-b9c1e"
HOOKED = {"pvc": True, "hooks": {"pre-delete": "Job"}}


def deployed(fleet, release, **values):
    fleet.deploy(release, **values)
    fleet.await_applied(release.name)
    return release.uids()


# Fleet's requests for a release bear Helm's User-Agent.
def started_hooks(audit):
    return [name for verb, resource, name in audit.writes("Helm") if (verb, resource) == ("create", "jobs")]


def deletions(audit):
    return [write for write in audit.writes("Helm") if write[0] == "delete"]


def test_without_belay_old_fleet_uninstalls_a_pending_install(new_fleet, release):
    fleet = new_fleet(OLD)
    deployed(fleet, release, **HOOKED)
    release.set_status(1, "pending-install")
    fleet.deploy(release, **HOOKED, message="second")
    eventually(lambda: release.hook("pre-delete"))
    assert release.statuses() == {1: "uninstalling"}


def test_old_fleet_upgrades_a_pending_install_in_place(new_fleet, start_belay, release, kube, belay):
    fleet = new_fleet(OLD)
    uids = deployed(fleet, release, **HOOKED)
    release.set_status(1, "pending-install")
    start_belay().await_protected(release, state="pending")
    audit = kube.audit()

    fleet.deploy(release, **HOOKED, message="second")
    fleet.await_applied(release.name)
    assert release.message() == "second"
    assert release.statuses() == {1: "failed", 2: "deployed"}
    assert release.uids() == uids
    assert audit.writes("Helm")
    assert started_hooks(audit) == deletions(audit) == []
    assert belay.events(release, "refusal")


@pytest.mark.parametrize("version", [OLD, CURRENT], ids=["old", "current"])
def test_an_install_is_unlocked_once_its_fleet_agent_is_replaced(new_fleet, start_belay, release, belay, version):
    agent, fleet = start_belay(), new_fleet(version, elect=True)
    # With no nodes, Fleet waits for the Deployment until this timeout.
    fleet.deploy(release, options={"helm": {"timeoutSeconds": 600}}, pvc=True)
    eventually(lambda: release.kube.get(*release.deployment), timeout=90)
    agent.await_protected(release, state="pending")
    fleet.stop()
    # Otherwise the next agent would race belay to the record.
    fleet.upstream.patch(release.name, spec={"paused": True})
    assert_left_pending(belay, release)

    fleet.start(elect=True)

    await_unlocked(belay, release, "Fleet", timeout=90)
    release.await_statuses({1: "failed"})


def test_without_belay_old_fleet_sweeps_away_a_long_name(new_fleet, helm, kube, ns):
    fleet, release = new_fleet(OLD), Release(helm, kube, ns, SHORTENED)
    audit = kube.audit()
    fleet.deploy(release, LONG_NAME, pvc=True)
    eventually(lambda: ("delete", "persistentvolumeclaims", release.claim[2]) in audit.writes("Helm"))


@pytest.mark.parametrize("pvc", [True, False], ids=["protected", "managed"])
def test_a_long_name_survives_every_sweep_of_old_fleet(new_fleet, start_belay, helm, kube, ns, belay, pvc):
    start_belay()
    fleet, release = new_fleet(OLD), Release(helm, kube, ns, SHORTENED)
    fleet.deploy(release, LONG_NAME, pvc=pvc, options={"forceSyncGeneration": 1})
    fleet.await_applied(LONG_NAME)
    await_engine(belay, release, intent="wanted")
    before, audit, began = release.snapshot(), kube.audit(), time.monotonic()

    def sweeps():
        return fleet.process.output.count("Deleting unknown bundle ID")

    eventually(lambda: sweeps() >= 6, timeout=90)
    assert release.snapshot() == before
    assert release.statuses() == {1: "deployed"}
    assert deletions(audit) == []
    # Fleet sweeps every 2 to 4 s here. A hot loop would add attempts, or writes to the BundleDeployment.
    requests = [(event["verb"], event["objectRef"]["resource"]) for event in audit.events("Helm")]
    assert 3 <= requests.count(("update", "secrets")) <= (time.monotonic() - began) / 2 + 1
    assert len([write for write in audit.writes() if write[1] == "bundledeployments"]) <= 2
    (event,) = [each for each in kube.list("Event", ns) if each["reason"] == "RemovalRefused"]
    assert_refused(event["message"], release)
    assert event["count"] >= 4


def test_without_belay_fleet_finishes_an_interrupted_uninstall(new_fleet, release, kube):
    fleet = new_fleet(CURRENT)
    deployed(fleet, release, pvc=True)
    release.set_status(1, "uninstalling")
    audit = kube.audit()
    fleet.deploy(release, pvc=True, message="second")
    eventually(lambda: ("delete", "persistentvolumeclaims", release.claim[2]) in audit.writes("Helm"))


def test_an_uninstalling_release_is_mended_and_upgraded(new_fleet, start_belay, release, kube):
    fleet = new_fleet(CURRENT)
    uids = deployed(fleet, release, **HOOKED)
    release.set_status(1, "uninstalling")
    start_belay().await_protected(release, state="stuck-uninstalling")
    audit = kube.audit()

    fleet.deploy(release, **HOOKED, message="second")
    fleet.await_applied(release.name)
    assert release.message() == "second"
    assert release.statuses() == {1: "superseded", 2: "deployed"}
    assert release.uids() == uids
    assert audit.writes("Helm")
    assert started_hooks(audit) == deletions(audit) == []


def test_without_belay_deleting_a_bundle_deployment_deletes_data(new_fleet, release, kube):
    fleet = new_fleet(CURRENT)
    deployed(fleet, release, pvc=True)
    fleet.upstream.delete(release.name)
    eventually(lambda: not kube.is_live(*release.claim))


def test_deleting_a_bundle_deployment_spares_data_until_permitted(new_fleet, start_belay, new_release, kube, belay):
    agent, fleet = start_belay(), new_fleet(CURRENT)
    plain, holder = new_release(), new_release()
    deployed(fleet, plain)
    deployed(fleet, holder, pvc=True)
    agent.await_protected(holder)
    await_guarded(kube)

    fleet.upstream.delete(plain.name)
    eventually(lambda: not plain.secrets())
    assert plain.message() is None
    assert belay.events(plain, "removal")[0]["why"] == "Fleet no longer wants it"

    before = holder.snapshot()
    fleet.upstream.delete(holder.name)
    eventually(lambda: sum(event["count"] for event in belay.events(holder, "refusal")) >= 3)
    assert holder.snapshot() == before
    assert "belay holds it" in belay.status(holder)["problem"]
    belay.permit(holder)
    eventually(lambda: not holder.secrets())
    assert not kube.is_live(*holder.claim)


def test_letting_an_orphan_go_frees_the_sweep(new_fleet, start_belay, helm, kube, ns, belay):
    agent, fleet = start_belay(), new_fleet(CURRENT)
    held, later = Release(helm, kube, ns, f"a-{ns}"), Release(helm, kube, ns, f"b-{ns}")
    deployed(fleet, held, **HOOKED)
    deployed(fleet, later)
    agent.await_protected(held)
    # Deleted while Fleet is down, so that only its sweep can find them. It sweeps once it has any work.
    fleet.stop()
    for release in (held, later):
        fleet.upstream.delete(release.name)
    fleet.deploy(Release(helm, kube, ns, f"c-{ns}"))
    fleet.start()
    eventually(lambda: sum(event["count"] for event in belay.events(held, "refusal")) >= 3, timeout=60)
    assert later.secrets()

    set_policy(kube, held, letGoOrphans=True)
    eventually(lambda: not held.secrets() and not later.secrets())
    assert kube.is_live(*held.claim) and kube.is_live(*held.deployment)
    assert not held.hook("pre-delete")


def test_keep_resources_forgets_a_release_for_good(new_fleet, start_belay, release, belay):
    agent, fleet = start_belay(), new_fleet(CURRENT)
    uids = deployed(fleet, release, pvc=True, options={"keepResources": True})
    agent.await_protected(release)
    fleet.upstream.delete(release.name)
    eventually(lambda: [event["what"] for event in belay.events(release, "removal")] == ["let go"])
    assert not release.secrets()
    assert release.uids() == uids


def test_a_rollback_ends_the_reinstalls_that_overwrites_asks_for(new_fleet, start_belay, release, kube, belay):
    agent, fleet = start_belay(), new_fleet(CURRENT)
    overwrites = [{"kind": "ConfigMap", "namespace": release.ns, "name": release.name}]
    deployed(fleet, release, pvc=True, options={"overwrites": overwrites})
    claim = kube.get(*release.claim)["metadata"]["uid"]
    agent.await_protected(release)
    kube.delete("ConfigMap", release.ns, release.name)
    # One pass of Fleet's notices that it is missing, and the next acts on that.
    fleet.upstream.patch(release.name, metadata={"annotations": {"example.com/pass": "1"}})
    remedy = await_engine(belay, release, intent="reinstall")["remedy"]
    fleet.upstream.patch(release.name, metadata={"annotations": {"example.com/pass": "2"}})
    eventually(lambda: belay.events(release, "refusal"))

    belay.run(*remedy.split()[1:], "--yes")
    await_engine(belay, release, intent="wanted")
    assert release.message() == "first"
    assert kube.get(*release.claim)["metadata"]["uid"] == claim


def test_a_rollback_by_policy_does_not_set_fleet_looping(new_fleet, start_belay, release, kube, belay):
    agent, fleet = start_belay(), new_fleet(OLD)
    deployed(fleet, release, pvc=True)
    agent.await_protected(release)
    set_policy(kube, release, autoRollback=True)
    # Fleet gives up on a change to an immutable field.
    fleet.deploy(release, edit=lambda text: text.replace("ReadWriteOnce", "ReadWriteMany"), pvc=True, message="second")
    eventually(lambda: release.statuses() == {1: "superseded", 2: "failed", 3: "deployed"}, timeout=90)
    assert release.message() == "first"

    fleet.stop()
    fleet.start()
    other = Release(release.helm, kube, release.ns, "other")
    deployed(fleet, other)
    assert max(release.statuses()) == 3
    assert "given up" in belay.status(release)["problem"]


def test_fleet_finds_a_release_gone_after_an_unattended_teardown(new_fleet, start_belay, release, kube, belay):
    start_belay()
    fleet = new_fleet(CURRENT)
    deployed(fleet, release, hooks={"pre-delete": "Job"})
    set_policy(kube, release, teardown={"unattended": True, "skipUnrunnableHooks": True})
    await_guarded(kube)
    audit = kube.audit()
    fleet.upstream.delete(release.name)
    eventually(lambda: not release.secrets())
    assert audit.events("Helm")
    assert release.uids() == {}
    assert not release.hook("pre-delete")
    assert started_hooks(audit) == deletions(audit) == []
