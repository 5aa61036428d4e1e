"""Helm 3 and Helm 4, and one release as a test sees it."""

import base64
import gzip
import json

from harness.process import CHARTS, TOOLS, Background, environment, eventually, run


class Helm:
    def __init__(self, major, cluster, home):
        self.major = major
        self.atomic = "--atomic" if major == 3 else "--rollback-on-failure"
        self._program = (TOOLS / f"helm{major}").resolve()
        self._env = environment(
            KUBECONFIG=cluster.kubeconfig,
            HOME=home,
            HELM_CACHE_HOME=home / "cache",
            HELM_CONFIG_HOME=home / "config",
            HELM_DATA_HOME=home / "data",
        )
        self._spawned = []

    def run(self, *arguments, expect=0):
        return run([self._program, *arguments], self._env, expect)

    def spawn(self, *arguments):
        self._spawned.append(Background([self._program, *arguments], self._env))
        return self._spawned[-1]

    def kill_spawned(self):
        for process in self._spawned:
            process.kill()


def wrap(payload):
    """A record's data.release for these bytes."""
    return base64.b64encode(base64.b64encode(payload)).decode()


def encode_record(record):
    return wrap(gzip.compress(json.dumps(record).encode()))


def forged_record(release, claims=(), hooks=()):
    """The data.release of a deployed first revision that lists these claims and pre-delete Jobs."""

    def manifest(version, kind, name):
        return f"---\napiVersion: {version}\nkind: {kind}\nmetadata:\n  name: {name}\n"

    record = {
        "name": release.name,
        "namespace": release.ns,
        "version": 1,
        "info": {"status": "deployed", "first_deployed": "2025-01-01T00:00:00Z"},
        "chart": {"metadata": {"name": "forged", "version": "1.0.0"}},
        "manifest": "".join(manifest("v1", "PersistentVolumeClaim", name) for name in claims),
        "hooks": [{"name": name, "manifest": manifest("batch/v1", "Job", name), "events": ["pre-delete"]} for name in hooks],
    }
    return encode_record(record)


def decode_record(secret):
    payload = base64.b64decode(base64.b64decode(secret["data"]["release"]))
    return json.loads(gzip.decompress(payload) if payload.startswith(b"\x1f\x8b") else payload)


