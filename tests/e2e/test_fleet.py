"""The Fleet adapter. The tests write the BundleDeployments, and run Helm as Fleet's agent would."""

import json
import secrets

import pytest

from harness.belay import assert_refused
from harness.charts import copy_chart
from harness.engines import (
    Link,
    assert_left_pending,
    await_engine,
    await_guarded,
    await_listed,
    await_unlocked,
    installed,
    loose_crd,
    set_policy,
    stamp,
)
from harness.fleet import BUNDLE_DEPLOYMENT, Upstream
from harness.helm import Release
from harness.process import CHARTS, eventually

AGENT_NS = "cattle-fleet-system"
LEASE = ("Lease", AGENT_NS, "fleet-agent")
UNREADABLE = 'belay_engine_unreadable{engine="Fleet"}'
TEARDOWN = {"unattended": True, "skipUnrunnableHooks": True}


@pytest.fixture(scope="module")
def link(cluster):
    link = Link(cluster)
    yield link
    link.close()


@pytest.fixture(scope="module")
def upstream(cluster, kube, link):
    with installed(kube, [loose_crd(BUNDLE_DEPLOYMENT)]):
        upstream = Upstream(cluster, kube, AGENT_NS, server=link.url)
        yield upstream
        upstream.unregister()


@pytest.fixture
def deploy(upstream, agents, belay, kube, tmp_path):
    """deploy(release, **values) leaves a release and its BundleDeployment as Fleet does."""

    agent = agents.shared()

    def deploy(release, name=None, keep_resources=False, agent_ns=AGENT_NS, **values):
        name = name or release.name
        marks = {"bundle-id": name, "agent-namespace": agent_ns, "keep-resources": json.dumps(keep_resources)}
        annotations = {f"fleet.cattle.io/{key}": value for key, value in marks.items()}
        metadata = {"apiVersion": "v2", "name": "app", "version": "1.0.0", "annotations": annotations}
        release.chart = copy_chart(tmp_path / secrets.token_hex(4), files={"Chart.yaml": json.dumps(metadata)})
        spec = {"deploymentID": "s-1:1", "options": {"defaultNamespace": release.ns}}
        status = {"appliedDeploymentID": "s-1:1", "release": f"{release.ns}/{release.name}:1"}
        upstream.create(name, {"spec": spec, "status": status})
        release.install(**values)
        if values.get("pvc"):
            agent.await_protected(release)
        elif agent_ns == AGENT_NS:
            await_listed(belay, release, "wanted")
            await_guarded(kube)
        return release

    return deploy


def assert_held(release):
    before = release.snapshot()
    release.uninstall(expect=1)
    assert release.snapshot() == before


def assert_uninstalls(release):
    release.uninstall()
    assert not release.secrets() and release.message() is None


@pytest.mark.both_helms
def test_a_release_goes_only_once_its_bundle_deployment_has(deploy, upstream, release, belay):
    deploy(release)
    status = belay.status(release)
    assert status["level"] == "Managed"
    assert status["engine"]["source"] == f"BundleDeployment {upstream.ns}/{release.name}"
    assert "Fleet (wanted)" in belay.run("status", "-n", release.ns).stdout
    assert_held(release)

    upstream.delete(release.name)
    assert_uninstalls(release)
    assert belay.events(release, "removal")[0]["why"] == "Fleet no longer wants it"


def test_a_refused_upgrade_of_a_release_that_was_installed_by_hand_shows_as_a_hold(upstream, protected, belay):
    failed = {"conditions": [{"type": "Deployed", "status": "False"}]}
    upstream.create(protected.name, {"spec": {"deploymentID": "s-1:1", "options": {"defaultNamespace": protected.ns}}, "status": failed})
    await_engine(belay, protected, name="Fleet", intent="wanted")

    protected.upgrade(pvc=False, expect=1)
    belay.follow(belay.await_hold(protected, "Fleet")["remedy"])
    protected.upgrade(pvc=False)
    assert protected.kube.is_live(*protected.claim)

    upstream.delete(protected.name)
    eventually(lambda: not belay.status(protected).get("engine"))
    assert_held(protected)


