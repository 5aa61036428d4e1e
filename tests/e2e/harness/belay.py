"""belay's command line and its agent."""

import http.client
import json
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

from harness.process import BELAY, Background, environment, eventually, run

SYSTEM = "belay-system"
PROBE = ("ConfigMap", SYSTEM, "belay-probe")
BINDING = ("ValidatingAdmissionPolicyBinding", None, "belay")
WARNING_BINDING = ("ValidatingAdmissionPolicyBinding", None, "belay-warn")
HOLD = ("ValidatingAdmissionPolicyBinding", None, "belay-trash")
WEBHOOK = ("MutatingWebhookConfiguration", None, "belay")
FLOOR = ("Secret", SYSTEM, "belay-floor")


def assert_refused(text, release):
    assert "belay refused to" in text, text
    assert f"belay permit {release.name} -n {release.ns} --for 10m" in text, text


def policy_entries(kube, release):
    """What the admission policy's parameter says of a release, in the words of agent/core/policy_parameter.h."""
    secret = kube.get(*FLOOR)
    # So that a test can be seen to fail with a build from before that format.
    letters = {"release": "r", "holds": "n"}
    keys = (key.split("_")[0] for key in secret.get("data", {}) if key.endswith(f"_{release.ns}_{release.name}"))
    entries = [] if "format-2" in secret.get("data", {}) else [letters.get(key, key[0]) for key in keys]
    texts = (text for key, text in secret["metadata"].get("annotations", {}).items() if "/entries." in key)
    for line in "".join(texts).splitlines():
        place, *parts = line.split("|")
        heading = f"{release.name}:" if place == f"{release.ns}:" else f"{release.ns}/{release.name}:"
        entries += [entry for part in parts if part.split()[0] == heading for entry in part.split()[1:]]
    return entries


