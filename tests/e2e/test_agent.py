"""The agent as a process: telemetry, certificates, its journal, and bad input."""

import base64
import gzip
import http.client
import json
import resource
import secrets
import ssl
from urllib.parse import urlsplit

import pytest
from harness.belay import WEBHOOK, assert_refused
from harness.helm import encode_record, wrap
from harness.process import eventually

REFUSED = 'belay_guard_verdicts_total{verdict="refused"}'


def connect_to_webhook(kube):
    """(connection, path), with the address and the trust that the API server is given."""
    config = kube.get(*WEBHOOK)["webhooks"][0]["clientConfig"]
    url = urlsplit(config["url"])
    tls = ssl.create_default_context(cadata=base64.b64decode(config["caBundle"]).decode())
    return http.client.HTTPSConnection(url.netloc, context=tls, timeout=20), url.path or "/"


def assert_webhook_guards(release):
    """Only the webhook keeps the objects that are not data."""
    before = release.snapshot()
    release.uninstall("--no-hooks", expect=1)
    assert release.snapshot() == before


def revisions(belay, release):
    return {each["revision"]: each["status"] for each in belay.history(release)["revisions"]}


def with_manifest(release, manifest):
    """A record that is well formed apart from what `manifest` holds."""
    record = {"name": release.name, "namespace": release.ns, "version": 1, "info": {"status": "deployed"}}
    return encode_record({**record, "manifest": manifest, "chart": {"metadata": {"name": "app", "version": "1"}}})


def alias_bomb():
    lines = ["apiVersion: v1", "kind: ConfigMap", "metadata: {name: bomb}", "l0: &l0 [x]"]
    return "\n".join(lines + [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 13)])


BAD_RECORDS = {
    "empty": lambda release: "",
    "not base64": lambda release: base64.b64encode(b"%%%").decode(),
    "not JSON": lambda release: wrap(gzip.compress(b"{not json")),
    "cut short": lambda release: wrap(gzip.compress(secrets.token_bytes(4096))[:100]),
    "another release's": lambda release: encode_record({"name": "other", "namespace": "default", "version": 1}),
    "gzip bomb": lambda release: wrap(gzip.compress(b" " * (128 << 20), compresslevel=1)),
    "deep JSON": lambda release: wrap(gzip.compress(b'{"config":' + b"[" * 1_000_000)),
    "alias bomb": lambda release: with_manifest(release, alias_bomb()),
    "deep YAML": lambda release: with_manifest(release, "a: " + "[" * 100_000 + "]" * 100_000),
}


def test_metrics_and_probes_report_the_guard(agent, protected):
    before = agent.metrics()

    protected.uninstall(expect=1)

    after = agent.metrics()
    assert after[REFUSED] > before[REFUSED]
    assert after['belay_guard_in_force{layer="floor"}'] == after['belay_guard_in_force{layer="webhook"}'] == 1
    assert after["belay_ready"] == after["belay_journal_healthy"] == 1
    assert all(series.startswith("belay_") for series in after)
    eventually(lambda: agent.metrics()['belay_releases{level="Protected",state="healthy"}'] >= 1)
    assert agent.get("/healthz")[0] == 200
    assert agent.get("/elsewhere")[0] == 404


def test_status_lists_a_namespace(protected, belay):
    listed = json.loads(belay.run("status", "-n", protected.ns, "-o", "json").stdout)["releases"]

    assert [(each["name"], each["revision"], each["status"]) for each in listed] == [(protected.name, 1, "deployed")]
    assert protected.name in belay.run("status", "-A").stdout


def test_values_stay_out_of_sight_and_the_journal_is_encrypted(agent, release, belay):
    password, reason = secrets.token_hex(12), secrets.token_hex(12)
    release.install(pvc=True, message=password)
    agent.await_protected(release)

    refusal = release.uninstall(expect=1).output
    belay.permit(release, "--reason", reason)
    eventually(lambda: reason in json.dumps(belay.history(release)))

    shown = [agent.log, agent.get("/metrics"), refusal, belay.status(release), belay.history(release)]
    assert password not in json.dumps([shown, release.kube.list("Event", release.ns)])
    stored = b"".join(file.read_bytes() for file in agent.state_dir.rglob("*") if file.is_file())
    assert stored and password.encode() not in stored and reason.encode() not in stored


def test_a_bad_record_is_reported_for_its_release_alone(agent, protected, new_release, belay):
    for flaw, data in BAD_RECORDS.items():
        bad = new_release()
        bad.write_record(1, data(bad))

        assert "cannot be read" in belay.await_status(bad, state="corrupt")["problem"], flaw
        bad.delete_records()

    assert agent.get("/readyz")[0] == 200
    assert belay.status(protected)["state"] == "healthy"
    assert_webhook_guards(protected)


def test_a_corrupted_record_does_not_replace_the_journals_copy(protected, belay, kube):
    uids, manifest = protected.uids(), protected.records()[1]["manifest"]

    kube.patch(*protected.secret(1), {"data": {"release": wrap(b"garbage")}})
    belay.await_status(protected, state="corrupt", level="Protected")
    assert_refused(kube.refusal(*protected.claim), protected)
    belay.recover(protected)

    assert protected.records()[1]["manifest"] == manifest
    protected.assert_upgrades_in_place(uids)