def test_a_shortened_name_survives_repeated_sweeps_with_one_event(deploy, helm, kube, ns):
    release = Release(helm, kube, ns, "platform-infrastructure-clusters-production-sto-b9c1e")
    deploy(release, "platform-infrastructure-clusters-production-storage-longhorn")
    for _ in range(2):
        assert_held(release)
    eventually(lambda: [each["count"] for each in kube.list("Event", ns) if each["reason"] == "RemovalRefused"] == [2])


def test_a_pending_install_is_unlocked_once_fleet_reports_its_failure(deploy, upstream, release, belay):
    deploy(release, pvc=True, hooks={"pre-delete": "Job"})
    uids = release.uids()
    release.set_status(1, "pending-install")
    upstream.patch(release.name, spec={"deploymentID": "s-2:1"})
    assert_held(release)
    assert "Fleet is working on it" in belay.recover(release, expect=3).output

    upstream.patch(release.name, status={"conditions": [{"type": "Deployed", "status": "False"}]})
    release.await_statuses({1: "failed"})
    assert not release.hook("pre-delete")
    release.assert_upgrades_in_place(uids)


@pytest.fixture
def lead(upstream, kube):
    """lead(holder, seconds_from_now) writes the agents' Lease as one that has acquired it then does."""

    def lead(holder, seconds_from_now):
        when = stamp(seconds_from_now, "%Y-%m-%dT%H:%M:%S.000000Z")
        kube.patch(*LEASE, {"spec": {"holderIdentity": holder, "acquireTime": when, "renewTime": when}})

    kube.create(*LEASE, {"spec": {"leaseDurationSeconds": 30}})
    yield lead
    kube.delete(*LEASE)


def report_failure(upstream, release, seconds_from_now):
    condition = {"type": "Deployed", "status": "False", "lastUpdateTime": stamp(seconds_from_now)}
    upstream.patch(release.name, status={"conditions": [condition]})


@pytest.mark.both_helms
def test_an_upgrade_is_unlocked_once_another_fleet_agent_leads(deploy, upstream, lead, release, belay):
    deploy(release, pvc=True)
    uids = release.uids()
    lead("first", -600)
    upstream.patch(release.name, spec={"deploymentID": "s-2:1"})
    # As belay sees it, this Helm now waits on another machine. Its Lease has lapsed, which proves nothing.
    release.start_waiting("upgrade").kill()
    assert_left_pending(belay, release)
    lead("", 2)
    assert_left_pending(belay, release)

    lead("second", 2)

    await_unlocked(belay, release, "Fleet")
    release.await_statuses({1: "deployed", 2: "failed"})
    release.assert_upgrades_in_place(uids)


def test_an_upgrade_is_locked_once_fleet_reports_that_it_failed(deploy, upstream, release, belay, kube):
    deploy(release, pvc=True)
    set_policy(kube, release, autoRepair=False)
    report_failure(upstream, release, -1)
    release.start_waiting("upgrade").kill()
    assert_left_pending(belay, release)

    report_failure(upstream, release, 2)

    belay.await_status(release, state="locked")
    kube.delete("ReleasePolicy", None, release.name)
    await_unlocked(belay, release, "Fleet")


@pytest.mark.parametrize("verb", ["upgrade", "rollback"])
def test_what_happens_to_fleet_says_nothing_of_a_persons_helm(deploy, upstream, lead, release, belay, helm, verb):
    deploy(release, pvc=True)
    target = [CHARTS / "app", "--reuse-values"] if verb == "upgrade" else [1]
    person = helm.spawn(verb, release.name, *target, "-n", release.ns, "--wait")
    release.await_statuses({1: "deployed", 2: f"pending-{verb}"})
    person.kill()

    lead("second", 2)
    report_failure(upstream, release, 2)

    assert_left_pending(belay, release)


