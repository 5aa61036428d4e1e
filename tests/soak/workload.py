"""One Helm user, who works on one release with data and one without, and sometimes blunders."""

import threading
import time
from collections import Counter

from harness.helm import Release

# Each is the user that the audit log shows.
ROUTINE, BLUNDER, PERMITTED = "routine", "blunder", "permitted"
DATA = {"pvc": True, "crd": True, "deployment": False}
PATIENCE_SECONDS = 180


class Killable:
    """Helm, acting as `user`, with its running process at hand."""

    def __init__(self, helm):
        self._helm = helm
        self.user = ROUTINE
        self.process = None

    def run(self, *arguments, expect=None):
        """Whether it succeeded. A fault can fail any command, so `expect` has no say."""
        self.process = self._helm.spawn(*arguments, "--kube-as-user", self.user, "--kube-as-group", "system:masters")
        return self.process.finish(PATIENCE_SECONDS) == 0


class Worker:
    def __init__(self, ns, helm, kube, cli, ledger, generator):
        kube.create("Namespace", None, ns)
        self.helm, self.kube, self.cli, self.ledger, self.random = Killable(helm), kube, cli, ledger, generator
        self.release = Release(self.helm, kube, ns, ns)
        self.plain = Release(self.helm, kube, ns, "plain")
        self.done = Counter()
        self.stopping = threading.Event()

    def work(self):
        actions = {self.upgrade: 8, self.roll_back: 2, self.come_and_go: 2, self.blunder: 5, self.replace: 1}
        while not self.stopping.is_set():
            (action,) = self.random.choices(list(actions), list(actions.values()))
            action()
            self.done[action.__name__] += 1
            self.ledger.read(self.release)
        self.upgrade()
        assert self.data_uids() == self.uids, f"{self.release.name} has lost data"

    def persist(self, step):
        """Returns the first true result of a step that faults can fail."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                if result := step():
                    return result
            except (OSError, AssertionError):
                pass  # The API server is down, or starting.
            time.sleep(0.3)
        raise AssertionError(f"{self.release.name} is stuck in {step.__name__}:\n{self.helm.process.output[-2000:]}")

    def data_uids(self):
        def read():
            return [self.kube.get(*each) for each in (self.release.claim, self.release.crd)]

        return [each and "deletionTimestamp" not in each["metadata"] and each["metadata"]["uid"] for each in self.persist(read)]

    def install(self):
        # A pre-delete hook ends a refused uninstall at once. Without one Helm goes on to every object.
        self.release.values = {**DATA, "hooks": self.random.choice([{}, {"pre-delete": "ConfigMap"}])}
        self.upgrade()

        def add_widget():
            widget = (self.release.widget_kind, self.release.ns, "precious")
            return self.kube.get(*widget) or self.kube.create(*widget)

        self.persist(add_widget)
        self.uids = self.data_uids()

    def upgrade(self):
        """Whatever state the release is in, `belay recover` must make it upgradable."""

        def upgrade_or_recover():
            self.helm.user = ROUTINE
            kept = self.random.sample("abc", 2)
            if self.release.upgrade("--install", "--history-max=3", configMaps=kept, message=str(time.time())):
                return True
            self.cli.recover(self.release, expect=None)
            self.done["recover"] += 1
            return False

        self.persist(upgrade_or_recover)

    def roll_back(self):
        # Twice, because the revision before may be a blunder that got past a dead agent.
        self.upgrade()
        self.upgrade()
        if not self.helm.run("rollback", self.release.name, "-n", self.release.ns, "--history-max=3"):
            self.upgrade()

    def come_and_go(self):
        self.helm.user = ROUTINE
        self.plain.install(deployment=False)
        self.plain.uninstall()

    def blunder(self):
        self.helm.user = BLUNDER
        self.random.choice(
            [
                self.release.uninstall,
                lambda: self.release.uninstall("--no-hooks"),
                lambda: self.release.upgrade("--history-max=3", pvc=False),
                lambda: self.release.upgrade("--history-max=3", crd=False),
                lambda: self.delete(self.release.claim),
                lambda: self.delete(self.release.crd),
                lambda: self.delete(("Namespace", None, self.release.ns)),
            ]
        )()

    def delete(self, target):
        try:
            self.kube.delete(*target)
        except (OSError, AssertionError):
            pass  # The audit log has the answer.

    def replace(self):
        """Permits the release's removal, removes it, and installs it anew."""
        self.upgrade()
        assert self.data_uids() == self.uids, f"{self.release.name} has lost data"

        def permit_and_uninstall():
            self.ledger.permit(self.release)
            self.helm.user = PERMITTED
            if not self.release.uninstall():
                # What a Helm that was cut off leaves is the user's to delete.
                for target in (self.release.claim, self.release.crd):
                    self.kube.delete(*target)
            return not self.release.secrets()

        def data_gone():
            return not self.kube.get(*self.release.claim) and not self.kube.get(*self.release.crd)

        self.persist(lambda: permit_and_uninstall() and data_gone())
        self.install()
