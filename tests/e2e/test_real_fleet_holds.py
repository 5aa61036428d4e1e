"""Fleet's real agent and controller go on after belay has held them. docs/real-engines.md says how to run these."""

import pytest

from harness.engines import RBAC, await_engine, await_guarded
from harness.fleet import CURRENT, OLD, FleetController, fleet_crds, new_fleet, start_belay
from harness.helm import Release
from harness.process import TOOLS, environment, eventually, run

PATIENCE = 90
both_fleets = pytest.mark.parametrize("version", [OLD, CURRENT], ids=["old", "current"])
both_changes = pytest.mark.parametrize("change", ["name", "namespace"])


def ask(fleet, release, **values):
    fleet.deploy(release, "shop", {"helm": {"releaseName": release.name}}, **values)


def successor_of(release, change):
    ns, name = (release.ns, "other") if change == "name" else (f"{release.ns}-next", release.name)
    return Release(release.helm, release.kube, ns, name)


@both_fleets
@both_changes
def test_without_belay_a_change_deletes_data(new_fleet, release, kube, version, change):
    fleet, values = new_fleet(version), {"pvc": True, "claimName": release.claim[2], "clusterRole": release.name}
    ask(fleet, release, **values)
    fleet.await_applied("shop")
    audit = kube.audit()
    ask(fleet, successor_of(release, change), **values)
    eventually(lambda: ("delete", "persistentvolumeclaims", release.claim[2]) in audit.writes("Helm"), PATIENCE)
    # And Fleet has given up on the new release.
    assert "annotation validation error" in str(fleet.upstream.get("shop")["status"])


@both_fleets
@both_changes
def test_a_change_without_data_converges(new_fleet, start_belay, release, kube, belay, version, change):
    start_belay()
    fleet, successor = new_fleet(version), successor_of(release, change)
    ask(fleet, release, clusterRole=release.name)
    fleet.await_applied("shop")
    await_engine(belay, release, intent="wanted")
    await_guarded(kube, "clusterroles")
    ask(fleet, successor, clusterRole=release.name)
    eventually(lambda: successor.is_deployed("first"), PATIENCE)
    assert not release.secrets() and kube.get(f"{RBAC}/ClusterRole", None, release.name)


@both_fleets
@both_changes
def test_a_change_with_data_converges_by_the_advised_command(new_fleet, start_belay, release, kube, belay, version, change):
    agent, fleet, successor = start_belay(), new_fleet(version), successor_of(release, change)
    values = {"pvc": True, "claimName": release.claim[2], "clusterRole": release.name}
    ask(fleet, release, **values)
    fleet.await_applied("shop")
    agent.await_protected(release)
    uid = kube.get(*release.claim)["metadata"]["uid"]
    ask(fleet, successor, **values)
    eventually(lambda: belay.refusals(release), PATIENCE)
    remedy = belay.await_hold(release, "Fleet")["remedy"]
    print(belay.on(release, "status").stdout)
    assert remedy == f"belay let-go {release.name} -n {release.ns} --to {successor.ns}/{successor.name}"

    belay.follow(remedy)
    eventually(lambda: successor.is_deployed("first"), PATIENCE)
    agent.await_protected(successor)
    assert kube.is_live(*release.claim) and kube.get(*release.claim)["metadata"]["uid"] == uid


@both_fleets
def test_a_release_from_plain_helm_is_taken_up_by_the_advised_command(new_fleet, start_belay, release, kube, belay, version):
    agent, fleet = start_belay(), new_fleet(version)
    release.install(pvc=True)
    agent.await_protected(release)
    fleet.deploy(release, "shop", {"helm": {"releaseName": release.name, "values": {"pvc": False}}})

    belay.follow(belay.await_hold(release, "Fleet", PATIENCE)["remedy"])
    fleet.await_applied("shop")
    assert release.statuses()[2] == "deployed" and kube.is_live(*release.claim)


@both_fleets
def test_a_permit_outlasts_the_back_off(new_fleet, start_belay, release, kube, belay, version):
    """Ten minutes against a pause of up to thirty, scaled down."""
    agent, fleet = start_belay(), new_fleet(version, sweep="6s")
    fleet.deploy(release, pvc=True)
    fleet.await_applied(release.name)
    agent.await_protected(release)
    fleet.upstream.delete(release.name)
    eventually(lambda: belay.refusals(release) >= 2, PATIENCE)
    print(belay.on(release, "permit", "--for", "1s", "--yes").output)
    eventually(lambda: not release.secrets(), PATIENCE)


def test_a_bundle_is_renamed_retargeted_and_deleted(new_fleet, start_belay, release, cluster, kube, belay, tmp_path, request):
    agent, fleet, renamed = start_belay(), new_fleet(CURRENT), successor_of(release, "name")
    controller = FleetController(cluster, kube, fleet.upstream, tmp_path)
    request.addfinalizer(controller.stop)
    values = {"pvc": True, "claimName": release.claim[2]}
    controller.ask(release, **values)
    eventually(lambda: release.is_deployed("first"), PATIENCE)
    agent.await_protected(release)
    uid = kube.get(*release.claim)["metadata"]["uid"]

    controller.ask(renamed, **values)
    belay.follow(belay.await_hold(release, "Fleet", PATIENCE)["remedy"])
    eventually(lambda: renamed.is_deployed("first"), PATIENCE)
    agent.await_protected(renamed)

    controller.ask(renamed, "silver", **values)
    eventually(lambda: belay.refusals(renamed), PATIENCE)
    belay.await_hold(renamed, "Fleet")
    controller.ask(renamed, **values, message="back")
    eventually(lambda: renamed.is_deployed("back"), PATIENCE)
    belay.await_status(renamed, state="healthy")

    kube.delete(*controller.bundle)
    belay.await_hold(renamed, "Fleet", PATIENCE)
    eventually(lambda: not kube.get(*controller.bundle), PATIENCE)
    assert kube.is_live(*release.claim) and kube.get(*release.claim)["metadata"]["uid"] == uid
    belay.permit(renamed)
    eventually(lambda: not renamed.secrets() and not kube.get(*release.claim), PATIENCE)


def test_a_rollback_does_not_conflict_with_the_fields_of_fleet(new_fleet, release, belay, cluster, tmp_path):
    fleet, helm4 = new_fleet(CURRENT), (TOOLS / "helm4").resolve()

    def deploy(message):
        fleet.deploy(release, options={"helm": {"maxHistory": 10}}, message=message)
        eventually(lambda: release.is_deployed(message), PATIENCE)
        fleet.await_applied(release.name)

    deploy("first")
    deploy("second")
    env = environment(KUBECONFIG=cluster.kubeconfig, HOME=tmp_path)
    assert "conflict" in run([helm4, "rollback", release.name, "1", "-n", release.ns], env, expect=1).stderr
    deploy("third")
    fleet.upstream.patch(release.name, spec={"paused": True})
    belay.on(release, "rollback", "1", "--helm", helm4, "--yes")
    assert release.is_deployed("first")
    fleet.upstream.patch(release.name, spec={"paused": False})
    deploy("fourth")