def test_an_orphan_with_data_is_held_and_reported_until_permitted(deploy, upstream, release, belay, kube, agent):
    deploy(release, pvc=True)
    upstream.delete(release.name)
    assert_held(release)
    status = await_listed(belay, release, "unwanted")
    assert "removes no other orphan" in status["problem"]
    assert f"belay let-go {release.name}" in status["remedy"]
    assert "belay holds it" in belay.run("doctor", "-n", release.ns, expect=None).stdout
    assert agent.metrics()['belay_engine_releases{engine="Fleet",intent="unwanted"}'] >= 1

    belay.permit(release)
    assert_uninstalls(release)
    assert not kube.is_live(*release.claim)


def test_a_policy_lets_an_orphan_go_once_fleet_has_tried_to_remove_it(deploy, upstream, release, belay, kube):
    deploy(release, pvc=True, hooks={"pre-delete": "Job"})
    set_policy(kube, release, letGoOrphans=True)
    upstream.delete(release.name)
    await_listed(belay, release, "unwanted")
    uids = release.uids()
    assert release.secrets()

    release.uninstall(expect=1)
    eventually(lambda: not release.secrets())
    assert release.uids() == uids
    assert not release.hook("pre-delete")
    assert_refused(kube.refusal(*release.claim), release)


def test_an_upstream_that_cannot_be_reached_is_never_consent(deploy, upstream, link, release, belay, agent):
    deploy(release)
    upstream.delete(release.name)
    await_listed(belay, release, "unwanted")
    try:
        link.stall()
        assert_held(release)
        link.cut()
        assert "belay cannot tell what it wants" in await_listed(belay, release, "unknown")["problem"]
        assert agent.metrics()[UNREADABLE] == 1
        assert "what Fleet wants is unknown" in agent.log
        assert_held(release)
    finally:
        link.mend()
    eventually(lambda: agent.metrics()[UNREADABLE] == 0)
    assert_uninstalls(release)


def test_an_api_version_that_is_not_served_is_unknown(deploy, upstream, release, belay, kube, agent):
    deploy(release)
    crd = loose_crd(BUNDLE_DEPLOYMENT)
    (version,) = crd["spec"]["versions"]

    def serve(*versions):
        kube.patch("CustomResourceDefinition", None, crd["metadata"]["name"], {"spec": {"versions": versions}})

    try:
        serve({**version, "served": False}, {**version, "name": "v2", "storage": False})
        assert "does not serve bundledeployments" in await_engine(belay, release, intent="unknown")["problem"]
        eventually(lambda: agent.metrics()[UNREADABLE] == 1)
        assert_held(release)
    finally:
        serve(version)
    await_listed(belay, release, "wanted")


def test_a_new_registration_is_followed_and_proves_nothing(deploy, upstream, cluster, kube, release, belay):
    deploy(release)
    try:
        again = Upstream(cluster, kube, AGENT_NS)
        assert "registered anew" in await_engine(belay, release, intent="unknown")["problem"]
        assert_held(release)
        again.create(release.name, {"spec": upstream.get(release.name)["spec"]})
        assert again.ns in await_listed(belay, release, "wanted")["engine"]["source"]
        again.delete(release.name)
        assert_uninstalls(release)
    finally:
        upstream.register()


def test_lost_records_come_back_unless_fleet_meant_to_drop_them(deploy, upstream, new_release, belay):
    lost, kept = deploy(new_release(), pvc=True), deploy(new_release(), keep_resources=True, pvc=True)
    upstream.delete(kept.name)
    for release in (kept, lost):
        release.delete_records()
    lost.await_statuses({1: "deployed"})
    belay.await_status(kept, state="let-go")
    assert not kept.secrets()
    assert [event["what"] for event in belay.events(kept, "removal")] == ["let go"]


def test_commands_that_fleet_would_undo_are_refused_until_it_is_paused(deploy, upstream, release, belay):
    deploy(release)
    release.upgrade(message="second")
    before = release.snapshot()
    for command in (["apply", release.chart], ["rollback", "1"], ["delete"]):
        output = belay.run(command[0], release.name, *command[1:], "-n", release.ns, "--yes", expect=3).output
        assert f"BundleDeployment {upstream.ns}/{release.name}" in output
    assert release.snapshot() == before

    upstream.patch(release.name, spec={"paused": True})
    assert "Fleet is paused" in belay.on(release, "rollback", "1", "--yes").output
    assert release.message() == "first"


