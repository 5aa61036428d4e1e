"""Runs the workers and the faults together, then judges. scripts/soak runs it."""

import argparse
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import Faults
from harness.belay import Agent, Belay
from harness.helm import Helm
from harness.kube import Cluster, Kube
from harness.process import eventually, run
from harness.proxy import Proxy
from judge import judge, read_audit_log
from ledger import Ledger
from workload import Worker

HELM_MAJORS = (3, 4, 3, 4)
# One agent process lives through this last share of the faults, so that a leak would show.
SPARED_SHARE = 0.3
ALLOWED_GROWTH = 1.1


def make_agent(folder, cluster, proxy, unguarded):
    disk = folder / "disk"
    disk.mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=64m", "journal", disk])
    flags = ["--kubeconfig", proxy.write_kubeconfig(folder / "agent.kubeconfig"), "--keep-revisions", 5]
    agent = Agent(cluster, Kube(cluster), disk, [*flags, "--mode", "audit" if unguarded else "enforce"])
    agent.cli = Belay(cluster, folder)
    return agent


def deal_faults(faults, count, jobs):
    """Returns the agent's memory after each fault that spared it."""
    memory = []
    for number in range(count):
        if any(job.done() for job in jobs):
            break
        spare_agent = number >= count * (1 - SPARED_SHARE)
        faults.deal(spare_agent)
        if spare_agent:
            memory.append(faults.agent.mebibytes("VmRSS"))
        if (number + 1) % 50 == 0:
            print(f"{number + 1} faults", flush=True)
    return memory


def judge_memory(memory):
    """The first third is left to the caches."""
    third = len(memory) // 3
    if third == 0:
        return []
    earlier, later = statistics.median(memory[third : 2 * third]), statistics.median(memory[2 * third :])
    print(f"resident memory: {earlier:.1f} MiB, then {later:.1f} MiB")
    return [f"memory grew from {earlier:.1f} to {later:.1f} MiB"] if later > earlier * ALLOWED_GROWTH else []


def soak(folder, cluster, agent, proxy, options):
    """Returns the violations."""
    ledger, workers = Ledger(agent), []
    for index, major in enumerate(HELM_MAJORS):
        helm, generator = Helm(major, cluster, folder / f"helm{index}"), random.Random(f"{options.seed} {index}")
        workers.append(Worker(f"shop{index}", helm, agent.kube, agent.cli, ledger, generator))
        workers[-1].install()
    faults = Faults(cluster, agent, proxy, workers, ledger, random.Random(options.seed))
    with ThreadPoolExecutor(len(workers)) as pool:
        jobs = [pool.submit(worker.work) for worker in workers]
        try:
            memory = deal_faults(faults, options.faults, jobs)
        finally:
            for worker in workers:
                worker.stopping.set()
    for worker in workers:
        eventually(lambda: ledger.read(worker.release))
    agent.cli.run("journal", "verify")

    violations, seen = judge(read_audit_log(cluster.folder / "audit.log"))
    seen["journal entries acknowledged"] = ledger.acknowledged
    work = sum((worker.done for worker in workers), Counter())
    for title, counts in (("faults", faults.dealt), ("effects", faults.effects + proxy.dealt), ("work", work), ("seen", seen)):
        print(f"{title}: {', '.join(f'{name} {count}' for name, count in sorted(counts.items()))}")
    violations += [f"a journal entry was lost: {entry}" for entry in ledger.lost]
    violations += [repr(job.exception()) for job in jobs if job.exception()]
    return violations + judge_memory(memory)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--unguarded", action="store_true")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, began = Path(tempfile.mkdtemp(prefix="belay-soak-")), time.monotonic()
    print(f"seed {options.seed}; a failure leaves its logs in {folder}", flush=True)

    cluster = Cluster(folder / "cluster")
    cluster.control("up")
    agent = None
    try:
        proxy = Proxy(cluster)
        agent = make_agent(folder, cluster, proxy, options.unguarded)
        violations = soak(folder, cluster, agent.start(), proxy, options)
    finally:
        if agent and agent.process:
            agent.kill()
            (folder / "agent.log").write_text(agent.log)
        cluster.control("down")
    print(*violations, f"{len(violations)} violations in {time.monotonic() - began:.0f} s", sep="\n")
    if not violations:
        run(["umount", folder / "disk"])
        shutil.rmtree(folder)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