class Release:
    """Keywords are chart values. An upgrade starts from the values of the install, not of other upgrades."""

    def __init__(self, helm, kube, ns, name, chart="app"):
        self.helm, self.kube, self.ns, self.name = helm, kube, ns, name
        self.chart = CHARTS / chart
        self.values = {}
        # These three are arguments for Kube's methods.
        self.claim = ("PersistentVolumeClaim", ns, f"{name}-data")
        self.crd = ("CustomResourceDefinition", None, f"widgets.{name}.example.com")
        self.deployment = ("Deployment", ns, name)
        self.widget_kind = f"{name}.example.com/v1/Widget"

    def _apply(self, verb, flags, values):
        if verb == "install":
            self.values = values
        settings = [f"--set-json={key}={json.dumps(value)}" for key, value in {**self.values, **values}.items()]
        return [verb, self.name, self.chart, "-n", self.ns, *settings, *flags]

    def install(self, *flags, expect=0, **values):
        result = self.helm.run(*self._apply("install", flags, values), expect=expect)
        if values.get("statefulSet") and expect == 0:
            eventually(lambda: self.kube.get("PersistentVolumeClaim", self.ns, f"data-{self.name}-0"))
        return result

    def upgrade(self, *flags, expect=0, **values):
        return self.helm.run(*self._apply("upgrade", flags, values), expect=expect)

    def rollback(self, revision, expect=0):
        return self.helm.run("rollback", self.name, revision, "-n", self.ns, expect=expect)

    def uninstall(self, *flags, expect=0):
        return self.helm.run("uninstall", self.name, "-n", self.ns, "--timeout=20s", *flags, expect=expect)

    def start_waiting(self, verb, **values):
        """Starts an install or upgrade that holds a claim, and returns Helm once it is only waiting."""
        message = f"waiting {verb}"
        process = self.helm.spawn(*self._apply(verb, ["--wait"], {"pvc": True, "message": message, **values}))
        wanted = [self.claim, self.deployment] if self.values.get("deployment", True) else [self.claim]

        def applied():
            assert process.running, process.output
            return self.message() == message and all(self.kube.get(*each) for each in wanted)

        eventually(applied)
        return process

    def start_uninstall(self):
        """Starts an uninstall, and returns Helm once it is waiting for the pre-delete Job."""
        process = self.helm.spawn("uninstall", self.name, "-n", self.ns)

        def waiting():
            assert process.running, process.output
            return self.hook("pre-delete")

        eventually(waiting)
        return process

    def hook(self, event):
        return self.kube.get("Job", self.ns, f"{self.name}-{event}")

    def message(self):
        config = self.kube.get("ConfigMap", self.ns, self.name)
        return config and config["data"]["message"]

    def generated_password(self):
        secret = self.kube.get("Secret", self.ns, f"{self.name}-password")
        return secret and secret["data"]["password"]

    def identity(self):
        """What a reinstall would change."""
        return {**self.uids(), "password": self.generated_password()}

    def is_deployed(self, message):
        statuses = {revision: secret["metadata"]["labels"]["status"] for revision, secret in self.secrets().items()}
        assert statuses and statuses[max(statuses)] == "deployed" and self.message() == message, statuses
        return True

    def add_widget(self):
        eventually(lambda: self.kube.create(self.widget_kind, self.ns, "precious"))

    def uids(self):
        """Kind/name to UID, for the namespace's and the release's objects that are not being deleted."""
        found = [
            (kind, item)
            for kind in ("ConfigMap", "PersistentVolumeClaim", "Deployment", "StatefulSet", self.widget_kind)
            for item in self.kube.list(kind, self.ns)
        ]
        for kind, ns, name in (self.crd, ("ValidatingWebhookConfiguration", None, self.name)):
            found.append((kind, self.kube.get(kind, ns, name)))
        return {
            f"{kind.split('/')[-1]}/{item['metadata']['name']}": item["metadata"]["uid"]
            for kind, item in found
            if item and "deletionTimestamp" not in item["metadata"]
            if item["metadata"]["name"] != "kube-root-ca.crt"
        }

    def secret(self, revision):
        """Arguments for Kube's methods."""
        return "Secret", self.ns, f"sh.helm.release.v1.{self.name}.v{revision}"

    def secrets(self):
        items = self.kube.list("Secret", self.ns, labelSelector=f"owner=helm,name={self.name}")
        return {int(item["metadata"]["labels"]["version"]): item for item in items}

    def records(self):
        return {revision: decode_record(secret) for revision, secret in self.secrets().items()}

    def statuses(self):
        """Revision to status. The label and the record must agree."""
        statuses = {}
        for revision, secret in self.secrets().items():
            statuses[revision] = secret["metadata"]["labels"]["status"]
            assert decode_record(secret)["info"]["status"] == statuses[revision]
        return statuses

    def await_statuses(self, expected):
        def reached():
            statuses = self.statuses()
            assert statuses == expected, f"the records are {statuses}, not {expected}"
            return True

        eventually(reached)

    def snapshot(self):
        """Differs after any write to a record, and after any object's deletion."""
        versions = {revision: item["metadata"]["resourceVersion"] for revision, item in self.secrets().items()}
        return {**self.uids(), **versions}

    def edit_record(self, revision, edit):
        """Calls edit(record), and stores the result with a status label to match."""
        record = self.records()[revision]
        edit(record)
        labels = {"status": record["info"]["status"]}
        patch = {"metadata": {"labels": labels}, "data": {"release": encode_record(record)}}
        self.kube.patch(*self.secret(revision), patch)

    def set_status(self, revision, status):
        self.edit_record(revision, lambda record: record["info"].update(status=status))

    def write_record(self, revision, data):
        """Creates a Secret that looks like a deployed record and has `data` as its data.release."""
        labels = {"owner": "helm", "name": self.name, "status": "deployed", "version": str(revision)}
        fields = {"metadata": {"labels": labels}, "type": "helm.sh/release.v1", "data": {"release": data}}
        self.kube.create(*self.secret(revision), fields)

    def delete_records(self):
        for revision in self.secrets():
            self.kube.delete(*self.secret(revision))

    def assert_upgrades_in_place(self, uids):
        self.upgrade(message="upgraded in place")
        assert self.message() == "upgraded in place"
        statuses = self.statuses()
        assert statuses[max(statuses)] == "deployed", statuses
        assert self.uids() == uids
