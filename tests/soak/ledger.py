"""What the agent has acknowledged, which its journal must never lose."""

import json
import threading
import uuid
from collections import defaultdict
from contextlib import contextmanager

KEPT_EVENTS = 1000


class Ledger:
    def __init__(self, agent):
        self._cli = agent.cli
        # Named, so that no command falls back on a journal of its own.
        self.agent = ("--agent", f"127.0.0.1:{agent.grpc_port}")
        self._events = defaultdict(set)
        self._permits = defaultdict(set)
        self._turn, self._users, self._rebuilding = threading.Condition(), 0, False
        self.rebuilds = self.unsaved_deaths = 0
        self.lost = []
        self._seen = set()

    @property
    def acknowledged(self):
        return len(self._seen)

    @contextmanager
    def in_use(self):
        """No rebuild of the journal overlaps this."""
        with self._turn:
            self._turn.wait_for(lambda: not self._rebuilding)
            self._users += 1
        try:
            yield
        finally:
            with self._turn:
                self._users -= 1
                self._turn.notify_all()

    @contextmanager
    def rebuilding(self):
        with self._turn:
            self._rebuilding = True
            self._turn.wait_for(lambda: self._users == 0)
        try:
            yield
        finally:
            with self._turn:
                self._rebuilding = False
                self.rebuilds += 1
                self._turn.notify_all()

    def permit(self, release):
        """Makes a permit through the agent. Fails an assertion when it cannot."""
        reason = uuid.uuid4().hex
        with self.in_use():
            self._cli.permit(release, "--reason", reason, *self.agent)
            self._permits[release.name].add(reason)

    def read(self, release):
        """Compares the release's events with those seen before. False when the agent does not answer."""
        with self.in_use():
            result = self._cli.on(release, "history", "-o", "json", *self.agent, expect=None)
            if result.returncode != 0:
                return False
            listed = json.loads(result.stdout).get("events", [])
            events = {tuple(str(each.get(field, "")) for field in ("time", "kind", "revision", "what", "why")) for each in listed}
            aged_out = listed[0]["time"] if len(listed) == KEPT_EVENTS else ""
            self.lost += [(release.name, *each) for each in self._events[release.name] - events if each[0] > aged_out]
            reasons = {each.get("why") for each in listed if each["kind"] == "permit"}
            self.lost += [(release.name, "permit", each) for each in self._permits.pop(release.name, set()) - reasons]
            self._seen.update((release.name, each) for each in events)
            self._events[release.name] = events
            return True
