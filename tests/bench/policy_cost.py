"""What the admission policy costs the API server for a delete that it does not guard."""

import http.client
import os
import secrets
import ssl
import statistics
import time
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from harness.belay import FLOOR, PROBE, WEBHOOK, policy_entries
from harness.helm import Release, forged_record
from harness.kube import path_of
from harness.process import eventually

NAMESPACES, NAMES_EACH = 50, 200
ROUNDS, SECONDS_EACH = 40, 0.6
CLAIM = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}


def cpu_seconds(cluster):
    pid = (cluster.folder / "kube-apiserver.pid").read_text().strip()
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def time_deletes(cluster, path):
    """(count, API server's CPU seconds, median seconds) of dry runs, which are admitted like any delete."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    endpoint = config["clusters"][0]["cluster"]
    trust = ssl.create_default_context(cafile=cluster.folder / endpoint["certificate-authority"])
    connection = http.client.HTTPSConnection(urlsplit(endpoint["server"]).netloc, context=trust)
    connection.connect()
    headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
    times, before = [], cpu_seconds(cluster)
    while sum(times) < SECONDS_EACH:
        start = time.perf_counter()
        connection.request("DELETE", f"{path}?dryRun=All", headers=headers)
        response = connection.getresponse()
        text = response.read()
        times.append(time.perf_counter() - start)
        assert response.status == 200, text
    connection.close()
    return len(times), cpu_seconds(cluster) - before, statistics.median(times)


def tell_policy(kube, annotations, data):
    metadata = {"name": FLOOR[2], "annotations": annotations, "managedFields": [{}]}
    version = kube.request("PUT", path_of(*FLOOR), {"metadata": metadata, "data": data})["metadata"]["resourceVersion"]
    eventually(lambda: f"-{version}." in kube.refusal(*PROBE, dryRun="All"))


def unrelated_delete_ratio(cluster, kube, agents):
    """Leaves no agent and no guard. All its namespaces end alike, which is the policy's worst case."""
    agents.clear()
    run = secrets.token_hex(2)
    home, *others = (f"team{run}-{number}-prod" for number in range(NAMESPACES + 1))
    for ns in (home, *others):
        kube.create("Namespace", None, ns)
    releases = [Release(None, kube, ns, "db") for ns in others]
    for release in releases:
        hooks = [f"drain-shard-{number}" for number in range(NAMES_EACH)]
        release.write_record(1, forged_record(release, claims=["data"], hooks=hooks))
    kinds = {"a Secret": "Secret", "a claim": "PersistentVolumeClaim"}
    kube.create("Secret", home, "unrelated")
    kube.create("PersistentVolumeClaim", home, "unrelated", CLAIM)

    agent = agents.make().start()
    full = kube.get(*FLOOR)
    names = sum(entry.startswith("h") for release in releases for entry in policy_entries(kube, release))
    agent.stop()
    kube.delete(*WEBHOOK)

    samples = {(kind, guarded): [] for kind in kinds for guarded in (False, True)}
    for round_number in range(ROUNDS):
        for guarded in (True, False) if round_number % 2 else (False, True):
            tell_policy(kube, *((full["metadata"].get("annotations"), full["data"]) if guarded else ({}, {})))
            for label, kind in kinds.items():
                samples[label, guarded].append(time_deletes(cluster, path_of(kind, home, "unrelated")))

    agents.clear()
    for release in releases:
        release.delete_records()

    def describe(label):
        none, many = (list(zip(*samples[label, guarded])) for guarded in (False, True))
        cpu_none, cpu_many = (sum(cpu) / sum(counts) for counts, cpu, _ in (none, many))
        time_ratio = statistics.median(b / a for a, b in zip(none[2], many[2]))
        return f"{label}: {cpu_many / cpu_none:.2f}× the CPU ({cpu_many * 1000:.1f} ms), {time_ratio:.2f}× the time"

    return f"with {names:,} names; " + "; ".join(map(describe, kinds))
