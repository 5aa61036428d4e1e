"""Who did what: `belay events`, Kubernetes Events and the agent's log."""

import json
import re
import signal
from contextlib import closing
from types import SimpleNamespace

import pytest
import yaml

from harness.belay import SYSTEM, Belay, assert_refused
from harness.helm import Release
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import BELAY, Background, eventually
from harness.trash import await_gone, await_trash, break_glass, disk, restore, with_disk  # noqa: F401
from harness.users import grant, service_account, write_kubeconfig

REASONS = {
    "refusal": {"RemovalRefused"},
    "permit": {"Permit"},
    "removal": {"Removal"},
    "repair": {"Repair"},
    "restore": {"Restore"},
    "trash": {"Trash", "TrashExpired"},
    "operation": {"Operation"},
}


@pytest.fixture(scope="module")
def agent(agents):
    agents.clear()
    return agents.make("--log-format", "json").start()


@pytest.fixture
def follow():
    """follow(belay, *flags) starts `belay events --watch -o json`."""
    started = []

    def follow(belay, *flags):
        started.append(Background([BELAY, "events", "--watch", "-o", "json", *flags], belay.env))
        return started[-1]

    yield follow
    for each in started:
        each.kill()


def documents(follower):
    return [json.loads(text) for text in re.findall(r"^\{$.*?^\}$", follower.output, re.MULTILINE | re.DOTALL)]


def listed(belay, *flags):
    return json.loads(belay.run("events", "-o", "json", *flags).stdout)["events"]


def posted(kube, release, ns=None):
    return [each for each in kube.list("Event", ns) if each["message"].startswith(f"{release.ns}/{release.name}: ")]


def await_reported(agent, belay, kube, release):
    """Each journaled event is exactly one log line and one count of an Event. Returns the journal's."""

    def reported():
        events = [each for each in listed(belay, release.name, "-n", release.ns) if each["kind"] in REASONS]
        lines = [json.loads(line) for line in agent.log.splitlines() if line.startswith("{")]
        lines = [line for line in lines if release.name in line["message"] and line.get("kind") != "level"]
        fields = ("namespace", "name", "kind", "who", "what", "why")
        said = [[line.get(field) for field in fields] for line in lines]
        assert said == [[each[field] for field in fields] for each in events for _ in range(each["count"])], lines
        found = posted(kube, release)
        assert sum(each["count"] for each in found) == len(lines), found
        for event in events:
            assert any(
                each["reason"] in REASONS[event["kind"]] and all(event[field] in each["message"] for field in fields[3:])
                for each in found
            ), (event, found)
        return events

    return eventually(reported)


def test_a_release_from_refusal_to_restore(agent, with_disk, belay, kube, follow):
    release, _, volume = with_disk()
    agent.await_protected(release)
    follower = follow(belay, release.name, "-n", release.ns)
    eventually(lambda: documents(follower))
    for count in (1, 2):
        assert "belay refused" in kube.refusal("PersistentVolumeClaim", release.ns, "data")
        eventually(lambda: [each["count"] for each in documents(follower) if each["kind"] == "refusal"] == [1, 2][:count])
    release.uninstall(expect=1)
    belay.permit(release, "--reason", 'ticket "7", {for} $HOME')
    release.uninstall()
    await_trash(belay, release, volume)
    restore(belay, release)

    events = await_reported(agent, belay, kube, release)

    for kind in ("refusal", "permit", "removal", "restore"):
        first = next(each for each in events if each["kind"] == kind)
        assert first["who"] == "admin" and first["why"], first
    assert 'ticket "7", {for} $HOME' in [each["why"] for each in events]
    types = {each["reason"]: each["type"] for each in posted(kube, release, release.ns)}
    assert (types["RemovalRefused"], types["Restore"]) == ("Warning", "Normal")
    assert_refused(next(each["message"] for each in posted(kube, release) if "to uninstall" in each["message"]), release)
    for command in ("history", "events"):
        (line,) = (each for each in belay.on(release, command).stdout.splitlines() if "to uninstall" in each)
        assert line.count("refused to") == 1 and "nobody has permitted its removal" in line

    # The follower has each event once, but for the refusal that was counted again.
    scope = (release.name, "-n", release.ns)
    first = next(each for each in documents(follower) if each["kind"] == "refusal")
    eventually(lambda: [each for each in documents(follower) if each != first] == listed(belay, *scope))

    everything = listed(belay, "-n", release.ns)
    assert [each for each in listed(belay, "-A", "--since", "1h") if each["namespace"] == release.ns] == everything
    assert listed(belay, *scope, "--limit", "2") == everything[-2:]
    assert listed(belay, *scope, "--kind", "refusal, Permit", "--kind", "restore") == [
        each for each in everything if each["kind"] in ("refusal", "permit", "restore")
    ]
    assert listed(belay, *scope, "--actor", "admin", "--limit", "1") == [each for each in everything if each["who"] == "admin"][-1:]
    eventually(lambda: listed(belay, *scope, "--since", "1s") == [])
    assert "No events found" in belay.run("events", *scope, "--actor", "nobody").stderr
    assert "use refusal, permit" in belay.run("events", "-A", "--kind", "refusals", expect=None).stderr
    assert "there is no release" in belay.run("events", "absent", "-n", release.ns, expect=1).stderr


