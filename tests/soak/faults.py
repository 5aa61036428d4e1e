"""Each fault happens, lasts a moment and is repaired as an operator would. The workers never pause.

Faults overlap, unless they are in the same lane.
"""

import json
import os
import re
import shutil
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness.belay import SYSTEM
from harness.process import eventually

# The agent logs this between journaling an expiry and freeing the volume.
EXPIRED = re.compile(r"the volume (\S+) of \S+ (\S+)/(\S+) has expired")
# Of a restore's writes, so that the kills fall on all its steps.
KILL_CHANCE = 0.2
# A new agent is left alive for this long, or on a busy machine no restore would ever finish.
CALM_SECONDS = 6
AMBUSH_SECONDS = 12


class Faults:
    def __init__(self, cluster, agent, proxy, users, ledger, generator, count):
        self.cluster, self.agent, self.proxy, self.users = cluster, agent, proxy, users
        self.ledger, self.random, self.count = ledger, generator, count
        helm, watches, requests, self.agent_lane = (threading.Lock() for _ in range(4))
        # Each has a weight and a lane. An ambush has none until it strikes.
        self.sparing = {
            self.kill_helm: (180, helm),
            self.expire_one_watch: (500, watches),
            self.expire_watches: (40, watches),
            self.throttle: (120, requests),
            self.fill_disk: (45, self.agent_lane),
            self.restart_api_server: (1, self.agent_lane),
        }
        self.ending = {
            self.kill_agent: (70, self.agent_lane),
            self.kill_agent_in_restore: (200, None),
            self.kill_agent_in_expiry: (130, None),
            self.truncate_journal: (25, self.agent_lane),
            self.kill_agent_and_api_server: (3, self.agent_lane),
        }
        self.dealt, self.effects = Counter(), Counter()
        self._lock, self._pool = threading.Lock(), ThreadPoolExecutor(8)
        self._ambushes, self._tried, self._failures = {}, set(), []
        self._armed = self._revived = 0.0
        self._filled = False
        proxy.before_answer = self._spring_ambush

    @property
    def total(self):
        with self._lock:
            return self.dealt.total()

    def deal(self, spare_agent):
        """Begins a fault whose lane is free, if there is one, and does not wait for its end."""
        for failure in self._failures:
            raise failure
        now = time.monotonic()
        if spare_agent or now > self._armed + AMBUSH_SECONDS:
            self._ambushes.clear()
        calm = spare_agent or self._ambushes or now < self._revived + CALM_SECONDS
        kinds = self.sparing if calm else {**self.sparing, **self.ending}
        free = [kind for kind, (_, lane) in kinds.items() if not (lane or self.agent_lane).locked()]
        if not free:
            return
        # A short run still meets every kind.
        untried = [kind for kind in free if kind not in self._tried]
        fault = untried[0] if untried else self.random.choices(free, [kinds[kind][0] for kind in free])[0]
        self._tried.add(fault)
        if lane := kinds[fault][1]:
            if self._enter(fault.__name__, lane):
                self._pool.submit(self._run, fault, lane)
        else:
            self._armed, self._ambushes[fault.__name__] = now, fault()

    def finish(self):
        """Waits until every fault is repaired."""
        self._ambushes.clear()
        with self.agent_lane:
            self._pool.shutdown()
        for failure in self._failures:
            raise failure

    def _enter(self, name, lane):
        with self._lock:
            entered = self.dealt.total() < self.count and lane.acquire(blocking=False)
            if entered:
                self.dealt[name] += 1
        if entered:
            with (self.cluster.folder.parent / "faults.log").open("a") as log:
                print(time.strftime("%T", time.gmtime()), name, file=log)
        return entered

    def _run(self, fault, lane):
        try:
            assert lane is not self.agent_lane or fault == self.revive or self.agent.process.running, "the agent has died"
            fault()
        except BaseException as failure:  # The harness also raises pytest's, which is no Exception.
            self._failures.append(failure)
        finally:
            lane.release()

    def _spring_ambush(self, method, path):
        """The API server has answered this request, and the agent never hears of it."""
        for name, step_of in list(self._ambushes.items()):
            if (step := step_of(method, path)) and self._enter(name, self.agent_lane):
                self._ambushes.pop(name, None)
                self._kill()
                self.effects[f"kills {step}"] += 1
                self._pool.submit(self._run, self.revive, self.agent_lane)

    def _kill(self):
        """An agent that has yet to make up for a full disk takes its unwritten entries along."""
        if self._filled and not self.agent.metrics()["belay_journal_healthy"]:
            self.ledger.unsaved_deaths += 1
            self.effects["kills with journal writes outstanding"] += 1
        self._filled = False
        self.agent.kill()

    def linger(self, longest=0.6):
        time.sleep(self.random.uniform(0.1, 1) * longest)

    def kill_helm(self):
        def kill_one():
            running = [user.helm.process for user in self.users if user.helm.process and user.helm.process.running]
            process = running and self.random.choice(running)
            return process and process.kill() is None and process.returncode < 0

        eventually(kill_one, timeout=300)

    def revive(self):
        self.linger(1.5)
        self.agent.start()
        self._revived = time.monotonic()

    def kill_agent(self):
        self._kill()
        self.revive()

    def kill_agent_in_restore(self):
        def step_of(method, path):
            place = path.partition("?")[0]
            user = next((user for user in self.users if any(part in place for part in user.restoring)), None)
            if method == "GET" or "dryRun" in path or not user or self.random.random() > KILL_CHANCE:
                return None
            resource = re.search(r"/v1\w*/(?:namespaces/[^/]+/)?(\w+)", place)
            return resource and self.is_restoring(user.release) and f"in a restore, at a write to {resource[1]}"

        return step_of

    def is_restoring(self, release):
        """By the agent's own account. It cannot finish while it waits for the proxy."""
        listed = self.agent.cli.run("operations", "list", release.name, "-n", release.ns, "-o", "json", *self.ledger.agent, expect=None)
        operations = json.loads(listed.stdout).get("operations", []) if listed.returncode == 0 else []
        return any((each["kind"], each["state"]) == ("restore", "STATE_RUNNING") for each in operations)

    def kill_agent_in_expiry(self):
        process, known = self.agent.process, len(self.agent.process.output)
        before = self.random.random() < 0.5

        def step_of(method, path):
            nonlocal process, known
            if "/persistentvolume" not in path:
                return None
            if self.agent.process is not process:
                process, known = self.agent.process, 0
            place, log = path.partition("?")[0], process.output
            for volume, ns, claim in EXPIRED.findall(log, known):
                # Its last look for the claim comes just before the write.
                if before and method == "GET" and place.endswith(f"/{ns}/persistentvolumeclaims/{claim}"):
                    return "in an expiry, before the volume is freed"
                if method == "PATCH" and place.endswith(f"/{volume}"):
                    known = len(log)
                    return not before and "in an expiry, as the volume is freed"
            return None

        return step_of

    def restart_api_server(self):
        self.cluster.control("restart-apiserver")
        self.agent.await_ready()

    def kill_agent_and_api_server(self):
        self._kill()
        self.cluster.control("restart-apiserver")
        self.revive()

    def expire_one_watch(self):
        watch = self.random.choice(eventually(lambda: list(self.proxy.watches.copy()), timeout=300))
        watch.deaf = True
        self.linger()
        self.proxy.expire({watch})

    def expire_watches(self):
        watches = eventually(self.proxy.deafen_watches, timeout=300)
        self.linger()
        self.proxy.expire(watches)

    def throttle(self):
        self.proxy.throttling = True
        self.linger()
        self.proxy.throttling = False

    def fill_disk(self):
        # SQLite writes over its old log, so a full disk bites only once the log must grow.
        with closing(sqlite3.connect(self.agent.state_dir / "journal.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        errors = self.agent.metrics()["belay_journal_errors_total"]
        ballast = self.agent.state_dir.parent / "ballast"
        with ballast.open("wb", buffering=0) as file:
            while shutil.disk_usage(ballast).free > 0:
                file.write(bytes(shutil.disk_usage(ballast).free))
        self.linger(1)
        self.effects["journal writes failed"] += int(self.agent.metrics()["belay_journal_errors_total"] - errors)
        ballast.unlink()
        self._filled = True

    def truncate_journal(self):
        """The agent must refuse the journal. docs/journal.md says how to rebuild it."""
        database, backup = self.agent.state_dir / "journal.db", self.cluster.folder / "backup.jsonl"
        with self.ledger.rebuilding():
            backup.write_text(eventually(lambda: self.agent.cli.run("journal", "export", *self.ledger.agent)).stdout)
            self.agent.kill()
            with closing(sqlite3.connect(database)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            os.truncate(database, self.random.randrange(database.stat().st_size))
            self.agent.launch()
            assert self.agent.process.finish() == 1 and "damaged" in self.agent.process.output, "a cut journal was opened"
            shutil.rmtree(self.agent.state_dir)
            # Or the new journal's agent would wait half a minute for it.
            self.agent.kube.delete("Lease", SYSTEM, "belay")
            self.agent.start()
            eventually(lambda: self.agent.cli.run("journal", "import", backup, "--yes", *self.ledger.agent))
        self._revived = time.monotonic()
