"""Measures belay beside Helm on a local control plane, and prints a table. scripts/bench runs it."""

import argparse
import functools
import json
import math
import os
import resource
import shutil
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from contexts import CONTEXTS, ROUND_TRIP, TIMEOUT, Contexts
from harness.belay import Agents, remove_guard
from harness.helm import Helm, Release, encode_record
from harness.kube import Cluster, Kube
from harness.process import eventually
from harness.provisioners import scratch_folder
from harness.users import client_certificate, write_kubeconfig
from records import copy_release, store_stateful_release, write_chart
from verdicts import CALLERS, install_claims, passing_deletes, refused_deletes
from volumes import Volumes

REVISIONS = 5
FULL = {"releases": 200, "fields": 90, "idle_seconds": 10, "burst_pairs": 16, "upgrade_pairs": 60}
FULL |= {"held": (10, 100, 1000), "held_probes": 8, "volume_pairs": 50}
SMOKE = {"releases": 2, "fields": 0, "idle_seconds": 1, "burst_pairs": 2, "upgrade_pairs": 2}
SMOKE |= {"held": (10,), "held_probes": 1, "volume_pairs": 2}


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


def in_pairs(count, first, second):
    """Each one's results. They run in the order A B, B A, A B, so that neither drift nor order favours one."""
    results = {first: [], second: []}
    for pair in range(count):
        for measure in (second, first) if pair % 2 else (first, second):
            results[measure].append(measure())
    return results[first], results[second]