def test_a_record_cannot_choose_the_agent_that_belay_believes(deploy, release, belay, cluster, kube, ns):
    Upstream(cluster, kube, ns)
    deploy(release, agent_ns=ns)
    assert "engine" not in belay.await_status(release, level="Observed")


def test_a_policy_rolls_back_once_fleet_has_given_up(deploy, upstream, release, kube, belay):
    deploy(release)
    set_policy(kube, release, autoRollback=True)
    upstream.patch(release.name, spec={"deploymentID": "s-2:1"})
    release.upgrade(broken=True, message="second", expect=1)
    belay.await_status(release, state="failed")
    upstream.patch(release.name, status={"appliedDeploymentID": "s-2:1", "release": ""})
    release.await_statuses({1: "superseded", 2: "failed", 3: "deployed"})
    assert release.message() == "first"


@pytest.mark.both_helms
def test_an_unattended_teardown_takes_the_place_of_the_uninstall(deploy, upstream, release, kube):
    deploy(release, hooks={"pre-delete": "Job"})
    set_policy(kube, release, teardown=TEARDOWN)
    audit = kube.audit()
    upstream.delete(release.name)
    release.uninstall(expect=1)
    eventually(lambda: not release.secrets())
    assert release.uids() == {}
    assert not release.hook("pre-delete")
    assert {event["responseStatus"]["code"] for event in audit.events("Helm") if event["verb"] != "delete"} == {423}
    assert audit.writes("Helm") == []


def test_an_unattended_teardown_of_data_waits_for_a_permit(deploy, upstream, release, kube, belay):
    deploy(release, pvc=True)
    set_policy(kube, release, teardown=TEARDOWN)
    upstream.delete(release.name)
    assert_held(release)
    assert "belay holds it" in belay.status(release)["problem"]
    belay.permit(release)
    eventually(lambda: not release.secrets())
    assert release.uids() == {}


def test_the_command_line_reads_fleet_with_no_agent(deploy, upstream, release, belay, agents):
    deploy(release)
    agents.clear()
    assert belay.status(release)["engine"]["intent"] == "wanted"
    assert "Fleet (wanted)" in belay.run("status", "-n", release.ns).stdout
    belay.on(release, "delete", "--yes", expect=3)


@pytest.mark.parametrize("change", ["name", "namespace"])
def test_a_changed_release_is_consent_only_without_data(deploy, upstream, new_release, helm, kube, belay, change):
    """Fleet cannot install the new release while the old one has the ClusterRole."""
    plain, holder = deploy(new_release()), new_release()
    deploy(holder, pvc=True, clusterRole=holder.name)
    successor = Release(helm, kube, *((holder.ns, "next") if change == "name" else (f"{holder.ns}-next", holder.name)))
    for release in (plain, holder):
        options = {"helm": {"releaseName": "next"}} if change == "name" else {"defaultNamespace": successor.ns}
        upstream.patch(release.name, spec={"deploymentID": "s-1:2", "options": options})
    plain.uninstall()
    holder.uninstall(expect=1)
    assert "invalid ownership" in successor.install("--create-namespace", clusterRole=holder.name, expect=1).output

    remedy = belay.await_hold(holder, "Fleet")["remedy"]
    assert remedy.endswith(f"--to {successor.ns}/{successor.name}")
    belay.follow(remedy)
    successor.install("--create-namespace", clusterRole=holder.name)
    assert kube.is_live(*holder.claim)


def test_a_permit_lasts_until_a_held_fleet_tries_again(deploy, upstream, release, kube, belay):
    deploy(release, pvc=True)
    upstream.delete(release.name)
    release.uninstall(expect=1)
    belay.await_hold(release, "Fleet")
    assert "Fleet can take 30m to try again" in belay.permit(release).output
    (permit,) = kube.list("DeletePermit", release.ns)
    assert permit["spec"]["expiresAt"] > stamp(30 * 60)
