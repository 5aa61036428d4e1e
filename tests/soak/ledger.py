"""What the agent has acknowledged, which its journal must never lose."""

import json
import threading
import uuid
from collections import defaultdict

KEPT_EVENTS = 1000


class Ledger:
    def __init__(self, agent):
        self._cli = agent.cli
        # Named, so that no command falls back on a journal of its own.
        self._agent = ("--agent", f"127.0.0.1:{agent.grpc_port}")
        self._events = defaultdict(set)
        self._permits = defaultdict(set)
        # Held while the journal is rebuilt.
        self.lock = threading.Lock()
        self.acknowledged = 0
        self.lost = []

    def permit(self, release):
        """Makes a permit through the agent. Fails an assertion when it cannot."""
        reason = uuid.uuid4().hex
        with self.lock:
            self._cli.permit(release, "--reason", reason, *self._agent)
            self._permits[release.name].add(reason)

    def read(self, release):
        """Compares the release's events with those seen before. False when the agent does not answer."""
        with self.lock:
            result = self._cli.on(release, "history", "-o", "json", *self._agent, expect=None)
            if result.returncode != 0:
                return False
            listed = json.loads(result.stdout).get("events", [])
            events = {tuple(str(each.get(field, "")) for field in ("time", "kind", "revision", "what", "why")) for each in listed}
            aged_out = listed[0]["time"] if len(listed) == KEPT_EVENTS else ""
            self.lost += [(release.name, *each) for each in self._events[release.name] - events if each[0] > aged_out]
            reasons = {each.get("why") for each in listed if each["kind"] == "permit"}
            self.lost += [(release.name, "permit", each) for each in self._permits.pop(release.name, set()) - reasons]
            self.acknowledged += len(events - self._events[release.name])
            self._events[release.name] = events
            return True
