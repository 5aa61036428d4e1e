"""Each fault happens, lasts a moment and is repaired as an operator would. The workers never pause."""

import os
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing

from harness.process import eventually


class Faults:
    def __init__(self, cluster, agent, proxy, workers, ledger, generator):
        self.cluster, self.agent, self.proxy, self.workers = cluster, agent, proxy, workers
        self.ledger, self.random = ledger, generator
        self.sparing = {self.kill_helm: 14, self.expire_watches: 7, self.throttle: 7, self.fill_disk: 6, self.restart_api_server: 2}
        self.ending = {self.kill_agent: 14, self.truncate_journal: 3, self.kill_agent_and_api_server: 1}
        self.dealt, self.effects = Counter(), Counter()

    def deal(self, spare_agent):
        kinds = self.sparing if spare_agent else {**self.sparing, **self.ending}
        # A short run still meets every kind.
        untried = [kind for kind in kinds if kind.__name__ not in self.dealt]
        fault = untried[0] if untried else self.random.choices(list(kinds), list(kinds.values()))[0]
        fault()
        self.dealt[fault.__name__] += 1
        assert self.agent.process.running, f"the agent died in {fault.__name__}"
        self.linger(0.8)

    def linger(self, longest=2):
        time.sleep(self.random.uniform(0.1, 1) * longest)

    def kill_helm(self):
        def kill_one():
            process = self.random.choice(self.workers).helm.process
            return process.running and process.kill() is None and process.returncode < 0

        eventually(kill_one, timeout=120)

    def kill_agent(self):
        self.agent.kill()
        self.linger()
        self.agent.start()

    def restart_api_server(self):
        self.cluster.control("restart-apiserver")
        self.agent.await_ready()

    def kill_agent_and_api_server(self):
        self.agent.kill()
        self.cluster.control("restart-apiserver")
        self.linger()
        self.agent.start()

    def expire_watches(self):
        watches = self.proxy.deafen_watches()
        self.linger()
        self.proxy.expire(watches)

    def throttle(self):
        self.proxy.throttling = True
        self.linger(3)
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
        self.linger(3)
        self.effects["journal writes failed"] += int(self.agent.metrics()["belay_journal_errors_total"] - errors)
        ballast.unlink()

    def truncate_journal(self):
        """The agent must refuse the journal. docs/journal.md says how to rebuild it."""
        database, backup = self.agent.state_dir / "journal.db", self.cluster.folder / "backup.jsonl"
        with self.ledger.lock:
            backup.write_text(self.agent.cli.run("journal", "export").stdout)
            self.agent.kill()
            with closing(sqlite3.connect(database)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            os.truncate(database, self.random.randrange(database.stat().st_size))
            self.agent.launch()
            assert self.agent.process.finish() == 1 and "damaged" in self.agent.process.output, "a cut journal was opened"
            shutil.rmtree(self.agent.state_dir)
            self.agent.start()
            self.agent.cli.run("journal", "import", backup, "--yes")