def test_a_repair_and_an_expiry_are_reported(agent, with_disk, belay, kube):
    release, claim, volume = with_disk(trash={"keepFor": "1s"})
    eventually(lambda: volume.volume()["metadata"]["annotations"]["belay.dev/keep-for"] == "1s")
    agent.await_protected(release)
    release.set_status(1, "pending-install")
    belay.recover(release, "--writer-gone")
    break_glass(kube, claim)
    volume.await_erased()

    eventually(lambda: "TrashExpired" in [each["reason"] for each in posted(kube, release)])
    assert {"repair", "removal", "trash"} <= {each["kind"] for each in await_reported(agent, belay, kube, release)}


def test_events_outlast_their_namespace_and_stay_from_its_next_tenant(agent, with_disk, belay, cluster, helm, kube, ns, tmp_path, follow):
    release, _, volume = with_disk()
    agent.await_protected(release)
    user, token = service_account(kube, "default", f"tenant-{ns}")
    tenant = Belay(SimpleNamespace(kubeconfig=write_kubeconfig(cluster, tmp_path / "config", {"token": token})), tmp_path / "home")
    assert listed(tenant, "-A") == []
    assert "may not list secrets" in tenant.run("events", "-n", ns, "--watch", expect=None).stderr
    grant(kube, ns, user, ["secrets"], ["list"])
    eventually(lambda: listed(tenant, "-A") == listed(belay, "-n", ns))

    belay.permit(release, "--reason", "the first tenant has left")
    kube.delete("Namespace", None, ns)
    await_gone(kube, ("Namespace", None, ns))
    await_trash(belay, release, volume)
    eventually(lambda: {"Removal", "Trash"} <= {each["reason"] for each in posted(kube, release, SYSTEM)})

    kube.create("Namespace", None, ns)
    grant(kube, ns, user, ["secrets"], ["list"])
    follower = follow(tenant, "-A")
    belay.run("trash", "empty", release.name, "-n", ns, "--yes")
    eventually(lambda: any("the trash was emptied" in each["message"] for each in posted(kube, release, SYSTEM)))
    own = Release(helm, kube, ns, "own")
    own.install()

    assert {each["name"] for each in eventually(lambda: documents(follower))} == {"own"}
    assert {each["name"] for each in listed(tenant, "-n", ns)} == {"own"}
    assert "earlier namespace" in tenant.on(release, "events", expect=None).stderr
    assert posted(kube, release, ns) == []
    assert "the first tenant has left" in belay.on(release, "events").stdout


def test_a_follower_that_stalls_or_joins_midway_misses_nothing(agent, protected, belay, cluster, kube, follow):
    scope = (protected.name, "-n", protected.ns, "--kind", "refusal")
    # Long names fill gRPC's buffers, and the list's first page.
    users = [f"{number:03}-" + "x" * 30_000 for number in range(150)]
    kube.create(
        "rbac.authorization.k8s.io/v1/RoleBinding",
        protected.ns,
        "everyone",
        {
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "Group", "name": "system:authenticated"}],
        },
    )

    token = yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]

    def refuse(user):
        path = f"/api/v1/namespaces/{protected.ns}/persistentvolumeclaims/{protected.claim[2]}"
        with closing(kube.connect()) as connection:
            connection.request("DELETE", path, headers={"Authorization": f"Bearer {token}", "Impersonate-User": user})
            return b"belay refused" in connection.getresponse().read()

    stalled = follow(belay, *scope)
    eventually(lambda: refuse(users[0]))
    eventually(lambda: documents(stalled))
    stalled.send_signal(signal.SIGSTOP)
    late = []
    for number, user in enumerate(users[1:]):
        assert refuse(user)
        if number in (60, 130):
            late.append(follow(belay, *scope))
    eventually(lambda: [each["who"] for each in listed(belay, *scope)] == users)
    stalled.send_signal(signal.SIGCONT)

    for follower in (stalled, *late):
        eventually(lambda: [each["who"] for each in documents(follower)] == users)


def test_dry_runs_feed_no_alert_and_leave_no_event(agent, protected, belay, kube):
    def counts():
        return {series: value for series, value in agent.metrics().items() if re.search(r'"(refused|audited)"|abandoned', series)}

    dry_runs = 'belay_guard_verdicts_total{verdict="dry-run"}'
    before, dry_before = counts(), agent.metrics()[dry_runs]

    assert "belay refused" in kube.refusal(*protected.claim, dryRun="All")
    assert "belay refused" in kube.refusal("Namespace", None, protected.ns, dryRun="All")
    protected.upgrade("--dry-run=server", pvc=False)
    protected.uninstall("--dry-run")
    belay.on(protected, "apply", protected.chart, "--set", "pvc=false", "--dry-run", expect=3)
    belay.on(protected, "delete", "--dry-run")
    belay.run("doctor", "-n", protected.ns, expect=None)
    agent.process.send_signal(signal.SIGSTOP)
    try:
        assert kube.refusal(*protected.claim, dryRun="All")
    finally:
        agent.process.send_signal(signal.SIGCONT)
    eventually(lambda: agent.metrics()[dry_runs] >= dry_before + 3)
    agent.await_protected(protected)

    assert counts() == before
    assert listed(belay, protected.name, "-n", protected.ns, "--kind", "refusal") == [] == posted(kube, protected)


def test_with_no_agent_the_local_journal_is_listed_and_followed(no_agent, release, belay, follow):
    release.install()
    follower = follow(belay, release.name, "-n", release.ns)
    eventually(lambda: documents(follower))
    release.set_status(1, "pending-install")

    belay.recover(release, "--writer-gone")

    assert listed(belay, "-A", "--kind", "repair")
    eventually(lambda: documents(follower) == listed(belay, "-n", release.ns))