def ratio(numerators, denominators):
    """The median of the pairs' ratios, and the range that holds the true median by the sign test."""
    ratios = sorted(a / b for a, b in zip(numerators, denominators))
    count = len(ratios)

    def confidence(left_out):
        return 1 - 2 * sum(math.comb(count, each) for each in range(left_out + 1)) / 2**count

    left_out = max((each for each in range(count // 2) if confidence(each) >= 0.9), default=0)
    spread = f"{ratios[left_out]:.2f} to {ratios[-1 - left_out]:.2f} with {confidence(left_out):.0%} confidence"
    return f"{statistics.median(ratios):.2f}× ({spread}, {count} pairs)"


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def children_cpu_seconds():
    """Of the child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Bench:
    """A control plane with one installed release, and an agent that runs only once it is asked for."""

    def __init__(self, folder, cluster, size, fields):
        self.folder, self.cluster, self.kube, self.size = folder, cluster, Kube(cluster), size
        self.helm = Helm(3, cluster, folder / "helm")
        self.agents = Agents(cluster, self.kube, lambda: Path(tempfile.mkdtemp(dir=folder)))
        self.release = Release(self.helm, self.kube, "default", "original", write_chart(folder / "chart", fields))
        self.release.install(message="first")
        self.original = self.release.records()[1]
        self.count = 1
        # The API server logs this user's reads too.
        user = client_certificate(cluster.folder / "client-ca", folder, "agent", "system:masters", "audited")
        self.agent = self.agents.make("--kubeconfig", write_kubeconfig(cluster, folder / "agent.kubeconfig", user))

    def grow_to(self, count):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: copy_release(self.kube, self.original, f"copy{n}", REVISIONS), range(self.count, count)))
        self.count = count

    @property
    def guarded(self):
        return self.agent.process is not None and self.agent.process.running

    def start_agent(self):
        """The harness's own wait looks too seldom to be timed."""
        self.agent.launch()
        while self.agent.get("/readyz")[0] != 200:
            assert self.agent.process.running, self.agent.log
            time.sleep(0.02)

    def set_guard(self, on):
        """Returns once the API server acts accordingly, and all is quiet."""
        if on and not self.guarded:
            self.start_agent()
        elif not on and self.guarded:
            self.agent.stop()
            remove_guard(self.kube)
        crd = ("CustomResourceDefinition", None, "kind0s.original.example.com")
        eventually(lambda: bool(self.kube.refusal(*crd, dryRun="All")) == on)
        self.settle()

    def settle(self, window=0.25):
        """Waits until the agent and the control plane together use under a fifth of a core."""
        pids = [int(file.read_text()) for file in self.cluster.folder.glob("*.pid")]
        pids += [self.agent.process.pid] if self.guarded else []
        before = -math.inf
        while (now := sum(map(cpu_seconds, pids))) > before + window / 5:
            before = now
            time.sleep(window)

    def seconds_from_empty_journal(self):
        self.set_guard(False)
        shutil.rmtree(self.agent.state_dir, ignore_errors=True)
        return seconds(self.start_agent)

    def upgrade(self):
        self.release.upgrade("--history-max", REVISIONS, message=str(time.time()))

    @functools.cached_property
    def claims(self):
        return install_claims(self.helm, self.kube, self.folder / "claims")

    @functools.cached_property
    def helm_list_seconds(self):
        process = self.helm.spawn("list", "-A")
        began = time.perf_counter()
        _, status, usage = os.wait4(process.pid, 0)
        taken = time.perf_counter() - began
        assert status == 0, process.output
        report("`helm list -A`", f"{taken:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB peak")
        return taken


@contextmanager
def control_plane():
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder) / "cluster")
        cluster.control("up")
        try:
            yield Path(folder), cluster
        finally:
            cluster.control("down")


@contextmanager
def bench(size, fields):
    with control_plane() as (folder, cluster):
        state = Bench(folder, cluster, size, fields)
        try:
            state.grow_to(size.releases)
            yield state
        finally:
            state.agents.clear()


def start(state):
    stored, inflated = len(encode_record(state.original)) * 3 // 4, len(json.dumps(state.original))
    report("a record", f"{stored // 1000} KB stored, {inflated // 1000} KB inflated")
    agent, listing = state.agent, state.helm_list_seconds
    first = state.seconds_from_empty_journal()
    used = cpu_seconds(agent.process.pid)
    report("empty journal to ready", f"{first:.1f} s, {first / listing:.2f}× `helm list -A`; {used:.1f} s of CPU")
    state.settle(2)
    assert len(json.loads(agent.cli.run("status", "-A", "-o", "json").stdout)["releases"]) == state.count
    status = seconds(lambda: agent.cli.run("status", "-A"), runs=21)
    report("`belay status -A`", f"{status * 1000:.0f} ms, {listing / status:.0f}× faster")

    report("idle", idle(state))


def idle(state):
    agent = state.agent
    audit, before = state.kube.audit(), cpu_seconds(agent.process.pid)
    time.sleep(state.size.idle_seconds)
    share = (cpu_seconds(agent.process.pid) - before) / state.size.idle_seconds
    requests = [each for each in audit.events("belay") if each["verb"] != "watch" and "/leases/" not in each["requestURI"]]
    made = ", ".join(sorted({f"{each['verb']} {each['requestURI']}" for each in requests})) or "none"
    return f"{share:.1%} of a core; requests besides the Lease's renewal: {made}"


def delete_times(state, pairs):
    """(refused, passing), each with the callers' times for every burst."""
    state.set_guard(True)
    state.agent.await_protected(state.claims)
    return in_pairs(pairs, *(functools.partial(each, state.kube, state.settle) for each in (refused_deletes, passing_deletes)))


def refusals(state):
    delete_times(state, 1)  # The API server opens its connections to the webhook.
    refused, passing = delete_times(state, state.size.burst_pairs)
    for outcome, bursts in (("passes", passing), ("is refused", refused)):
        cuts = statistics.quantiles([time for burst in bursts for time in burst], n=100)
        report(f"a delete that {outcome}, {CALLERS} callers", f"median {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms")
    report("refused against passing", ratio(map(statistics.median, refused), map(statistics.median, passing)))


def memory(state):
    """Of an agent that began with an empty journal, and has since seen upgrades and bursts of deletes."""
    delete_times(state, 2)
    for _ in range(2):
        state.upgrade()
    state.settle(2)
    agent = state.agent
    report("resident memory", f"{agent.mebibytes('VmRSS'):.1f} MiB steady, {agent.mebibytes('VmHWM'):.0f} MiB peak")
    report("threads at rest", len(os.listdir(f"/proc/{agent.process.pid}/task")))


def restart(state):
    listing, times = state.helm_list_seconds, []
    state.set_guard(True)
    for _ in range(3):
        state.agent.stop()
        times.append(seconds(state.start_agent))
    again = statistics.median(times)
    report("restart to ready", f"{again:.2f} s, {again / listing:.2f}× `helm list -A`")


def upgrade(size):
    """On two control planes in turn: a guard that is switched for each pair could add the after-effects of its start."""

    def timed(side):
        """The time taken, and that time for each second of Helm's own CPU, which the guard gives no more work."""
        side.settle()
        before = children_cpu_seconds()
        taken = seconds(side.upgrade)
        return taken, taken / (children_cpu_seconds() - before)

    def pairs(with_guard, without):
        with_guard.set_guard(True)
        without.set_guard(False)
        # From then on every upgrade also prunes a record, and the switch has been paid for.
        for side in [with_guard, without] * REVISIONS:
            side.upgrade()
        return in_pairs(size.upgrade_pairs // 2, lambda: timed(with_guard), lambda: timed(without))

    def on_both(first, second):
        """The geometric mean of an upgrade on each control plane, since no two are equally fast."""
        return [tuple(map(statistics.geometric_mean, zip(*both))) for both in zip(first, second)]

    with bench(size, size.fields) as one, bench(size, size.fields) as other:
        guarded, unguarded = map(on_both, pairs(one, other), pairs(other, one))
    (taken, scaled), (taken_unguarded, scaled_unguarded) = zip(*guarded), zip(*unguarded)
    report("`helm upgrade` under the guard, by the clock", f"{statistics.median(taken):.2f} s, {ratio(taken, taken_unguarded)}")
    report("the same, corrected for the machine's speed", ratio(scaled, scaled_unguarded))


def policy(_):
    import policy_cost

    with control_plane() as (folder, cluster):
        kube = Kube(cluster)
        agents = Agents(cluster, kube, lambda: Path(tempfile.mkdtemp(dir=folder)))
        try:
            cost = policy_cost.unrelated_delete_ratio(cluster, kube, agents)
        finally:
            agents.clear()
    report("an unrelated delete, against one with no guarded names", cost)


def scale(size):
    with bench(size, fields=0) as state:
        few = state.seconds_from_empty_journal()
        state.set_guard(False)
        state.grow_to(10 * size.releases)
        many = state.seconds_from_empty_journal()
        state.settle(2)
        peak = state.agent.mebibytes("VmHWM")
    report("10× the releases, small records", f"ready in {many:.1f} s, {many / few:.1f}× as long; {peak:.0f} MiB peak")


def contexts(size):
    with bench(SimpleNamespace(releases=max(size.releases // 10, 2)), fields=0) as state:
        cases = {"with one server and user": {"aliases": True}, "each apart, on loopback": {}}
        for where, case in (cases | {f"each apart, {ROUND_TRIP * 1000:.0f} ms away": {"far": True}}).items():
            asked = Contexts(state, **case)
            many, one = in_pairs(size.burst_pairs, lambda: seconds(asked.many), lambda: seconds(asked.one))
            times = f"{statistics.median(many) * 1000:.0f} ms against {statistics.median(one) * 1000:.0f} ms"
            report(f"`status -A` on {CONTEXTS} contexts against one, {where}", f"{times}, {ratio(many, one)}")
        taken = seconds(asked.with_a_dead_one)
        report("the same with a dead cluster", f"{taken:.2f} s, {taken / TIMEOUT:.2f}× its timeout")


def ledger(size):
    releases, claims_each = 10 * size.releases, 5
    with control_plane() as (folder, cluster):
        state = Bench(folder, cluster, size, fields=0)
        namespaces = [state.kube.create("Namespace", None, f"team-{n}")["metadata"]["name"] for n in range(size.releases)]

        def store(number):
            store_stateful_release(state.kube, state.original, namespaces[number // 10], f"database-{number}", claims_each)

        try:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(store, range(releases)))
            agent, ready = state.agent, seconds(state.start_agent)
            claims = json.loads(agent.cli.run("coverage", "-A", "-o", "json").stdout)["claims"]
            assert sum(claim["guarded"] for claim in claims) == releases * claims_each
            agent.metrics()
            # Its first look at each release's objects follows its start.
            before = -math.inf
            while (now := cpu_seconds(agent.process.pid)) > before + 0.1:
                before = now
                time.sleep(5)
            report("idle with them", idle(state))
            held = f"{agent.mebibytes('VmRSS'):.0f} MiB steady, {agent.mebibytes('VmHWM'):.0f} MiB peak"
            report(f"{releases} releases and {len(claims)} claims", f"ready in {ready:.1f} s; {held}")
        finally:
            state.agents.clear()


@contextmanager
def volumes():
    with scratch_folder() as disks, control_plane() as (folder, cluster):
        kube = Kube(cluster)
        agents = Agents(cluster, kube, lambda: Path(tempfile.mkdtemp(dir=folder)))
        try:
            yield Volumes(cluster, kube, agents.make(), disks)
        finally:
            agents.clear()


def trash(size):
    """Two control planes, each with an agent. One gets the volumes, and its peer has none."""
    count = size.held[-1]

    def compare(situation):
        # The pairs span two of the controller manager's rounds over all volumes.
        ours, theirs = in_pairs(size.volume_pairs, full.bind_and_reclaim, peer.bind_and_reclaim)
        for verb, taken, usual in zip(("binding", "reclaiming"), zip(*ours), zip(*theirs)):
            means = f"{statistics.mean(taken) / statistics.mean(usual):.2f}× by the means"
            report(f"{verb} a volume, {situation}", f"{statistics.median(taken) * 1000:.0f} ms, {ratio(taken, usual)}; {means}")

    def start_and_label(label):
        taken = seconds(lambda: (full.agent.launch(), full.await_label(label)))
        full.agent.await_ready()
        return f"{taken:.1f} s from the agent's start, {cpu_seconds(full.agent.process.pid):.1f} s of CPU"

    def resident(side):
        return f"{side.agent.mebibytes('VmRSS'):.0f} MiB steady, {side.agent.mebibytes('VmHWM'):.0f} MiB peak"

    with volumes() as full, volumes() as peer:
        for side in (full, peer):
            side.agent.start()
            side.restart_controllers(default_rate=True)
        compare("with both trashes empty")

        full.agent.stop()
        full.restart_controllers(default_rate=False)
        created = seconds(lambda: full.fill(count))
        report(f"creating and binding {count:,} claims and volumes", f"{created:.1f} s")
        report("marking them", f"{start_and_label('marked')}; {resident(full)}")

        full.agent.stop()
        full.restart_controllers(default_rate=True)
        for held in size.held:
            full.lose_claims(held)
            with ThreadPoolExecutor(2) as pool:
                taken, usual = pool.map(lambda side: side.staggered_bindings(size.held_probes), (full, peer))
            times = (f"median {statistics.median(each):.2f} s, slowest {max(each):.2f} s" for each in (taken, usual))
            report(f"binding a volume, with {held:,} that only the policy holds", "; with none: ".join(times))

        report("taking them over", start_and_label("trashed"))
        full.restart_controllers(default_rate=False)
        full.await_released()
        full.restart_controllers(default_rate=True)
        compare(f"with {count:,} in the trash")
        report("resident memory with them", f"{resident(full)}; with none: {resident(peer)}")
        assert len(json.loads(full.agent.cli.run("trash", "-A", "-o", "json").stdout)["volumes"]) == count


def main():
    sharing_a_cluster, others = [start, refusals, memory, restart], [upgrade, policy, scale, contexts, ledger, trash]
    names = [section.__name__ for section in sharing_a_cluster + others]
    parser = argparse.ArgumentParser(prog="bench")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(names)}; default: all")
    parser.add_argument("--pairs", type=int, help="of guarded and unguarded upgrades")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, whose figures mean nothing")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(names):
        parser.error(f"there is no section {min(unknown)}")
    size = SimpleNamespace(**(SMOKE if options.smoke else FULL))
    size.upgrade_pairs = max(options.pairs or size.upgrade_pairs, 2)

    def chosen(sections):
        return [section for section in sections if section.__name__ in (options.sections or names)]

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("| Measure | Result |\n|---|---|")
    if chosen(sharing_a_cluster):
        with bench(size, size.fields) as state:
            for section in chosen(sharing_a_cluster):
                section(state)
    for section in chosen(others):
        section(size)


if __name__ == "__main__":
    main()
