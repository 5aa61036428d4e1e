"""The journal survives its disk: backups in a real S3 server, a journal that is lost, and a read-only volume."""

import base64
import hashlib
import json
import os
import re
import secrets
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from harness.belay import SYSTEM, Agents, Belay
from harness.installed import CHART
from harness.kube import Cluster, Kube
from harness.ledger import CLAIM, claim
from harness.ledger_fixtures import *
from harness.process import BELAY, environment, eventually, run
from harness.s3 import REGION, S3
from harness.trash import *
from harness.users import grant, service_account, write_kubeconfig

AGE = "belay_journal_backup_age_seconds"
LAST = "belay_journal_backup_last_success_timestamp_seconds"
AWAITS = "belay_journal_awaits_restore"
HEADER_BYTES, FRAME_BYTES = 75, 65536 + 28


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        server.await_ready()
        yield server
    finally:
        server.remove()


class Place:
    """A prefix of the bucket, with a key and credentials that are saved as a Windows editor would."""

    def __init__(self, s3, folder):
        self.s3, self.prefix = s3, f"fleet/{secrets.token_hex(4)}"
        self.key_file, self.credentials = folder / "journal.key", folder / "credentials"
        self.key_file.write_text(secrets.token_hex(32) + "\n")
        self.credentials.mkdir()
        self.set_credential("AWS_ACCESS_KEY_ID", s3.key_id)
        self.set_credential("AWS_SECRET_ACCESS_KEY", s3.secret)

    def set_credential(self, name, value):
        (self.credentials / name).write_bytes(f"\ufeff{value} \r\n".encode())

    def flags(self, **more):
        settings = {"url": f"s3://{self.s3.bucket}/{self.prefix}", "endpoint": self.s3.endpoint, "region": REGION}
        settings |= {"credentials_dir": self.credentials, **more}
        return [f"--journal-key-file={self.key_file}", *(f"--backup-{k.replace('_', '-')}={v}" for k, v in settings.items())]

    def names(self):
        return self.s3.keys(self.prefix)

    def get(self, name):
        return self.s3.get(f"{self.prefix}/{name}")

    def put(self, name, body):
        self.s3.put(f"{self.prefix}/{name}", body)


@pytest.fixture
def place(s3, tmp_path):
    return Place(s3, tmp_path)


def journal(belay, *words):
    return json.loads(belay.run("journal", *words, "-o", "json").stdout)


def back_up(belay):
    return journal(belay, "backup", "--yes")["backup"]["name"]


def findings(belay, check):
    found = json.loads(belay.run("doctor", "-o", "json", expect=None).stdout)["findings"]
    return "\n".join(f"{each['severity']} {each['message']}" for each in found if each["check"] == check)


def events(kube, reason):
    return "\n".join(each["message"] for each in kube.list("Event", SYSTEM) if each["reason"] == reason)


def lose_disk(agent):
    agent.stop()
    shutil.rmtree(agent.state_dir)
    agent.start()


