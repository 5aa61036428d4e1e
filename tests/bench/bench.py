"""Measures belay beside Helm on one control plane, and prints a table. scripts/bench runs it."""

import json
import os
import shutil
import signal
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from harness.belay import Agents, remove_guard
from harness.helm import Helm, Release, encode_record
from harness.kube import Cluster, Kube
from harness.users import client_certificate, write_kubeconfig
from records import copy_release, write_chart
from verdicts import verdict_times

RELEASES, REVISIONS = 200, 5
IDLE_SECONDS = 30


def report(measure, result):
    print(f"| {measure} | {result} |", flush=True)


def seconds(action, runs=1):
    """The median."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def start(agent):
    """The harness's own wait looks too seldom to be timed."""
    agent.launch()
    while agent.get("/readyz")[0] != 200:
        assert agent.process.running, agent.log
        time.sleep(0.02)


def seconds_to_ready(agent, keep_journal, runs=3):
    """The median. The agent is left running."""
    times = []
    for _ in range(runs):
        if agent.process:
            agent.stop()
        if not keep_journal:
            shutil.rmtree(agent.state_dir, ignore_errors=True)
            remove_guard(agent.kube)
        times.append(seconds(lambda: start(agent)))
    return statistics.median(times)


def await_quiet(agent):
    """After it is ready, the agent goes on to look at each release's data objects."""
    before = -1
    while (now := cpu_seconds(agent)) > before + 0.01:
        before = now
        time.sleep(2)


def cpu_seconds(agent):
    fields = Path(f"/proc/{agent.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


class Bench:
    def __init__(self, folder, cluster, fields):
        self.folder, self.cluster, self.kube = folder, cluster, Kube(cluster)
        self.helm = Helm(3, cluster, folder / "helm")
        self.agents = Agents(cluster, self.kube, lambda: Path(tempfile.mkdtemp(dir=folder)))
        self.release = Release(self.helm, self.kube, "default", "original", write_chart(folder / "chart", fields))
        self.release.install(message="first")
        self.original = self.release.records()[1]
        self.count = 1

    def grow_to(self, count):
        for index in range(self.count, count):
            copy_release(self.kube, self.original, f"copy{index}", REVISIONS)
        self.count = count

    def new_agent(self):
        """Its user is one whose reads the API server logs too."""
        user = client_certificate(self.cluster.folder / "client-ca", self.folder, "agent", "system:masters", "audited")
        return self.agents.make("--kubeconfig", write_kubeconfig(self.cluster, self.folder / "agent.kubeconfig", user))

    def upgrade_times(self):
        return [seconds(lambda: self.release.upgrade("--history-max", REVISIONS, message=str(time.time()))) for _ in range(9)]


@contextmanager
def bench(fields):
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder) / "cluster")
        cluster.control("up")
        state = None
        try:
            state = Bench(Path(folder), cluster, fields)
            yield state
        finally:
            if state:
                state.agents.clear()
            cluster.control("down")


def idle(state, agent):
    audit, before = state.kube.audit(), cpu_seconds(agent)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(agent) - before) / IDLE_SECONDS
    requests = [each for each in audit.events("belay") if each["verb"] != "watch" and "/leases/" not in each["requestURI"]]
    made = ", ".join(sorted({f"{each['verb']} {each['requestURI']}" for each in requests})) or "none"
    return f"{share:.2%} of a core; requests besides the Lease's renewal: {made}"


def helm_list(state):
    """(seconds, peak MiB)"""
    process = state.helm.spawn("list", "-A")
    began = time.perf_counter()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.output
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def large_records(state):
    state.grow_to(RELEASES)
    stored, inflated = len(encode_record(state.original)) * 3 // 4, len(json.dumps(state.original))
    report("a record", f"{stored // 1000} KB stored, {inflated // 1000} KB inflated")
    listing, peak = sorted(helm_list(state) for _ in range(3))[1]
    report("`helm list -A`", f"{listing:.1f} s, {peak:.0f} MiB peak")
    unguarded = state.upgrade_times()

    agent = state.new_agent()
    first = seconds_to_ready(agent, keep_journal=False)
    report("empty journal to ready", f"{first:.1f} s, {first / listing:.2f}× `helm list -A`; {cpu_seconds(agent):.1f} s of CPU")
    await_quiet(agent)
    assert len(json.loads(agent.cli.run("status", "-A", "-o", "json").stdout)["releases"]) == RELEASES
    status = seconds(lambda: agent.cli.run("status", "-A"), runs=21)
    report("`belay status -A`", f"{status * 1000:.0f} ms, {listing / status:.0f}× faster")
    guarded = statistics.median(state.upgrade_times())
    await_quiet(agent)
    report("idle", idle(state, agent))
    passing, refused = ("ConfigMap", "default", "original-0"), ("CustomResourceDefinition", None, "kind0s.original.example.com")
    report("a delete that passes, 50 callers", verdict_times(agent, passing, allowed=True))
    report("a delete that is refused, 50 callers", verdict_times(agent, refused, allowed=False))
    await_quiet(agent)
    report("resident memory", f"{agent.mebibytes('VmRSS'):.0f} MiB steady, {agent.mebibytes('VmHWM'):.0f} MiB peak")
    again = seconds_to_ready(agent, keep_journal=True)
    report("restart to ready", f"{again:.2f} s, {again / listing:.2f}× `helm list -A`")

    # Measured before and after, in case the machine's speed drifts.
    state.agents.clear()
    unguarded = statistics.median(unguarded + state.upgrade_times())
    report("`helm upgrade` under the guard", f"{guarded:.2f} s, {guarded / unguarded:.2f}× unguarded")


def ten_times_the_releases(state):
    times = []
    for count in (RELEASES, 10 * RELEASES):
        state.agents.clear()
        state.grow_to(count)
        agent = state.new_agent()
        times.append(seconds_to_ready(agent, keep_journal=False))
    await_quiet(agent)
    peak = agent.mebibytes("VmHWM")
    report("10× the releases, small records", f"ready in {times[1]:.1f} s, {times[1] / times[0]:.1f}× as long; {peak:.0f} MiB peak")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("| Measure | Result |\n|---|---|")
    with bench(fields=90) as large:
        large_records(large)
    with bench(fields=0) as small:
        ten_times_the_releases(small)