class Belay:
    def __init__(self, cluster, home):
        self.env = environment(KUBECONFIG=cluster.kubeconfig, HOME=home, XDG_STATE_HOME=home / "state")

    def run(self, *arguments, expect=0, stdin=""):
        return run([BELAY, *arguments], self.env, expect, stdin)

    def on(self, release, command, *flags, **options):
        return self.run(command, release.name, "-n", release.ns, *flags, **options)

    def status(self, release):
        return json.loads(self.on(release, "status", "-o", "json").stdout)

    def history(self, release):
        return json.loads(self.on(release, "history", "-o", "json").stdout)

    def events(self, release, kind):
        return [event for event in self.history(release).get("events", []) if event["kind"] == kind]

    def permit(self, release, *flags):
        return self.on(release, "permit", "--for", "10m", "--yes", *flags)

    def recover(self, release, *flags, expect=0):
        return self.on(release, "recover", "--yes", *flags, expect=expect)

    def follow(self, remedy):
        """Runs an advised command as it stands."""
        program, *arguments = shlex.split(remedy)
        return self.run(*arguments, "--yes") if program == "belay" else run([program, *arguments], self.env)

    def await_hold(self, release, engine, timeout=30):
        """Waits until the status says since when that engine has been held."""

        def held():
            status = self.status(release)
            assert f"{engine} has been held since 20" in status.get("problem", ""), status
            assert status["state"] != "healthy" and status["engine"]["holdTime"], status
            return status

        return eventually(held, timeout)

    def refusals(self, release):
        return sum(event["count"] for event in self.events(release, "refusal"))

    def await_status(self, release, **fields):
        def reached():
            status = self.status(release)
            assert fields.items() <= status.items(), f"the status is {status}, without {fields}"
            return status

        return eventually(reached)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class Agent:
    """One agent's ports and state folder, which last through restarts."""

    def __init__(self, cluster, kube, folder, flags=()):
        self.kube = kube
        self.cli = Belay(cluster, folder)
        self.state_dir = folder / "agent"
        self.flags = list(flags)
        self.webhook_port, self.grpc_port, self.metrics_port = free_ports(3)
        self.process = None
        self._earlier_log = ""

    @property
    def log(self):
        return self._earlier_log + (self.process.output if self.process else "")

    def launch(self):
        """Starts the process, and does not wait for it."""
        self._earlier_log = self.log
        self.process = Background(
            [
                *(BELAY, "agent", "--state-dir", self.state_dir),
                *("--webhook-url", f"https://127.0.0.1:{self.webhook_port}"),
                *("--grpc-listen", f"127.0.0.1:{self.grpc_port}"),
                *("--metrics-listen", f"127.0.0.1:{self.metrics_port}"),
                *self.flags,
            ],
            self.cli.env,
        )

    def start(self):
        self.launch()
        self.await_ready()
        return self

    def await_ready(self):
        def ready():
            if not self.process.running:
                pytest.fail(f"the agent exited with {self.process.finish()}:\n{self.process.output[-4000:]}")
            status, text = self.get("/readyz")
            assert status == 200, f"/readyz: {text}"
            return True

        eventually(ready, timeout=60)

    def kill(self):
        self.process.kill()

    def stop(self):
        self.process.terminate()
        try:
            status = self.process.finish(timeout=20)
        except subprocess.TimeoutExpired:
            self.kill()
            raise
        assert status == 0, f"the agent exited with {status}"

    def restart(self):
        self.kill()
        self.start()

    def get(self, path):
        """(status, body) from the metrics port. The status is None when nothing answers."""
        connection = http.client.HTTPConnection("127.0.0.1", self.metrics_port, timeout=10)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except OSError as error:
            return None, str(error)
        finally:
            connection.close()

    def metrics(self):
        """Series, with its labels as written, to value."""
        status, text = self.get("/metrics")
        assert status == 200, text
        samples = (line.rsplit(" ", 1) for line in text.splitlines() if line and not line.startswith("#"))
        return {series: float(value) for series, value in samples}

    def mebibytes(self, field):
        """`field` is VmRSS for the resident memory, and VmHWM for its peak."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def await_protected(self, release, state="healthy"):
        """Waits until the release is journaled as it stands, and the admission policy names it."""
        self.cli.await_status(release, level="Protected", state=state, revision=max(release.secrets()))
        eventually(lambda: "r" in policy_entries(self.kube, release))


def remove_binding(kube):
    """Breaks the glass, and waits until the API server has dropped the admission policy."""
    kube.delete(BINDING[0], None, "belay-secrets")
    kube.delete(*BINDING)
    if kube.get(*PROBE):
        eventually(lambda: not kube.refusal(*PROBE, dryRun="All"))


def remove_guard(kube):
    """Removes what an agent that is no longer running left behind."""
    kube.delete(*WEBHOOK)
    kube.delete("ValidatingWebhookConfiguration", None, "belay-provenance")
    remove_binding(kube)
    kube.delete(*WARNING_BINDING)
    kube.delete("ValidatingAdmissionPolicy", None, "belay-secrets")
    kube.delete("ValidatingAdmissionPolicy", None, "belay")
    kube.delete(*FLOOR)
    kube.delete(*HOLD)
    kube.delete("ValidatingAdmissionPolicy", None, HOLD[2])
    kube.delete("Lease", SYSTEM, "belay")
    for policy in kube.list("ReleasePolicy"):
        kube.delete("ReleasePolicy", None, policy["metadata"]["name"])


class Agents:
    """A cluster has one agent at a time. This holds the place, and keeps a shared agent between tests."""

    def __init__(self, cluster, kube, new_folder):
        self._cluster, self._kube, self._new_folder = cluster, kube, new_folder
        self._shared = None
        self.made = []

    def make(self, *flags):
        """An agent that is not started yet."""
        self.made.append(Agent(self._cluster, self._kube, self._new_folder(), flags))
        return self.made[-1]

    def shared(self):
        if self._shared is None or not self._shared.process.running:
            self.clear()
            self._shared = self.make().start()
        return self._shared

    def clear(self):
        if not self.made:
            return
        for agent in self.made:
            if agent.process:
                agent.kill()
        self.made, self._shared = [], None
        remove_guard(self._kube)