def test_a_destroyed_volume_is_restored_and_brings_back_a_pruned_revision_and_a_trashed_volume(
    new_agent, place, release, installed, belay, kube, disk, ns
):
    agent = new_agent(*place.flags(keep=2, label="prod-eu"))
    release.install(message="first", deployment=False)
    for revision, message in enumerate(("second", "third"), 1):
        belay.await_status(release, revision=revision, state="healthy")
        release.upgrade("--history-max=2", message=message)
    assert 1 not in release.secrets()
    database = installed(claim("data"), secret("login", "old"))
    database.set_policy(trash={"keepFor": "1h"})
    volume = disk((CLAIM, ns, "data")).await_label("marked")
    await_copied(belay, database)
    belay.permit(database)
    database.uninstall()
    await_trash(belay, database, volume)
    guarded = installed(claim("guarded"))
    agent.await_protected(guarded)
    belay.permit(guarded)
    guarded.uninstall()
    good = back_up(belay)
    kept = place.names()
    assert good.endswith(".whole.prod-eu.belay") and len(kept) == 2
    assert not re.search(rb"%s|revisions" % ns.encode(), place.get(good))

    lose_disk(agent)

    for told in (lambda: agent.log, lambda: events(kube, "JournalMissing"), lambda: findings(belay, "journal")):
        eventually(lambda: re.search(f"journal was lost.*no journal.db.*{good}.*Run: belay journal restore", told()))
    assert "SEVERITY_PROBLEM" in findings(belay, "journal") and agent.metrics()[AWAITS] == 1
    belay.on(release, "rollback", "1", "--yes", expect=None)
    assert release.message() == "third"
    # The empty journal outruns the retention and is lost in its turn. It is still not the latest.
    empty_ones = [back_up(belay) for _ in range(3)]
    assert place.names() == kept + empty_ones[1:] and ".partial." in empty_ones[0]
    lose_disk(agent)
    eventually(lambda: agent.metrics()[LAST])
    agent.restart()
    eventually(lambda: good in findings(belay, "journal"))
    assert re.search(f"{good} .* restore's default", belay.run("journal", "backups").stdout)
    plan = belay.run("journal", "restore", "--dry-run").stdout
    assert f"lacks from {good}" in plan and f"belay journal restore {empty_ones[-1]}" in plan
    belay.run("journal", "restore", stdin="no\n", expect=3)
    for command in (["status"], ["history", release.name], ["rollback", release.name, "1", "--dry-run"], ["restore", database.name, "--dry-run"]):
        assert "run: belay journal restore" in belay.run(*command, "-n", ns, expect=None).output, command
    assert 1 not in [each["revision"] for each in belay.history(release)["revisions"]]

    belay.run("journal", "restore", "--yes")
    belay.run("journal", "restore", empty_ones[-1], "--yes")

    assert agent.metrics()[AWAITS] == 0 and "lost" not in findings(belay, "journal")
    eventually(lambda: good in events(kube, "JournalRestored"))
    assert [row["expiry"] for row in await_trash(belay, database, volume)] == ["inherited"]
    assert not json.loads(belay.run("operations", "-A", "-o", "json").stdout).get("operations")
    assert '"removal":{' not in belay.run("journal", "export").stdout
    belay.on(release, "rollback", "1", "--yes")
    assert release.message() == "first"
    restore(belay, database)
    volume.assert_serves((CLAIM, ns, "data"))
    assert password(kube, ns, "login") == "old"
    belay.run("journal", "verify")
    eventually(lambda: any(each["thisJournal"] and not each["partial"] for each in journal(belay, "backups")["backups"]))
    assert set(kept) <= set(place.names())


