"""Users who lose their data: one restores it, and one leaves it to expire."""

import json
import secrets
import time

from disks import Violation
from harness.kube import path_of
from harness.ledger import CLAIM, PlainRelease, claim, stateful_set
from harness.teardown import thing
from harness.trash import LABEL, password, secret
from workload import User

KEEP_SECONDS = 6


class Loser(User):
    """A release whose claims are `claims`, and the ways to lose them."""

    keep_for: str | None = None

    def __init__(self, ns, helm, world, generator):
        super().__init__(helm, world, generator)
        self.release = PlainRelease(self.helm, self.kube, ns, ns, world.folder / "charts")
        self.namespace = ("Namespace", None, ns)
        self.claims, self.listed = [], []

    def install(self):
        """Returns the disks that its claims then have."""
        self.ensure(*self.namespace)
        self.upgrade()
        return self.provide(self.claims, self.keep_for)

    def uninstall(self):
        self.remove(self.listed)

    def break_glass(self, claims):
        def delete(address, uid):
            found = self.kube.get(*address)
            if found and found["metadata"]["uid"] == uid:
                self.kube.patch(*address, {"metadata": {"uid": uid, "annotations": {"belay.dev/allow-delete": "true"}}})
                self.before_deletion([address])
                self.kube.request("DELETE", path_of(*address), {"preconditions": {"uid": uid}})
                return False
            return True

        for address in claims:
            uid = self.persist(lambda: self.kube.get(*address))["metadata"]["uid"]
            self.persist(lambda: delete(address, uid))

    def delete_namespace(self):
        def permit_and_delete():
            if self.kube.is_live(*self.namespace):
                if self.release.secrets():
                    self.ledger.permit(self.release)
                self.kube.delete(*self.namespace)
            return not self.kube.get(*self.namespace)

        if self.random.random() < 0.5:
            self.uninstall()
            self.persist(lambda: self.ledger.permit(self.release) is None)
        self.persist(permit_and_delete)

    def belay(self, *arguments):
        """Fails an assertion unless the command succeeds."""
        with self.ledger.in_use():
            return self.cli.run(*arguments, self.release.name, "-n", self.release.ns, *self.ledger.agent)

    def empty_trash(self, disks):
        def empty():
            self.belay("trash", "empty", "--yes")
            time.sleep(1)
            return all(disk.erased for disk in disks)

        for disk in disks:
            disk.due = min(disk.due, time.monotonic())
        self.persist(empty)
        self.done["disks emptied"] += len(disks)


