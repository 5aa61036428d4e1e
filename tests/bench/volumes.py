"""Fills a control plane's trash, and times its controller manager on volumes that belong to no release."""

import itertools
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from harness.helm import Release, forged_record
from harness.kube import path_of
from harness.ledger import CLAIM, CLAIM_SPEC, marks_of
from harness.process import eventually

VOLUME = "PersistentVolume"
CLAIMS_EACH = 10
RESYNC_SECONDS = 15
# So that the probes alone stay below the controller manager's limit on requests.
REST_SECONDS = 0.25
PATIENCE_SECONDS = 600
DEFAULT_RATE = ["--kube-api-qps", "20", "--kube-api-burst", "30"]


def in_parallel(action, items):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(action, items))


class Volumes:
    def __init__(self, cluster, kube, agent, disks):
        self.cluster, self.kube, self.agent, self.disks = cluster, kube, agent, disks
        self._pid_file = cluster.folder / "kube-controller-manager.pid"
        self._command = Path(f"/proc/{int(self._pid_file.read_text())}/cmdline").read_text().split("\0")[:-1]
        self._headers = {"Authorization": (cluster.folder / "authorization").read_text().split(": ")[1].strip()}
        self._numbers = itertools.count()
        self._claims, self._lost = [], 0

    def restart_controllers(self, default_rate):
        """scripts/control-plane allows them ten times the default rate of requests, which hides a backlog."""
        os.kill(int(self._pid_file.read_text()), signal.SIGKILL)
        with self._pid_file.with_suffix(".log").open("a") as log:
            command = self._command + (DEFAULT_RATE if default_rate else [])
            process = subprocess.Popen(command, cwd=self.cluster.folder, stdout=log, stderr=log)
        self._pid_file.write_text(str(process.pid))
        self.bind_and_reclaim()

    def _provision(self, claim, labels=None):
        """The controller manager erases such a volume's folder."""
        ns, name, uid = (claim["metadata"][field] for field in ("namespace", "name", "uid"))
        (self.disks / uid).mkdir()
        metadata = {"labels": labels, "annotations": {"pv.kubernetes.io/provisioned-by": "kubernetes.io/host-path"}}
        spec = {
            "accessModes": CLAIM_SPEC["accessModes"],
            "capacity": CLAIM_SPEC["resources"]["requests"],
            "claimRef": {"namespace": ns, "name": name, "uid": uid},
            "hostPath": {"path": str(self.disks / uid)},
            "persistentVolumeReclaimPolicy": "Delete",
        }
        self.kube.create(VOLUME, None, name, {"metadata": metadata, "spec": spec})

    def fill(self, count):
        """Stores releases that have this many claims between them, and waits until all are bound."""

        def store(number):
            release = Release(None, self.kube, f"team-{number}", "db")
            self.kube.create("Namespace", None, release.ns)
            names = [f"data-{number}-{each}" for each in range(CLAIMS_EACH)]
            for name in names:
                claim = self.kube.create(CLAIM, release.ns, name, {"metadata": marks_of(release), "spec": CLAIM_SPEC})
                self._provision(claim, {"filler": "true"})
                self._claims.append((CLAIM, release.ns, name))
            release.write_record(1, forged_record(release, claims=names))

        in_parallel(store, range(count // CLAIMS_EACH))
        self._await_phase(CLAIM, "Bound")

    def _await_phase(self, kind, phase):
        def reached():
            time.sleep(1)
            return all(each["status"]["phase"] == phase for each in self.kube.list(kind))

        eventually(reached, PATIENCE_SECONDS)

    def await_label(self, value):
        others = f"filler,belay.dev/trash!={value}"
        eventually(lambda: not self.kube.list(VOLUME, labelSelector=others, limit=1, resourceVersion=0), PATIENCE_SECONDS)

    def await_released(self):
        self._await_phase(VOLUME, "Released")

    def lose_claims(self, total):
        """Breaks the glass until this many have gone. With no finalizer, each goes at once."""

        def lose(claim):
            self.kube.patch(*claim, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}, "finalizers": None}})
            self.kube.delete(*claim)

        in_parallel(lose, self._claims[self._lost : total])
        self._lost = total

    @contextmanager
    def _watch(self, kind, ns, name):
        with closing(self.kube.connect()) as connection:
            connection.timeout = PATIENCE_SECONDS
            query = f"watch=true&resourceVersion=0&fieldSelector=metadata.name={name}"
            connection.request("GET", f"{path_of(kind, ns)}?{query}", headers=self._headers)
            yield map(json.loads, connection.getresponse())

    def _bind(self, name):
        """Seconds from the volume's creation until its claim is bound."""
        claim = self.kube.create(CLAIM, "default", name, {"spec": CLAIM_SPEC})
        with self._watch(CLAIM, "default", name) as events:
            next(events)
            began = time.perf_counter()
            self._provision(claim)
            next(event for event in events if event["object"]["status"]["phase"] == "Bound")
            return time.perf_counter() - began

    def _reclaim(self, name):
        """Seconds from the claim's deletion until its disk is erased, and the controller manager deletes its volume."""
        with self._watch(VOLUME, None, name) as events:
            next(events)
            began = time.perf_counter()
            self.kube.delete(CLAIM, "default", name)
            # Two controllers then race for its finalizers, and the loser can wait for the next round.
            next(event for event in events if "deletionTimestamp" in event["object"]["metadata"] or event["type"] == "DELETED")
            return time.perf_counter() - began

    def bind_and_reclaim(self):
        time.sleep(REST_SECONDS)
        name = f"probe-{next(self._numbers)}"
        return self._bind(name), self._reclaim(name)

    def staggered_bindings(self, count):
        """They begin at even intervals over one round of retries, and none waits for another."""

        def bind(index):
            time.sleep(RESYNC_SECONDS * (index + 1) / count)
            name = f"probe-{next(self._numbers)}"
            return name, self._bind(name)

        with ThreadPoolExecutor(count) as pool:
            names, times = zip(*pool.map(bind, range(count)))
        for name in names:
            self.kube.delete(CLAIM, "default", name)
        return times
