"""The guard holds when a person answers late, reads are slow, or a refused uninstall is large.

These set the size of the large uninstalls. With -s, each round prints what it lost.

    BELAY_TEST_PRESSURE_OBJECTS    ConfigMaps in the one large release
    BELAY_TEST_PRESSURE_RELEASES   releases of 25 objects that are uninstalled at once
    BELAY_TEST_PRESSURE_ROUNDS     refused uninstalls of each install
"""

import os
import pty
import select
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_api import api, named  # noqa: F401
from test_guard import assert_uninstall_changes_nothing

from harness.belay import assert_refused
from harness.helm import Release
from harness.process import BELAY, eventually
from harness.proxy import proxy

OBJECTS = int(os.environ.get("BELAY_TEST_PRESSURE_OBJECTS", "1500"))
RELEASES = int(os.environ.get("BELAY_TEST_PRESSURE_RELEASES", "40"))
ROUNDS = int(os.environ.get("BELAY_TEST_PRESSURE_ROUNDS", "1"))
# Twice what the API server gives the webhook.
SLOW_READ_SECONDS = 6


def with_objects(count):
    """Values for a claim and count - 1 ConfigMaps."""
    return {"pvc": True, "deployment": False, "configMaps": list(range(count - 2))}


def await_guarded(agent, release):
    agent.await_protected(release)
    eventually(lambda: "belay refused" in release.kube.refusal(*release.claim, dryRun="All"))


# A person who answers late.


class Question:
    """belay on a terminal."""

    def __init__(self, belay, *arguments):
        self._terminal, theirs = pty.openpty()
        self._process = subprocess.Popen([BELAY, *arguments], env=belay.env, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self.shown = ""

    def _read(self):
        """False once belay has closed its side."""
        assert select.select([self._terminal], [], [], 60)[0], f"belay went silent after:\n{self.shown}"
        try:
            self.shown += os.read(self._terminal, 65536).decode(errors="replace")
        except OSError:
            return False
        return True

    def await_asked(self):
        while "[y/N]" not in self.shown:
            assert self._read(), f"belay asked nothing:\n{self.shown}"
        return self

    def say_yes(self):
        """Returns the exit status."""
        os.write(self._terminal, b"y\n")
        while self._read():
            pass
        return self._process.wait()

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._terminal)


@pytest.fixture
def ask(belay):
    """ask(release, command) returns once the command has shown its plan and waits for an answer."""
    questions = []

    def start(release, command):
        questions.append(Question(belay, command, release.name, "-n", release.ns))
        return questions[-1].await_asked()

    yield start
    for question in questions:
        question.close()


def reinstall(belay, release):
    belay.permit(release)
    release.uninstall()
    eventually(lambda: not release.kube.get(*release.claim))
    release.install(pvc=True)


def upgrade(_, release):
    release.upgrade(message="second")


