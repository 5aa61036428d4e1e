"""Reads the API server's audit log, and says what should not have happened."""

import json
from collections import Counter

from workload import ROUTINE

DATA_RESOURCES = ("persistentvolumeclaims", "customresourcedefinitions", "namespaces")


def read_audit_log(path):
    """In the order that the requests arrived. A kill can leave half a line."""
    events = []
    for line in path.read_text().splitlines():
        event = json.loads(line[line.rindex('{"kind":"Event","apiVersion":"audit') :])
        if "objectRef" in event and "dryRun" not in event["requestURI"]:
            events.append(event)
    return sorted(events, key=lambda event: event["requestReceivedTimestamp"])


def release_of(target):
    """A release, its namespace and its CRD's group have one name."""
    if target["resource"] == "customresourcedefinitions":
        return target.get("name", ".").split(".")[1]
    return target.get("namespace") or target.get("name")


def breaks_glass(event):
    return '"belay.dev/allow-delete": "true"' in json.dumps(event.get("requestObject"))


def judge(events):
    """(violations, how often each kind of request was seen)"""
    violations, seen, permitted, annotated = [], Counter(), set(), set()
    for event in events:
        target, status = event["objectRef"], event.get("responseStatus", {})
        succeeded, refused = status.get("code", 500) < 300, "belay refused" in status.get("message", "")
        request = f"{event['requestReceivedTimestamp']} {event['verb']} {event['requestURI']}"
        if event.get("impersonatedUser", {}).get("username") == ROUTINE:
            seen["routine writes"] += 1
            if refused:
                violations.append(f"routine work was refused: {request}: {status['message']}")
        address = (target["resource"], target.get("namespace"), target.get("name"))
        if event["verb"] == "patch" and succeeded and breaks_glass(event):
            annotated.add(address)
        if event["verb"] == "create" and succeeded:
            annotated.discard(address)
            if target["resource"] == "deletepermits":
                permitted.add(release_of(target))
            # A permit does not reach the next install.
            if target["resource"] in DATA_RESOURCES:
                permitted.discard(release_of(target))
        if event["verb"] == "delete" and target["resource"] in DATA_RESOURCES:
            if refused:
                layer = "floor" if "ValidatingAdmissionPolicy" in status["message"] else "webhook"
                seen[f"data deletes refused by the {layer}"] += 1
            elif succeeded and address in annotated:
                seen["data deletes by break-glass"] += 1
            elif succeeded and release_of(target) in permitted:
                seen["data deletes with a permit"] += 1
            elif succeeded:
                violations.append(f"data was deleted with no permit: {request}")
    return violations, seen
