"""Calls the webhook as the API server does, from many connections at once."""

import base64
import http.client
import json
import ssl
import uuid
from urllib.parse import urlsplit

from harness.belay import WEBHOOK

CALLERS, BURSTS = 50, 40


def deletion_review(live):
    group, _, version = live["apiVersion"].rpartition("/")
    request = {
        "uid": str(uuid.uuid4()),
        "kind": {"group": group, "version": version, "kind": live["kind"]},
        "operation": "DELETE",
        "userInfo": {"username": "bench"},
        "oldObject": live,
        "options": {"propagationPolicy": "Background"},
    }
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).encode()


def verdict_times(agent, target, allowed):
    """From the agent's histogram: the bounds of the buckets that hold the median and the 99th percentile."""
    client = agent.kube.get(*WEBHOOK)["webhooks"][0]["clientConfig"]
    url, trust = urlsplit(client["url"]), ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    connections = [http.client.HTTPSConnection(url.netloc, context=trust) for _ in range(CALLERS)]
    for connection in connections:
        connection.connect()
    review, before = deletion_review(agent.kube.get(*target)), agent.metrics()
    for _ in range(BURSTS):
        for connection in connections:
            connection.request("POST", url.path, review)
        for connection in connections:
            assert json.load(connection.getresponse())["response"]["allowed"] == allowed
    for connection in connections:
        connection.close()

    after = agent.metrics()
    buckets = {float(key.split('"')[1]): after[key] - before[key] for key in after if "verdict_seconds_bucket" in key}
    assert max(buckets.values()) == CALLERS * BURSTS
    median, p99 = (min(bound for bound, n in buckets.items() if n >= share * CALLERS * BURSTS) for share in (0.5, 0.99))
    return f"median within {median * 1000:g} ms, p99 within {p99 * 1000:g} ms"
