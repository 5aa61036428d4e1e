"""Measures belay beside Helm on one control plane, and prints a table. scripts/bench runs it."""

import json
import os
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from harness.belay import Agents
from harness.helm import Helm, Release
from harness.kube import Cluster, Kube
from harness.users import client_certificate, write_kubeconfig
from records import copy_release, write_chart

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


def mebibytes(agent, field):
    lines = Path(f"/proc/{agent.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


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
        self.count = 1

    def grow_to(self, count):
        original = self.release.records()[1]
        for index in range(self.count, count):
            copy_release(self.kube, original, f"copy{index}", REVISIONS)
        self.count = count

    def new_agent(self):
        """Its user is one whose reads the API server logs too."""
        user = client_certificate(self.cluster.folder / "client-ca", self.folder, "agent", "system:masters", "audited")
        return self.agents.make("--kubeconfig", write_kubeconfig(self.cluster, self.folder / "agent.kubeconfig", user))

    def upgrade_seconds(self):
        return seconds(lambda: self.release.upgrade("--history-max", REVISIONS, message=str(time.time())), runs=7)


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


def verdicts(state, agent, target):
    """The bound of the histogram's bucket that holds the 99th percentile."""
    before = agent.metrics()
    with ThreadPoolExecutor(50) as callers:
        list(callers.map(lambda _: state.kube.refusal(*target, dryRun="All"), range(500)))
    after = agent.metrics()
    buckets = {key.split('"')[1]: after[key] - before[key] for key in after if "verdict_seconds_bucket" in key}
    assert buckets["+Inf"] >= 500
    return f"p99 within {next(float(bound) for bound, n in buckets.items() if n >= 0.99 * buckets['+Inf']) * 1000:g} ms"


def idle(state, agent):
    audit, before = state.kube.audit(), cpu_seconds(agent)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(agent) - before) / IDLE_SECONDS
    requests = [each for each in audit.events("belay") if each["verb"] != "watch" and "/leases/" not in each["requestURI"]]
    return f"{share:.2%} of a core; {len(requests)} requests besides the Lease's renewal"


def large_records(state):
    state.grow_to(RELEASES)
    stored, inflated = len(state.release.secrets()[1]["data"]["release"]) * 3 // 4, len(json.dumps(state.release.records()[1]))
    report("a record", f"{stored // 1000} KB stored, {inflated // 1000} KB inflated")
    listing = seconds(lambda: state.helm.run("list", "-A"), runs=3)
    report("`helm list -A`", f"{listing:.1f} s")
    unguarded = state.upgrade_seconds()

    agent = state.new_agent()
    first = seconds(agent.start)
    report("empty journal to ready", f"{first:.1f} s, {first / listing:.2f}× `helm list -A`")
    status = seconds(lambda: agent.cli.run("status", "-A"), runs=21)
    report("`belay status -A`", f"{status * 1000:.0f} ms, {listing / status:.0f}× faster")
    guarded = state.upgrade_seconds()
    report("`helm upgrade` under the guard", f"{guarded:.2f} s, {guarded / unguarded:.2f}× unguarded")
    report("idle", idle(state, agent))
    report("resident memory", f"{mebibytes(agent, 'VmRSS'):.0f} MiB steady, {mebibytes(agent, 'VmHWM'):.0f} MiB peak")
    report("a delete that passes, 50 callers", verdicts(state, agent, ("ConfigMap", "default", "original-0")))
    crd = ("CustomResourceDefinition", None, "kind0s.original.example.com")
    report("a delete that is refused, 50 callers", verdicts(state, agent, crd))
    agent.stop()
    again = seconds(agent.start)
    report("restart to ready", f"{again:.1f} s, {again / listing:.2f}× `helm list -A`")


def ten_times_the_releases(state):
    times = []
    for count in (RELEASES, 10 * RELEASES):
        state.agents.clear()
        state.grow_to(count)
        agent = state.new_agent()
        times.append(seconds(agent.start))
    peak = mebibytes(agent, "VmHWM")
    report("10× the releases, small records", f"ready in {times[1]:.1f} s, {times[1] / times[0]:.1f}× as long; {peak:.0f} MiB peak")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("| Measure | Result |\n|---|---|")
    with bench(fields=105) as large:
        large_records(large)
    with bench(fields=0) as small:
        ten_times_the_releases(small)