def replace_claim(_, release):
    kube = release.kube
    old = kube.get(*release.claim)
    kube.patch(*release.claim, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
    kube.delete(*release.claim)
    eventually(lambda: not kube.get(*release.claim))
    marks = {field: old["metadata"][field] for field in ("labels", "annotations")}
    kube.create(*release.claim, {"metadata": marks, "spec": old["spec"]})


@pytest.mark.parametrize(
    "command, meanwhile",
    [("delete", reinstall), ("delete", upgrade), ("delete", replace_claim), ("permit", reinstall), ("let-go", reinstall)],
)
def test_a_late_yes_covers_only_what_was_shown(agent, belay, protected, kube, ask, command, meanwhile):
    question = ask(protected, command)
    meanwhile(belay, protected)
    await_guarded(agent, protected)
    before = protected.snapshot()

    status = question.say_yes()

    assert protected.snapshot() == before
    assert_refused(kube.refusal(*protected.claim, dryRun="All"), protected)
    assert status == 3 and "has changed since the plan was made" in question.shown, question.shown


def test_a_plans_digest_lasts_as_long_as_its_install(agent, api, belay, protected):  # noqa: F811
    def options():
        return {"planDigest": api.call("Plan", **named(protected), teardown={})[0]["plan"]["digest"]}

    stale = options()
    reinstall(belay, protected)
    await_guarded(agent, protected)
    before, current = protected.snapshot(), options()

    assert "REASON_PLAN_CHANGED" in api.failure("Delete", **named(protected), options=stale)
    assert protected.snapshot() == before

    # A refusal changes nothing, so it does not outdate a plan.
    protected.uninstall(expect=1)
    assert api.call("Delete", **named(protected), options=current)[-1]["operation"]["state"] == "STATE_SUCCEEDED"
    assert protected.snapshot() == {}


# Saying why.


@pytest.mark.both_helms
@pytest.mark.parametrize(
    "hooks, flags", [({}, []), ({"pre-delete": "Job"}, ["--no-hooks"])], ids=["no hook", "--no-hooks"]
)
def test_helm_prints_why_an_uninstall_was_refused(agent, release, hooks, flags):
    release.install(**with_objects(12), hooks=hooks)
    agent.await_protected(release)

    output = assert_uninstall_changes_nothing(release, *flags).output

    assert_refused(output, release)
    assert "it is Protected" in output
    # Helm may print it both as a warning and as its error.
    assert output.count("belay permit") <= 2, output


# Slow reads.


class SlowReads:
    """An agent whose reads of one release's records are answered late. Its watches are on time."""

    def __init__(self, agent, proxy):
        self.agent, self._proxy = agent, proxy
        self.begun = threading.Event()

    def delay(self, release):
        def before_answer(method, path):
            if method == "GET" and f"/namespaces/{release.ns}/secrets" in path and release.name in path:
                self.begun.set()
                time.sleep(SLOW_READ_SECONDS)

        self._proxy.before_answer = before_answer

    def begin(self, release):
        """Touches the release's record, and returns while the agent is reading it."""
        self.delay(release)
        release.kube.patch(*release.secret(1), {"metadata": {"annotations": {"touched": "true"}}})
        assert self.begun.wait(30), "the agent did not read the record"


@pytest.fixture
def slow(proxy, new_agent, tmp_path):
    return SlowReads(new_agent("--kubeconfig", proxy.write_kubeconfig(tmp_path / "kubeconfig")), proxy)


def test_slow_reads_let_no_upgrade_drop_data(slow, release):
    release.install(pvc=True)
    await_guarded(slow.agent, release)
    uids = release.uids()
    slow.begin(release)

    result = release.upgrade(pvc=False, expect=None)

    assert release.statuses() == {1: "deployed"}
    assert release.uids() == uids
    assert result.returncode == 1
    assert_refused(result.output, release)


def test_slow_reads_let_no_uninstall_change_anything(slow, release):
    release.install(pvc=True, configMaps=["extra"])
    await_guarded(slow.agent, release)
    slow.begin(release)

    assert_uninstall_changes_nothing(release)


def test_slow_reads_of_one_release_do_not_hinder_another(slow, new_release, belay, kube):
    stuck, other = new_release(), new_release()
    for release in (stuck, other):
        release.install(pvc=True)
        await_guarded(slow.agent, release)
    slow.begin(stuck)

    # An engine's retries keep requests for the slow release waiting in the agent.
    done = threading.Event()

    def retry():
        while not done.wait(0.25):
            assert_refused(kube.refusal(*stuck.claim), stuck)

    with ThreadPoolExecutor(8) as pool:
        retries = [pool.submit(retry) for _ in range(8)]
        try:
            assert_refused(other.upgrade(pvc=False, expect=1).output, other)
            assert_uninstall_changes_nothing(other)
            belay.permit(other)
            other.uninstall()
        finally:
            done.set()
    for each in retries:
        each.result()

    assert other.statuses() == {}
    eventually(lambda: not kube.get(*other.claim))


def test_a_release_that_cannot_be_read_yet_is_not_uninstalled(slow, release):
    slow.delay(release)
    release.install(pvc=True, configMaps=["extra"])
    assert slow.begun.wait(30), "the agent did not read the record"

    assert_uninstall_changes_nothing(release)


# A refused uninstall whose deletes the webhook cannot keep up with.


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["stalls", "dies"])
def test_a_refused_uninstall_changes_nothing_if_the_webhook_answers_none_of_its_deletes(
    proxy, new_agent, release, tmp_path, fault
):
    agent = new_agent()
    release.install(**with_objects(25))
    await_guarded(agent, release)
    struck = threading.Event()

    def after_the_status_write(method, path):
        if method == "PUT" and release.secret(1)[2] in path:
            agent.process.send_signal(fault)
            struck.set()

    proxy.before_answer = after_the_status_write

    assert_uninstall_changes_nothing(release, "--kubeconfig", proxy.write_kubeconfig(tmp_path / "kubeconfig"))
    assert struck.is_set()


@pytest.fixture
def crowd(agents, helm, kube, ns):
    """crowd(count, objects) installs releases, ten to a namespace, and then starts an agent that guards them."""
    releases = []

    def install(count, objects):
        for index in range(count):
            if index % 10 == 0:
                home = kube.create("Namespace", None, f"{ns}-{index // 10}")["metadata"]["name"]
            releases.append(Release(helm, kube, home, f"app{index}"))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda release: release.install(**with_objects(objects)), releases))
        agent = agents.make().start()
        for release in releases:
            await_guarded(agent, release)
        return releases

    agents.clear()
    yield install
    # Later tests' agents need not read all this.
    agents.clear()
    for release in releases:
        release.delete_records()


@pytest.mark.parametrize(
    "count, objects", [(1, OBJECTS + 1), (RELEASES, 25)], ids=["one large release", "many releases at once"]
)
def test_a_refused_uninstall_loses_nothing_however_large(crowd, helm, kube, count, objects):
    releases = crowd(count, objects)

    def standing():
        return {
            (item["metadata"]["uid"], item["metadata"]["resourceVersion"] if kind == "Secret" else "")
            for ns in {release.ns for release in releases}
            for kind in ("ConfigMap", "PersistentVolumeClaim", "Secret")
            for item in kube.list(kind, ns)
            if "deletionTimestamp" not in item["metadata"]
        }

    losses, statuses, before = [], set(), standing()
    assert len(before) > count * objects
    for number in range(1, ROUNDS + 1):
        began = time.monotonic()
        uninstalls = [helm.spawn("uninstall", release.name, "-n", release.ns) for release in releases]
        statuses |= {uninstall.finish(timeout=600) for uninstall in uninstalls}
        after = standing()
        losses.append(len(before - after))
        print(f"round {number}: lost {losses[-1]} of {count} x {objects} in {time.monotonic() - began:.0f} s", flush=True)
        before = after

    assert losses == [0] * ROUNDS
    assert statuses == {1}