class Restorer(Loser):
    """A database with a password, a claim in its chart and one that its StatefulSet makes."""

    def begin(self):
        ns = self.release.ns
        self.listed = [(CLAIM, ns, "uploads")]
        self.claims = [*self.listed, (CLAIM, ns, "data-db-0")]
        self.password = secrets.token_hex(8)
        self.use_chart(self.password)
        self.own = self.install()
        # The empty disks that restores have put in the trash.
        self.displaced = set()
        self.rebuilds = self.ledger.rebuilds

    def use_chart(self, word):
        self.release.of(claim("uploads"), secret("login", word), thing("ConfigMap", "settings", data={"for": word}), stateful_set("db"))

    def act(self):
        for disk in self.own:
            disk.write()
        # A plan puts fresh copies in the journal.
        if self.disks.marked:
            self.persist(lambda: self.belay("restore", "--dry-run"))
        ways = [self.uninstall, self.lose_claims, self.delete_namespace, self.reinstall_empty]
        way = ways[self.turn % len(ways)]
        self.note(way.__name__)
        way()
        self.restore()
        self.compare()
        self.done[f"restores after {way.__name__}"] += 1
        self.upgrade_in_place()
        if self.displaced and self.random.random() < 0.5 or self.rebuilds != self.ledger.rebuilds:
            self.rebuilds = self.ledger.rebuilds
            self.empty_trash(self.displaced)
            self.displaced = set()

    def lose_claims(self):
        self.break_glass(self.random.sample(self.claims, self.random.randint(1, 2)))
        # The StatefulSet may have made its claim again.
        if self.persist(lambda: [self.kube.get(*self.claims[1])])[0]:
            self.displaced |= set(self.provide(self.claims[1:])) - set(self.own)

    def reinstall_empty(self):
        self.random.choice([self.uninstall, self.uninstall, self.delete_namespace])()
        self.use_chart(secrets.token_hex(8))
        self.displaced |= set(self.install()) - set(self.own)

    def restore(self, *flags):
        def attempt():
            for disk in self.own:
                disk.check()
            self.done["restore commands"] += 1
            return self.belay("restore", "--yes", "--timeout=60s", *flags)

        self.restoring = [f"/namespaces/{self.release.ns}/", *(f"/persistentvolumes/{disk.name}" for disk in self.own)]
        try:
            output = self.persist(attempt).output
        finally:
            self.restoring = []
        self.note(output)
        self.done["restores that a new agent resumed"] += "the agent has restarted" in output

    def misplaced(self):
        return self.persist(lambda: [[disk for disk in self.own if self.disks.behind(disk.claim)[0] != disk.contents]])[0]

    def compare(self):
        # A journal that was rebuilt no longer knows which volumes an earlier restore has passed over.
        rebuilt = self.rebuilds != self.ledger.rebuilds
        for disk in self.own:
            if rebuilt and disk in self.misplaced():
                self.excuse("needed --from after a rebuilt journal")
                self.restore("--from", disk.name)
        for disk in self.misplaced():
            raise Violation(f"after a restore, {disk.claim[2]} does not have the bytes of {disk}")
        self.done["disks compared after a restore"] += len(self.own)

        def state():
            volumes = [self.disks.behind(each)[1] for each in self.claims]
            login, settings, workload = (self.kube.get(kind, ns, name) for kind, name in objects)
            return {
                "password": login and password(self.kube, ns, "login"),
                "settings": settings and settings["data"]["for"],
                "replicas": workload and workload["spec"]["replicas"],
                "volumes": {(each["metadata"]["labels"].get(LABEL), each["spec"]["persistentVolumeReclaimPolicy"]) for each in volumes},
                "record": [status for _, status in sorted(self.release.statuses().items())][-1:],
            }

        ns, objects = self.release.ns, [("Secret", "login"), ("ConfigMap", "settings"), ("StatefulSet", "db")]
        wanted = {"password": self.password, "settings": self.password, "replicas": 1}
        wanted |= {"volumes": {("marked", "Delete")}, "record": ["deployed"]}
        wrong = {name: found for name, found in self.persist(state).items() if found != wanted[name]}
        if wrong and rebuilt:
            self.excuse(f"wrong {', '.join(wrong)} after a rebuilt journal")
        elif wrong:
            raise Violation(f"after a restore it has {wrong}, and should have {wanted}")

    def excuse(self, what):
        self.done[what] += 1
        self.note(what)
        print(f"{self.release.name}: {what}", flush=True)

    def upgrade_in_place(self):
        self.use_chart(self.password)
        if self.install() != self.own:
            raise Violation("an upgrade after a restore changed its disks")


class Expirer(Loser):
    """Caches, which a policy keeps in the trash for some seconds."""

    keep_for = f"{KEEP_SECONDS}s"

    def begin(self):
        ns = self.release.ns
        self.claims = self.listed = [(CLAIM, ns, f"cache-{each}") for each in "ab"]
        spec = {"selector": {"namespaces": [ns]}, "trash": {"keepFor": self.keep_for}}
        self.ensure("ReleasePolicy", None, ns, {"spec": spec})
        self.release.of(*(claim(each[2]) for each in self.claims))
        self.own = self.install()

    def before_deletion(self, claims):
        now = time.monotonic()
        for disk in self.own:
            if disk.claim in claims and self.kube.is_live(*disk.claim):
                disk.due = now + KEEP_SECONDS

    def act(self):
        def journal_losses():
            return self.ledger.rebuilds + self.ledger.unsaved_deaths

        lost, losses = self.own, journal_losses()
        self.random.choice([self.uninstall, lambda: self.break_glass(self.claims)])()
        # New claims take the names while the old disks wait.
        self.own = self.install()

        def settled():
            time.sleep(1)
            left = {disk.name for disk in lost if not disk.erased}
            if not left or losses == journal_losses():
                return not left
            rows = json.loads(self.belay("trash", "-o", "json").stdout).get("volumes", [])
            return left <= {row["volume"] for row in rows if row["expiry"] == "inherited"}

        self.persist(settled)
        # What the journal has no entry for never expires.
        inherited = [disk for disk in lost if not disk.erased]
        self.done["disks expired"] += len(lost) - len(inherited)
        self.done["disks that the journal inherited"] += len(inherited)
        if inherited:
            self.empty_trash(inherited)
