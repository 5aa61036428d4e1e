"""The command line as people and scripts use it, with an agent and without one."""

import json
import os
import pty
import re
import select
import shutil
import signal
import stat
import subprocess

import pytest
import yaml

from harness.process import BELAY, Background, eventually, run


def on_terminal(belay, *arguments, typed="", **variables):
    """(exit status, what the terminal was sent)."""
    ours, theirs = pty.openpty()
    command = [BELAY, *map(str, arguments)]
    process = subprocess.Popen(command, env={**belay.env, **variables}, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with open(ours, "r+b", buffering=0) as terminal:
        terminal.write(typed.encode())
        try:
            while select.select([terminal], [], [], 60)[0]:
                shown += terminal.read(65536)
            process.kill()
        except OSError:  # The process has closed its side.
            pass
    return process.wait(), shown.decode()


@pytest.fixture
def spawn(belay):
    started = []

    def start(*arguments):
        started.append(Background([BELAY, *arguments], belay.env))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def start_waiting_apply(spawn, release):
    """With no nodes the Deployment is never ready, so the operation goes on until it is stopped."""
    process = spawn("apply", release.name, release.chart, "-n", release.ns, "--wait", "--yes")

    def applied():
        assert process.running, process.output
        return release.kube.get(*release.deployment)

    eventually(applied)
    return process


def operations(belay, release):
    listing = belay.run("operations", "list", release.name, "-n", release.ns, "-o", "json")
    return json.loads(listing.stdout)["operations"]


def test_it_runs_as_a_kubectl_plugin(belay):
    env = {**belay.env, "PATH": f"{BELAY.parent}:{belay.env['PATH']}"}

    assert "Usage: kubectl belay permit" in run(["kubectl", "belay", "permit", "--help"], env).stdout
    assert run(["kubectl", "belay", "version"], env).stdout == belay.run("--version").stdout
    assert re.fullmatch(r"belay [\d.]+ \(commit \w+\)\n", belay.run("version").stdout)


def test_status_is_a_table_or_a_document(agent, belay, protected):
    header, row = belay.run("-n", protected.ns, "status").stdout.splitlines()

    assert header.split() == ["NAME", "REVISION", "CHART", "STATUS", "LEVEL", "STATE", "ENGINE"]
    assert row.split() == [protected.name, "1", "app-1.0.0", "deployed", "Protected", "healthy", "-"]
    assert header.index("LEVEL") == row.index("Protected")
    assert re.search(rf"^{protected.ns} +{protected.name} ", belay.run("status", "-A").stdout, re.MULTILINE)
    assert f"{protected.name}-data" in belay.on(protected, "status").stdout
    assert yaml.safe_load(belay.on(protected, "status", "-o", "yaml").stdout) == belay.status(protected)


def test_text_from_the_cluster_cannot_drive_the_terminal(agent, belay, release):
    release.install("--description", "a\x1b[2Jb")
    belay.await_status(release, state="healthy")

    assert r"a\x1b[2Jb" in eventually(lambda: belay.on(release, "history").stdout)
    history = yaml.safe_load(belay.on(release, "history", "-o", "yaml").stdout)
    assert history["revisions"][0]["description"] == "a\x1b[2Jb"


def test_watch_prints_each_change(agent, spawn, protected):
    watch = spawn("status", "-n", protected.ns, "--watch")
    eventually(lambda: protected.name in watch.output)

    protected.upgrade(message="second")

    eventually(lambda: re.search(rf"{protected.name} +2 +app-1.0.0 +deployed", watch.output))


def test_diffs_are_coloured_only_on_a_terminal(agent, belay, protected):
    protected.upgrade(message="second")
    agent.await_protected(protected)
    diff = ("diff", protected.name, 1, "-n", protected.ns)

    assert re.search(r"\x1b\[32m\+.*second", on_terminal(belay, *diff)[1])
    for plain in (belay.run(*diff).stdout, on_terminal(belay, *diff, NO_COLOR="1")[1]):
        assert "second" in plain and "\x1b" not in plain


def test_a_change_needs_a_yes(agent, belay, protected):
    assert "--yes" in belay.on(protected, "permit", expect=3).stderr
    belay.on(protected, "permit", stdin="n\n", expect=3)
    assert json.loads(belay.on(protected, "permit", "--dry-run", "-o", "json").stdout)["steps"]
    assert belay.status(protected)["permits"] == []

    done = belay.on(protected, "permit", "--object", f"pvc/{protected.name}-data", "-o", "json", stdin="y\r\n")

    assert json.loads(done.stdout)["state"] == "STATE_SUCCEEDED"
    assert "Plan:" in done.stderr
    (permit,) = eventually(lambda: belay.status(protected)["permits"])
    assert permit["objects"][0]["kind"] == "PersistentVolumeClaim"


def test_a_repeated_key_makes_one_operation(agent, belay, protected):
    first, second = (belay.permit(protected, "--idempotency-key", "once", "-o", "json") for _ in range(2))

    assert json.loads(first.stdout)["id"] == json.loads(second.stdout)["id"]
    assert len(operations(belay, protected)) == 1


def test_apply_takes_values_from_standard_input_and_flags(agent, belay, release):
    values = '\ufeffmessage: "1.10" # as saved\r\n'

    belay.on(release, "apply", release.chart, "-f", "-", "--set", "configMaps={a,b},pvc=true", "--yes", stdin=values)

    assert release.message() == "1.10"
    assert release.records()[1]["config"] == {"message": "1.10", "configMaps": ["a", "b"], "pvc": True}


def test_a_rollback_across_app_versions_has_its_own_question(agent, belay, release, tmp_path):
    release.chart = shutil.copytree(release.chart, tmp_path / "chart")
    metadata = (release.chart / "Chart.yaml").read_text()
    for version, change in (("1", release.install), ("2", release.upgrade)):
        (release.chart / "Chart.yaml").write_text(f"{metadata}appVersion: '{version}'\n")
        change(message=version)
    belay.await_status(release, state="healthy", revision=2)
    rollback = ("rollback", release.name, 1, "-n", release.ns)

    assert "--allow-app-version-change" in belay.run(*rollback, "--yes", expect=3).stderr
    belay.run(*rollback, stdin="y\ny\n", expect=3)
    assert on_terminal(belay, *rollback, typed="n\n")[0] == 3
    assert release.message() == "2"

    status, shown = on_terminal(belay, *rollback, typed="y\ny\n")

    assert status == 0, shown
    assert "\r\x1b[K" in shown, "no live progress"
    assert release.message() == "1"


def test_an_interrupt_detaches_from_the_agent(agent, belay, spawn, release):
    process = start_waiting_apply(spawn, release)

    process.send_signal(signal.SIGINT)

    assert process.finish() == 1
    (operation,) = operations(belay, release)
    assert operation["state"] == "STATE_RUNNING"
    assert f"belay operations watch {operation['id']}" in process.output
    belay.run("operations", "cancel", operation["id"])
    ended = belay.run("operations", "watch", operation["id"], "-o", "json", expect=1)
    assert json.loads(ended.stdout)["state"] == "STATE_CANCELLED"
    assert "cancelled" in belay.run("operations", "get", operation["id"]).stdout


def test_impersonation_reaches_the_agent(agent, belay, protected):
    belay.on(protected, "status", "--as", "nobody", expect=3)
    belay.on(protected, "status", "--as", "nobody", "--as-group", "system:masters")


def test_bash_completes_commands_and_releases(agent, belay, protected):
    def complete(line):
        script = 'source <("$0" completion bash); COMP_LINE="$0 $1"; COMP_POINT=${#COMP_LINE}; _belay'
        return run(["bash", "-c", script + '; echo "${COMPREPLY[@]}"', BELAY, line], belay.env).stdout.split()

    assert complete("r") == ["recover", "restore", "rollback"]
    assert complete(f"history --namespace={protected.ns} ") == [protected.name]


def test_the_journal_moves_to_a_folder_with_no_cluster(agent, belay, protected, tmp_path):
    export = tmp_path / "export"
    offline = ("--state-dir", tmp_path / "copy", "--kubeconfig", tmp_path / "absent")
    belay.run("journal", "export", "--output", export)
    assert stat.S_IMODE(export.stat().st_mode) == 0o600
    assert on_terminal(belay, "journal", "export")[0] == 2

    belay.run("journal", "import", export, *offline, expect=3)
    assert not (tmp_path / "copy").exists()
    belay.run("journal", "import", export, "--yes", *offline)

    assert "sound" in belay.run("journal", "verify", *offline).stdout
    assert protected.name in belay.run("journal", "export", *offline).stdout


def test_a_silent_agent_is_worked_around_unless_it_was_named(agent, belay, protected, tmp_path):
    named = ("status", "--agent", f"127.0.0.1:{agent.grpc_port}")
    export = tmp_path / "export"
    export.write_text("an earlier export")
    assert belay.on(protected, *named).stderr == ""

    agent.process.send_signal(signal.SIGSTOP)
    try:
        fallen_back = belay.on(protected, "status")
        belay.on(protected, *named, expect=1)
        belay.run("journal", "export", "--output", export, expect=1)
    finally:
        agent.process.send_signal(signal.SIGCONT)

    assert "does not answer" in fallen_back.stderr
    assert "deployed" in fallen_back.stdout
    assert [each.read_text() for each in tmp_path.glob("export*")] == ["an earlier export"]


def test_a_client_attaches_again_after_the_agent_restarts(new_agent, spawn, release):
    agent = new_agent()
    process = start_waiting_apply(spawn, release)

    agent.restart()

    assert process.finish() == 1
    assert "reconnecting" in process.output
    assert "lost track" not in process.output


def test_status_names_the_command_that_mends_a_release(no_agent, belay, release):
    release.install(pvc=True)
    release.set_status(1, "pending-install")

    status = belay.run("status", "-n", release.ns)

    assert status.stderr == ""
    belay.run(*re.search(r"Run: belay (recover .*)", status.stdout)[1].split(), "--yes")
    assert release.statuses() == {1: "failed"}
    assert "nothing to do" in belay.recover(release).stdout


def test_an_interrupt_cancels_when_there_is_no_agent(no_agent, belay, spawn, release):
    process = start_waiting_apply(spawn, release)

    process.send_signal(signal.SIGINT)

    assert process.finish() == 1
    assert [each["state"] for each in operations(belay, release)] == ["STATE_CANCELLED"]
    assert release.statuses() == {1: "failed"}


def test_delete_reports_what_is_gone(no_agent, belay, release):
    release.install()

    report = belay.on(release, "delete", "--yes").stdout.split("Gone:")[1]

    assert f"Deployment {release.ns}/{release.name}" in report
    assert release.secrets() == {}