def test_the_schedule_prunes_only_its_own_and_the_age_outlasts_a_restart(new_agent, place, s3, belay, kube, ns, cluster, tmp_path):
    # More than one page of a listing, which all sorts before this cluster's.
    s3.put_many(f"{place.prefix}/0/20200101T000000Z.[1000-2004].whole.belay")
    agent = new_agent(*place.flags(interval="1s", keep=2, endpoint=s3.tls_endpoint, ca_file=s3.ca_file))
    uid = kube.get("Namespace", None, "kube-system")["metadata"]["uid"]
    s3.put(f"{place.prefix}/{uid}/notes.txt", b"not a backup")

    first = eventually(lambda: journal(belay, "backups")["backups"])[0]["name"]
    eventually(lambda: first.split("/")[1] not in s3.keys(f"{place.prefix}/{uid}"))

    listed = journal(belay, "backups", "--all-clusters")
    assert sum(not each["thisCluster"] for each in listed["backups"]) == 1005 and not listed["defaultName"]
    assert "notes.txt" in s3.keys(f"{place.prefix}/{uid}")
    assert "belay journal backups --all-clusters" in belay.run("journal", "restore", "--yes", expect=1).stderr

    user, token = service_account(kube, ns, "tenant")
    grant(kube, ns, user, ["*"], groups=["*"])
    tenant = "--kubeconfig", write_kubeconfig(cluster, tmp_path / "tenant", {"token": token})
    for command in (["backups"], ["backup", "--dry-run"], ["restore", first, "--yes"]):
        belay.run("journal", *command, *tenant, expect=3)

    place.set_credential("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    eventually(lambda: re.search("SEVERITY_PROBLEM.*403: SignatureDoesNotMatch", findings(belay, "backup")))
    before = agent.metrics()
    agent.flags = place.flags(interval="1h")
    agent.restart()
    assert agent.metrics()[LAST] == before[LAST] > 0 and agent.metrics()[AGE] >= before[AGE] > 0
    assert "wrong-secret" not in agent.log and s3.secret not in agent.log

    # New credentials need no restart, and a restart makes no backup before one is due.
    stored = s3.keys(f"{place.prefix}/{uid}")
    place.set_credential("AWS_SECRET_ACCESS_KEY", s3.secret)
    assert "delete" not in belay.run("journal", "backup", "--dry-run").stdout
    eventually(lambda: "SEVERITY_OK the last was made at" in findings(belay, "backup"))
    assert s3.keys(f"{place.prefix}/{uid}") == stored

    agent.flags = place.flags(endpoint=s3.tls_endpoint)
    agent.restart()
    assert "certificate" in belay.run("journal", "backups", expect=1).stderr


def large_export(path, mebibytes):
    """An export of releases that have one pruned revision of 1 MiB each."""
    lines = [{"header": {"format": "belay-journal", "version": 2}}]
    for number in range(mebibytes):
        body = os.urandom(1 << 20)
        digest = hashlib.sha256(body).hexdigest()
        revision = {"record": {"revision": 1}, "presence": "pruned", "body_id": digest}
        lines.append({"release": {"key": {"namespace": "elsewhere", "name": f"app-{number:03}"}, "revisions": [revision]}})
        lines.append({"body": {"id": digest, "base64": base64.b64encode(body).decode()}})
    text = "".join(json.dumps(line) + "\n" for line in lines)
    trailer = {"releases": mebibytes, "bodies": mebibytes, "events": 0, "sha256": hashlib.sha256(text.encode()).hexdigest()}
    path.write_text(text + json.dumps({"trailer": trailer}) + "\n")
    return path


@pytest.fixture
def former_agents(tmp_path_factory):
    """Of a second cluster, which the test's own replaces."""
    cluster = Cluster(tmp_path_factory.mktemp("former"))
    cluster.control("up")
    agents = Agents(cluster, Kube(cluster), lambda: tmp_path_factory.mktemp("agent"))
    yield agents
    for agent in agents.made:
        if agent.process:
            agent.kill()
    cluster.control("down")
    shutil.rmtree(cluster.folder / "etcd")


def peak_growth(agent, work):
    """work()'s result, and by how many MiB it raised the agent's memory at most."""
    Path(f"/proc/{agent.process.pid}/clear_refs").write_text("5")
    before = agent.mebibytes("VmRSS")
    return work(), agent.mebibytes("VmHWM") - before


def test_a_rebuilt_cluster_restores_a_large_backup_by_name_and_never_a_damaged_one(former_agents, new_agent, place, belay, tmp_path):
    former = former_agents.make(*place.flags(label="old"))
    folder = "--state-dir", former.state_dir, "--journal-key-file", place.key_file
    belay.run("journal", "import", large_export(tmp_path / "export", 24), *folder, "--yes")
    former.start()
    eventually(lambda: former.metrics()[LAST], timeout=120)
    name, growth = peak_growth(former, lambda: back_up(former.cli))
    former.stop()
    sealed = place.get(name)
    print(f"a backup of {len(sealed) >> 20} MiB took {growth:.0f} MiB")
    assert len(sealed) > 32 << 20 and growth < 24

    agent = new_agent(*place.flags(keep=1))
    back_up(belay)
    assert name in place.names() and name not in belay.run("journal", "backups").stdout
    assert re.search(f"{name} .* another cluster", belay.run("journal", "backups", "--all-clusters").stdout)
    assert "name it" in belay.run("journal", "restore", "--yes", expect=1).stderr
    assert "no backup of that name" in belay.run("journal", "restore", f"../{name}", "--yes", expect=1).stderr

    def refused(as_name, body):
        place.put(as_name, body)
        error = belay.run("journal", "restore", as_name, "--yes", expect=1).stderr
        assert "nothing was restored" in error and '"elsewhere"' not in belay.run("journal", "export").stdout
        return error

    two_frames = sealed[: HEADER_BYTES + 2 * FRAME_BYTES]
    assert "cut short" in refused(name, two_frames)
    assert "altered" in refused(name, sealed[:-1] + bytes([sealed[-1] ^ 1]))
    own_folder = journal(belay, "backups")["backups"][0]["cluster"]
    assert "renamed" in refused(f"{own_folder}/{name.split('/')[1]}", two_frames)
    place.s3.request("DELETE", f"/{place.s3.bucket}/{place.prefix}/{own_folder}/{name.split('/')[1]}")
    place.put(name, sealed)

    restored, growth = peak_growth(agent, lambda: journal(belay, "restore", name, "--yes"))

    print(f"its restore took {growth:.0f} MiB")
    assert restored["revisions"] == 24 and growth < 24
    assert "another cluster made this backup" in restored["plan"]["warnings"][0]
    assert journal(belay, "restore", name, "--yes")["revisions"] == 0
    belay.run("journal", "verify")


def test_an_agent_refuses_backups_that_could_not_be_restored(place, belay, tmp_path):
    state = tmp_path / "state"

    def refusal(*flags, expect=1):
        return belay.run("agent", "--state-dir", state, "--webhook-url=https://127.0.0.1:1", *flags, expect=expect).stderr

    key_flag, *backups = place.flags()
    assert re.search("not on the journal's disk.*openssl rand -hex 32.*journal.keySecret", refusal(*backups))
    assert "does not exist" in refusal(f"--journal-key-file={tmp_path}/absent", *backups)
    assert not state.exists()
    state.mkdir()
    shutil.copy(place.key_file, state / "own.key")
    (tmp_path / "link").symlink_to(state / "own.key")
    for key in (state / "own.key", tmp_path / "link"):
        assert f"Copy {state}/own.key into a Secret" in refusal(f"--journal-key-file={key}", *backups)

    for url in ("backups", "s3://", "s3://backups/a b", "s3://backups/../x", "s3://backups/a?b", "s3://backups//a"):
        assert "--backup-url must be" in refusal(*place.flags(url=url))
    for endpoint in ("127.0.0.1:1", "ftp://127.0.0.1", "http://127.0.0.1:1/bucket", "http://me:hunter2@127.0.0.1:1"):
        error = refusal(*place.flags(endpoint=endpoint))
        assert "--backup-endpoint must be" in error and "hunter2" not in error
    assert "--backup-label must be" in refusal(*place.flags(label="a/b"))
    assert "requires --backup-url" in refusal(key_flag, "--backup-keep=3", expect=2)


def export_read_only(folder, tmp_path):
    """In a mount namespace of its own, where the folder is mounted read-only."""
    script = 'mount --bind -o ro "$1" "$1" && ! touch "$1/probe" && exec "$2" journal export --state-dir "$1"'
    scratch = tmp_path / secrets.token_hex(4)
    scratch.mkdir()
    user = () if os.geteuid() == 0 else ("--map-root-user",)
    if run(["unshare", *user, "--mount", "true"], expect=None).returncode != 0:
        pytest.skip("this host allows no mount namespace")
    export = run(["unshare", *user, "--mount", "sh", "-c", script, "sh", folder, BELAY], environment(TMPDIR=scratch)).stdout
    assert '{"trailer":' in export and not list(scratch.iterdir())
    return export


def test_a_read_only_volume_exports_and_a_missing_database_is_told(new_agent, release, belay, kube, tmp_path):
    agent = new_agent()
    assert "journal.db" not in agent.log + findings(belay, "journal") and "backups are off" in findings(belay, "backup")
    assert "--backup-url" in belay.run("journal", "backup", "--yes", expect=1).stderr
    # SQLite moves nothing from its log into the database that is newer than an open read.
    with closing(sqlite3.connect(f"file:{agent.state_dir}/journal.db?mode=ro", uri=True)) as reader:
        reader.executescript("BEGIN; SELECT count(*) FROM sqlite_schema")
        release.install(deployment=False)
        eventually(lambda: release.name in belay.run("journal", "export").stdout)
        agent.kill()

    log = agent.state_dir / "journal.db-wal"
    assert release.name.encode() in log.read_bytes()
    assert release.name.encode() not in (agent.state_dir / "journal.db").read_bytes()
    assert release.name in export_read_only(agent.state_dir, tmp_path)
    (agent.state_dir / "journal.db-shm").unlink()
    assert release.name in export_read_only(agent.state_dir, tmp_path)
    agent.start()
    agent.stop()
    assert not log.exists()
    export = export_read_only(agent.state_dir, tmp_path)
    assert release.name in export

    (agent.state_dir / "journal.db").unlink()
    agent.start()

    assert "found the journal's key but no journal.db" in agent.log
    eventually(lambda: re.search("journal was lost.*belay journal import FILE", events(kube, "JournalMissing")))
    agent.restart()
    assert "SEVERITY_WARNING the journal was lost" in findings(belay, "journal")
    belay.run("journal", "import", "-", "--yes", stdin=export)
    assert "lost" not in findings(belay, "journal")


@pytest.mark.both_helms
def test_the_chart_passes_backups_on_and_insists_on_a_key(helm):
    def render(*settings, expect=0):
        flags = (f"--set={each}" for each in ("journal.ephemeral=true", *settings))
        return helm.run("template", "belay", CHART, "-n", SYSTEM, *flags, expect=expect)

    backup = "backup.url=s3://b/p,backup.endpoint=https://127.0.0.1:1,backup.credentialsSecret=s3"
    assert "set journal.keySecret" in render(backup, expect=1).stderr
    assert "backup.credentialsSecret" in render("backup.url=s3://b,journal.keySecret=key", expect=1).stderr
    # As after `helm upgrade --reuse-values` from a chart that had no backups.
    assert "--backup" not in render("backup=null").stdout + render().stdout

    objects = yaml.safe_load_all(render(backup, "journal.keySecret=key,backup.caSecret=ca,backup.label=eu").stdout)

    (pod,) = (each["spec"]["template"]["spec"] for each in objects if each and each["kind"] == "Deployment")
    flags = dict(each.removeprefix("--backup-").split("=") for each in pod["containers"][0]["args"] if "--backup-" in each)
    held = {each["name"]: each["secret"]["secretName"] for each in pod["volumes"] if "secret" in each}
    mounted = {each["mountPath"]: held.get(each["name"]) for each in pod["containers"][0]["volumeMounts"]}
    assert all(f"--backup-{flag} " in run([BELAY, "agent", "--help"]).stdout for flag in flags)
    assert mounted[flags.pop("credentials-dir")] == "s3" and mounted[flags.pop("ca-file").removesuffix("/ca.crt")] == "ca"
    assert flags == {"url": "s3://b/p", "endpoint": "https://127.0.0.1:1", "region": "us-east-1", "label": "eu", "interval": "1h", "keep": "72"}
