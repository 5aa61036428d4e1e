"""Helm users, who carry on through every fault."""

import time
from collections import Counter
from http.client import HTTPException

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


class User:
    """Calls `begin`, and then `act` until the soak ends."""

    release: Release

    def __init__(self, helm, world, generator):
        self.helm, self.random = Killable(helm), generator
        self.kube, self.cli, self.ledger, self.disks = world.kube, world.cli, world.ledger, world.disks
        self.stopping, self.folder = world.stopping, world.folder
        self.done = Counter()
        self.turn = generator.randrange(100)
        # While `belay restore` runs: what the paths of its objects contain.
        self.restoring = []

    def begin(self):
        raise NotImplementedError

    def act(self):
        raise NotImplementedError

    def end(self):
        pass

    def before_deletion(self, claims):
        pass

    def work(self):
        while not self.stopping.is_set():
            self.act()
            self.turn += 1
            self.ledger.read(self.release)
        self.end()

    def note(self, text):
        with (self.folder / f"{self.release.name}.log").open("a") as log:
            print(time.strftime("%T", time.gmtime()), text, file=log)

    def persist(self, step):
        """Returns the first true result of a step that faults can fail."""
        deadline, failure = time.monotonic() + PATIENCE_SECONDS, ""
        while time.monotonic() < deadline:
            try:
                if result := step():
                    return result
            except (OSError, HTTPException, AssertionError) as error:
                if str(error) != failure:
                    self.note(failure := str(error))
            time.sleep(0.3)
        output = self.helm.process.output[-2000:] if self.helm.process else ""
        raise AssertionError(f"stuck in {step.__qualname__}: {failure}\nHelm last said: {output}")

    def ensure(self, kind, ns, name, fields=None):
        self.persist(lambda: self.kube.get(kind, ns, name) or self.kube.create(kind, ns, name, fields))

    def provide(self, claims, keep_for=None):
        return [self.persist(lambda: self.disks.provide(each, keep_for)) for each in claims]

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

    def remove(self, data):
        """Permits the release's removal, and removes it with these objects."""

        def permit_and_uninstall():
            self.ledger.permit(self.release)
            self.helm.user = PERMITTED
            self.before_deletion(data)
            if not self.release.uninstall():
                # What a Helm that was cut off leaves is the user's to delete.
                for target in data:
                    self.kube.delete(*target)
            return not self.release.secrets()

        def gone():
            return not self.release.secrets() and not any(self.kube.get(*each) for each in data)

        self.persist(lambda: gone() or permit_and_uninstall() and gone())


class Worker(User):
    """Works on one release with data and one without, and sometimes blunders."""

    def __init__(self, ns, helm, world, generator):
        super().__init__(helm, world, generator)
        self.release = Release(self.helm, self.kube, ns, ns)
        self.plain = Release(self.helm, self.kube, ns, "plain")

    def begin(self):
        self.ensure("Namespace", None, self.release.ns)
        self.install()

    def act(self):
        actions = {self.upgrade: 8, self.roll_back: 2, self.come_and_go: 2, self.blunder: 5, self.replace: 1}
        (action,) = self.random.choices(list(actions), list(actions.values()))
        action()
        self.done[action.__name__] += 1

    def end(self):
        self.upgrade()
        assert self.data_uids() == self.uids, f"{self.release.name} has lost data"

    def data_uids(self):
        def read():
            return [self.kube.get(*each) for each in (self.release.claim, self.release.crd)]

        return [each and "deletionTimestamp" not in each["metadata"] and each["metadata"]["uid"] for each in self.persist(read)]

    def install(self):
        # A pre-delete hook ends a refused uninstall at once. Without one Helm goes on to every object.
        self.release.values = {**DATA, "hooks": self.random.choice([{}, {"pre-delete": "ConfigMap"}])}
        self.upgrade()
        self.ensure(self.release.widget_kind, self.release.ns, "precious")
        self.provide([self.release.claim])
        self.uids = self.data_uids()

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
        except (OSError, HTTPException, AssertionError):
            pass  # The audit log has the answer.

    def replace(self):
        """Permits the release's removal, removes it, and installs it anew."""
        self.upgrade()
        assert self.data_uids() == self.uids, f"{self.release.name} has lost data"
        self.remove([self.release.claim, self.release.crd])
        self.install()