def test_a_forged_record_gains_no_say_over_another_releases_data(protected, new_release, belay, kube):
    forged = new_release()
    forged.write_record(1, with_manifest(forged, protected.records()[1]["manifest"]))
    belay.await_status(forged, revision=1)

    belay.permit(forged)

    assert_refused(kube.refusal(*protected.claim), protected)


def test_a_malformed_admission_review_is_turned_away(agent, protected, kube):
    review = '{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": %s}'
    for body in ["", "\xff\x00", "[]", "{}", "[" * 1_000_000, review % "null", review % '{"uid": 7}']:
        connection, path = connect_to_webhook(kube)
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        assert connection.getresponse().status == 400, body[:100]
        connection.close()

    connection, _ = connect_to_webhook(kube)
    connection.request("POST", "/admit", "{}")
    assert connection.getresponse().status == 404, "the webhook listens to a stranger"
    connection.close()

    connection, path = connect_to_webhook(kube)
    connection.request("POST", path, headers={"Content-Length": str(1 << 30)})
    assert connection.getresponse().status == 413
    connection.close()

    assert_webhook_guards(protected)


def test_certificates_are_renewed_before_they_expire(new_agent, release, kube):
    def served():
        connection, _ = connect_to_webhook(kube)
        connection.connect()
        serial = connection.sock.getpeercert()["serialNumber"]
        connection.close()
        return serial

    agent = new_agent("--certificate-lifetime", "6s")
    serials = {served()}
    release.install(pvc=True)
    agent.await_protected(release)

    eventually(lambda: serials.add(served()) or len(serials) >= 3)

    assert_webhook_guards(release)


def test_the_journal_survives_a_kill_and_catches_up(new_agent, release, belay):
    agent = new_agent()
    release.install(pvc=True, hooks={"pre-delete": "Job"})
    agent.await_protected(release)
    release.uninstall(expect=1)
    refusals = eventually(lambda: belay.events(release, "refusal"))

    agent.kill()
    belay.run("journal", "verify", "--state-dir", agent.state_dir)
    for _ in range(2):
        release.upgrade("--history-max=2")
    agent.start()

    assert list(release.statuses()) == [2, 3]
    assert list(revisions(belay, release)) == [1, 2, 3]
    assert belay.events(release, "refusal") == refusals
    assert_webhook_guards(release)


def test_retention_is_bounded_and_keeps_the_last_good_revision(new_agent, release, belay, kube):
    agent = new_agent("--keep-revisions", "1")
    release.install(pvc=True)
    agent.await_protected(release)
    for _ in range(4):
        release.upgrade(broken=True, expect=1)

    for revision in (1, 2, 3, 4):
        kube.delete(*release.secret(revision))

    eventually(lambda: revisions(belay, release) == {1: "deployed", 4: "failed", 5: "failed"})


def test_an_export_restores_history_through_a_new_journal(new_agent, agents, release, belay, tmp_path):
    agent = new_agent()
    release.install(pvc=True)
    release.upgrade()
    agent.await_protected(release)
    uids, export, cut = release.uids(), tmp_path / "export", tmp_path / "cut"

    belay.run("journal", "verify")
    belay.run("journal", "export", "--output", export)
    assert export.stat().st_mode & 0o077 == 0
    agents.clear()
    release.delete_records()

    new_agent()
    cut.write_bytes(export.read_bytes()[:-100])
    belay.run("journal", "import", cut, "--yes", expect=1)
    belay.on(release, "status", expect=1)
    belay.run("journal", "import", export, "--yes")
    belay.await_status(release, state="history-lost")
    belay.recover(release)

    assert release.statuses() == {1: "superseded", 2: "deployed"}
    release.assert_upgrades_in_place(uids)


def test_a_damaged_journal_stops_the_agent_and_the_floor_holds(new_agent, release, belay, kube):
    agent = new_agent()
    release.install(pvc=True)
    agent.await_protected(release)
    agent.stop()
    database = max(agent.state_dir.iterdir(), key=lambda file: file.stat().st_size)
    damage = secrets.token_bytes(database.stat().st_size)
    database.write_bytes(damage)

    belay.run("journal", "verify", "--state-dir", agent.state_dir, expect=1)
    agent.launch()

    assert agent.process.finish() == 1
    assert "journal" in agent.process.output
    assert database.read_bytes() == damage
    assert_refused(kube.refusal(*release.claim), release)


def test_a_journal_that_cannot_be_written_is_loud_and_consents_to_nothing(new_agent, release, belay):
    agent = new_agent()
    release.install(pvc=True)
    agent.await_protected(release)
    limits = resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE)

    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    release.upgrade()

    eventually(lambda: agent.metrics()["belay_journal_healthy"] == 0)
    eventually(lambda: agent.get("/readyz")[0] == 503)
    assert_webhook_guards(release)

    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, limits)
    agent.await_ready()
    eventually(lambda: revisions(belay, release) == {1: "superseded", 2: "deployed"})
    belay.run("journal", "verify")


def test_the_agent_follows_the_api_server_through_a_restart(new_agent, release, cluster):
    agent = new_agent()

    cluster.control("restart-apiserver")
    release.install(pvc=True)

    agent.await_protected(release)
    assert_webhook_guards(release)


@pytest.mark.parametrize("arguments", [["recover"], ["permit", "app", "--for", "soon"], ["agent", "--mode", "x"]])
def test_bad_usage_exits_with_2(belay, arguments):
    belay.run(*arguments, expect=2)
