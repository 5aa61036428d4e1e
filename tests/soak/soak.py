"""Runs the workers and the faults together, then judges. scripts/soak runs it."""

import argparse
import itertools
import random
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from disks import Disks, read
from faults import Faults
from harness.belay import Agent, Belay
from harness.helm import Helm
from harness.kube import Cluster, Kube
from harness.process import run
from harness.provisioners import scratch_folder
from harness.proxy import Proxy
from judge import judge, read_audit_log
from ledger import Ledger
from losses import Expirer, Restorer
from workload import Worker

# Each user's kind, the stem of its release's name, and its Helm.
USERS = [(Worker, "shop", 3), (Worker, "shop", 4), (Expirer, "cache", 3), (Expirer, "cache", 4)]
USERS += [(Restorer, "vault", 3), (Restorer, "vault", 4), (Restorer, "vault", 4)]
MOST_VIOLATIONS = 12
# One agent process lives through this last share of the faults, so that a leak would show.
SPARED_SHARE = 0.3
ALLOWED_GROWTH = 1.1


def make_agent(folder, cluster, proxy, options):
    disk = folder / "disk"
    disk.mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=64m", "journal", disk])
    flags = ["--kubeconfig", proxy.write_kubeconfig(folder / "agent.kubeconfig"), "--keep-revisions", 5]
    flags += ["--mode", "audit" if options.unguarded else "enforce", "--trash", "off" if options.no_trash else "on"]
    agent = Agent(cluster, Kube(cluster), disk, flags)
    agent.cli = Belay(cluster, folder)
    return agent


class World:
    """What the users share."""

    def __init__(self, folder, cluster, agent, disks, seed):
        self.folder, self.cluster, self.kube, self.cli = folder, cluster, agent.kube, agent.cli
        self.ledger, self.disks, self.seed = Ledger(agent), disks, seed
        self.users, self.violations, self.stopping = [], [], threading.Event()
        self._numbers = itertools.count()

    def report(self, violation):
        self.violations.append(violation)
        print(f"{time.strftime('%T', time.gmtime())} violation: {violation}", flush=True)

    def add_user(self, kind, stem, major):
        name = f"{stem}{next(self._numbers)}"
        user = kind(name, Helm(major, self.cluster, self.folder / name), self, random.Random(f"{self.seed} {name}"))
        self.users.append(user)
        return user

    def employ(self, role, ready):
        """A user who fails leaves its release as evidence, and another takes its place."""
        while not self.stopping.is_set():
            user = self.add_user(*role)
            try:
                user.begin()
                ready.set()
                user.work()
            except Exception as error:
                self.report(f"{user.release.name}: {type(error).__name__}: {error}")
                ready.set()

    def count(self, prefix):
        return sum(count for user in self.users for name, count in user.done.copy().items() if name.startswith(prefix))


def deal_faults(faults, world, interval):
    """Returns the agent's memory after each fault that spared it."""
    memory, began, shown = [], time.monotonic(), 0
    while (number := faults.total) < faults.count and len(world.violations) < MOST_VIOLATIONS:
        time.sleep(max(began + number * interval - time.monotonic(), interval / 4))
        spare_agent = number >= faults.count * (1 - SPARED_SHARE)
        faults.deal(spare_agent)
        if spare_agent and not faults.agent_lane.locked():
            memory.append(faults.agent.mebibytes("VmRSS"))
        if number >= shown + 100:
            shown += 100
            work = f"{world.count('restores after')} restores, {world.count('disks expired')} disks expired"
            print(f"{shown} faults in {time.monotonic() - began:.0f} s: {work}", flush=True)
    return memory


def judge_memory(memory):
    """The first third is left to the caches."""
    third = len(memory) // 3
    if third == 0:
        return []
    earlier, later = statistics.median(memory[third : 2 * third]), statistics.median(memory[2 * third :])
    print(f"resident memory: {earlier:.1f} MiB, then {later:.1f} MiB")
    return [f"memory grew from {earlier:.1f} to {later:.1f} MiB"] if later > earlier * ALLOWED_GROWTH else []


def soak(world, agent, proxy, options):
    """Returns the violations."""
    ledger, disks, finished = world.ledger, world.disks, threading.Event()
    faults = Faults(world.cluster, agent, proxy, world.users, ledger, random.Random(options.seed), options.faults)
    readiness = [threading.Event() for _ in USERS]
    watch = threading.Thread(target=disks.watch, args=(finished, world.report), daemon=True)
    jobs = [threading.Thread(target=world.employ, args=each, daemon=True) for each in zip(USERS, readiness)]
    for thread in (watch, *jobs):
        thread.start()
    try:
        for ready in readiness:
            ready.wait()
        memory = deal_faults(faults, world, options.interval)
        faults.finish()
    except BaseException:
        # The disks are about to be removed.
        finished.set()
        raise
    finally:
        world.stopping.set()
    for job in jobs:
        job.join()
    finished.set()
    watch.join()
    for user in world.users:
        if not any(ledger.read(user.release) for _ in range(10)):
            world.report(f"{user.release.name} has no history")
    agent.cli.run("journal", "verify")

    violations, seen = judge(read_audit_log(world.cluster.folder / "audit.log"))
    seen["journal entries acknowledged"] = ledger.acknowledged
    seen["disks made"] = len(disks.made)
    seen["disks whole at the end"] = sum(read(disk.folder) == disk.contents for disk in disks.made.values())
    work = sum((user.done for user in world.users), Counter())
    for title, counts in (("faults", faults.dealt), ("effects", faults.effects + proxy.dealt), ("work", work), ("seen", seen)):
        print(f"{title}: {'; '.join(f'{name} {count}' for name, count in sorted(counts.items()))}")
    violations += [f"a journal entry was lost: {entry}" for entry in ledger.lost]
    return world.violations + violations + judge_memory(memory)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--faults", type=int, default=500)
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--unguarded", action="store_true")
    parser.add_argument("--no-trash", action="store_true")
    parser.add_argument("--interval", type=float, default=0.68)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, began = Path(tempfile.mkdtemp(prefix="belay-soak-")), time.monotonic()
    print(f"seed {options.seed}; a failure leaves its logs in {folder}", flush=True)

    cluster = Cluster(folder / "cluster")
    cluster.control("up")
    agent = None
    try:
        proxy = Proxy(cluster)
        agent = make_agent(folder, cluster, proxy, options)
        with scratch_folder() as root:
            world = World(folder, cluster, agent, Disks(agent.kube, root, marked=not options.no_trash), options.seed)
            violations = soak(world, agent.start(), proxy, options)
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
