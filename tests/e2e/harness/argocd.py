"""Argo CD's objects, written as its controller writes them, and an operator of the shape of OpenShift AI."""

import contextlib
import copy
import datetime
import json
import secrets
import threading

import yaml

from harness.belay import policy_entries
from harness.engines import installed, kubeconfig, loose_crd
from harness.kube import ApiError, path_of
from harness.process import BELAY, ROOT, Background, environment, eventually

DEPLOY = ROOT / "deploy/argocd"
HOME = "argocd"
APPLICATION = "argoproj.io/v1alpha1/Application"
IN_CLUSTER = "https://kubernetes.default.svc"
CASCADE = "resources-finalizer.argocd.argoproj.io"
PRE_DELETE = "pre-delete-finalizer.argocd.argoproj.io"
TRACKING = "argocd.argoproj.io/tracking-id"
OPTIONS = "argocd.argoproj.io/sync-options"
HOOK = "argocd.argoproj.io/hook"
CLAIM = "PersistentVolumeClaim"
OLM = "operators.coreos.com/v1alpha1"


def manifest(kind, ns, name, annotations=None, **fields):
    version, _, bare_kind = kind.rpartition("/")
    metadata = {"name": name, **({"namespace": ns} if ns else {})}
    if annotations:
        metadata["annotations"] = annotations
    return {"apiVersion": version or "v1", "kind": bare_kind, "metadata": metadata, **fields}


def claim(ns, name="data", annotations=None):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return manifest(CLAIM, ns, name, annotations, spec=spec)


def config(ns, name="settings", annotations=None, **data):
    return manifest("ConfigMap", ns, name, annotations, data=data)


def pod_template(name, **spec):
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "app"}], **spec}}


def deployment(ns, name="web"):
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name)}
    return manifest("apps/v1/Deployment", ns, name, spec=spec)


def job(ns, name, annotations):
    spec = {"backoffLimit": 0, "template": pod_template(name, restartPolicy="Never")}
    return manifest("batch/v1/Job", ns, name, annotations, spec=spec)


def address(item):
    """(kind, namespace, name), as Kube takes them."""
    return f"{item['apiVersion']}/{item['kind']}", item["metadata"].get("namespace"), item["metadata"]["name"]


def identity(item):
    kind, ns, name = address(item)
    group, _, version = item["apiVersion"].rpartition("/")
    return {"group": group, "version": version, "kind": item["kind"], "namespace": ns or "", "name": name}


def now():
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Application:
    """An Application and the part of the controller that serves it. `ns` and `name` are belay's for it."""

    def __init__(self, kube, destination, ns=HOME, name=None, label=None, cluster=None):
        self.kube, self.destination, self.ns, self.label = kube, destination, ns, label
        self.name = name or f"app-{secrets.token_hex(4)}"
        self.instance = self.name if ns == HOME else f"{ns}_{self.name}"
        self.address = (APPLICATION, ns, self.name)
        self.objects, self.history = [], []
        self.source = {"repoURL": "https://git.example.com/deploy.git", "path": "apps/shop"}
        self.cluster = {"name": cluster} if cluster else {"server": IN_CLUSTER}

    def create(self, finalizers=(CASCADE,), **spec):
        destination = {**self.cluster, "namespace": self.destination}
        spec = {"project": "default", "source": self.source, "destination": destination, **spec}
        self.kube.create(*self.address, {"metadata": {"finalizers": list(finalizers)}, "spec": spec})
        self.history = []
        return self

    def get(self):
        return self.kube.get(*self.address)

    def patch(self, **fields):
        self.kube.patch(*self.address, fields)

    def stamped(self, item):
        item = copy.deepcopy(item)
        metadata, it = item["metadata"], identity(item)
        if item["kind"] == "CustomResourceDefinition":
            return item
        if self.label:
            metadata.setdefault("labels", {})[self.label] = self.instance
        else:
            place = f"{it['namespace'] or self.destination}/{it['name']}"
            metadata.setdefault("annotations", {})[TRACKING] = f"{self.instance}:{it['group']}/{it['kind']}:{place}"
        return item

    def apply(self, item):
        """Returns why admission refused, or ""."""
        item = self.stamped(item)
        noted = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(item)}
        item["metadata"].setdefault("annotations", {}).update(noted)
        try:
            (self.kube.patch if self.kube.get(*address(item)) else self.kube.create)(*address(item), item)
        except ApiError as error:
            return str(error)
        return ""

    def remove(self, item):
        """Deletes as Argo CD does. Returns why admission refused, or ""."""
        if not self.kube.get(*address(item)):
            return ""
        return self.kube.refusal(*address(item), propagationPolicy="Foreground")

    def sync(self, *objects, health="Healthy", phase="Succeeded"):
        """Prunes, applies and reports. Returns the prunes that were refused, which fail the sync."""
        wanted = [address(item) for item in objects]
        extra = [item for item in self.objects if address(item) not in wanted]
        refusals = list(filter(None, map(self.remove, extra)))
        for item in objects:
            assert not (refusal := self.apply(item)), refusal
        extra = [item for item in extra if self.kube.is_live(*address(item))]
        self.objects = [*objects, *extra]
        revision, time = secrets.token_hex(20), now()
        succeeded = phase == "Succeeded" and not refusals
        if succeeded:
            self.history.append({"id": len(self.history), "revision": revision, "source": self.source, "deployedAt": time})
        resources = [{**identity(item), "status": "Synced"} for item in objects]
        resources += [{**identity(item), "status": "OutOfSync", "requiresPruning": True} for item in extra]
        state = {
            "phase": "Succeeded" if succeeded else "Failed",
            "message": "" if succeeded else "one or more objects failed to apply",
            "operation": {"sync": {"revision": revision}},
            "syncResult": {"revision": revision},
            "finishedAt": time,
        }
        status = {
            "resources": resources,
            "history": self.history,
            "operationState": state,
            "sync": {"status": "Synced" if succeeded else "OutOfSync", "revision": revision},
            "health": {"status": health},
            "reconciledAt": time,
        }
        self.patch(status=status)
        return refusals

    def delete(self):
        self.kube.delete(*self.address)

    def drop_finalizer(self, finalizer):
        kept = [each for each in self.get()["metadata"]["finalizers"] if each != finalizer]
        self.patch(metadata={"finalizers": kept})

    def cascade(self):
        """One pass of the controller over an Application that is being deleted. Returns the refusals."""
        doomed = [
            item
            for item in self.objects
            if item["kind"] != "CustomResourceDefinition"
            and "Delete=false" not in item["metadata"].get("annotations", {}).get(OPTIONS, "")
            and self.kube.get(*address(item))
        ]
        if not doomed:
            self.drop_finalizer(CASCADE)
        if not all(self.kube.is_live(*address(item)) for item in doomed):
            return []
        return list(filter(None, map(self.remove, doomed)))

    def cascade_to_the_end(self):
        eventually(lambda: not self.get() or (self.cascade() and False), timeout=90)

    def belays_hook(self):
        """The ServiceAccount and the Job of deploy/argocd."""
        items = list(yaml.safe_load_all((DEPLOY / "pre-delete-hook.yaml").read_text().replace("shop", self.name)))
        for item in items:
            item["metadata"]["namespace"] = self.destination
        return items

    def run_belays_hook(self, cluster, folder):
        """Plays the kubelet: runs the Job's command under its account, which must exist."""
        account, hook = self.belays_hook()
        token = self.kube.request("POST", path_of(*address(account)) + "/token", {"spec": {}})["status"]["token"]
        (folder / "hook").write_text(kubeconfig(cluster, token))
        (container,) = hook["spec"]["template"]["spec"]["containers"]
        command = [BELAY, *container["command"][1:], *container["args"]]
        return Background(command, environment(KUBECONFIG=folder / "hook"))

    def await_guarded(self, belay, level="Protected", **fields):
        """Waits until the agent has it as it stands, and the API server shows the agent its objects' deletes."""

        def known():
            belay.on(self, "status")
            return True

        eventually(known)
        belay.await_status(self, level=level, **fields)
        if level == "Protected":
            eventually(lambda: policy_entries(self.kube, self))
        # A permit returns once the guard in the API server is up to date. This one is for no release.
        belay.run("permit", "nothing", "-n", self.destination, "--for", "1s", "--yes")
        return self


def olm_crds():
    return [loose_crd(f"{OLM}/{kind}") for kind in ("Subscription", "OperatorGroup", "ClusterServiceVersion")]


class Platform:
    """What OLM and an operator make for an Application's Namespace, Subscription and top-level resource.

    A real operator takes minutes over a finalizer, and loses its Pod within seconds of its namespace's deletion.
    This one takes a moment, and stops as soon as its namespace or its Deployment is being deleted.
    """

    FINALIZER = "platform.example.com/cleanup"
    MOMENT = 0.3

    def __init__(self, kube, users_ns):
        self.kube, self.users_ns, self.ns = kube, users_ns, f"{users_ns}-operator"
        group = f"{users_ns}.example.com"
        self.top_kind, self.notebook_kind = f"{group}/v1/Platform", f"{group}/v1/Notebook"
        self.crds = [loose_crd(self.top_kind, namespaced=False), loose_crd(self.notebook_kind)]
        self.top = (self.top_kind, None, "default")
        self.notebook = (self.notebook_kind, users_ns, "thesis")
        self.version = (f"{OLM}/ClusterServiceVersion", self.ns, "platform.v1")
        self.webhook = ("ValidatingWebhookConfiguration", None, users_ns)
        self.finalized = []
        self._stop = threading.Event()

    def manifests(self):
        return [
            manifest("Namespace", None, self.ns),
            manifest(f"{OLM}/OperatorGroup", self.ns, "platform"),
            manifest(f"{OLM}/Subscription", self.ns, "platform", spec={"name": "platform"}),
            manifest(self.top_kind, None, "default"),
        ]

    def policy(self, application):
        """The operator installs the Notebook CRD at run time, so nothing but a policy ties it to the release."""
        teardown = {"unattended": True, "crds": True, "extraCRDs": [self.crds[1]["metadata"]["name"]]}
        selector = {"namespaces": [application.ns], "names": [application.name]}
        self.kube.create("ReleasePolicy", None, application.name, {"spec": {"selector": selector, "teardown": teardown}})

    def remains(self):
        everything = [*map(address, self.manifests()), self.notebook, self.version, self.webhook]
        everything += [("CustomResourceDefinition", None, crd["metadata"]["name"]) for crd in self.crds]
        return {each[0].rpartition("/")[2] for each in everything if self.kube.get(*each)}

    @contextlib.contextmanager
    def kinds(self):
        with installed(self.kube, self.crds):
            yield self
            self._stop.set()
            self.kube.delete(*self.webhook)
            for each in filter(lambda each: self.kube.get(*each), (self.top, self.notebook)):
                self.kube.patch(*each, {"metadata": {"finalizers": []}})
            for crd in self.crds:
                name = ("CustomResourceDefinition", None, crd["metadata"]["name"])
                if self.kube.get(*name):
                    self.kube.patch(*name, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})

    def start(self):
        """Once the Application has synced."""
        kube = self.kube
        spec = {
            "customresourcedefinitions": {"owned": [{"name": self.crds[0]["metadata"]["name"]}]},
            "install": {"spec": {"deployments": [{"name": "operator"}]}},
        }
        version = kube.create(*self.version, {"spec": spec})
        kube.patch(f"{OLM}/Subscription", self.ns, "platform", {"status": {"installedCSV": self.version[2]}})
        owner = {"apiVersion": OLM, "kind": version["kind"], "name": self.version[2], "uid": version["metadata"]["uid"]}
        owned = {"metadata": {"ownerReferences": [owner]}}
        kube.create("Deployment", self.ns, "operator", {**deployment(self.ns, "operator"), **owned})
        kube.create("Service", self.ns, "webhook", {**owned, "spec": {"ports": [{"port": 443}]}})
        kube.patch(*self.top, {"metadata": {"finalizers": [self.FINALIZER]}})
        kube.create(*self.notebook, {"metadata": {"finalizers": [self.FINALIZER]}})
        rule = {"apiGroups": [self.top_kind.split("/")[0]], "apiVersions": ["*"], "resources": ["notebooks"]}
        webhook = {
            "name": "notebooks.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": self.ns, "name": "webhook"}},
            "rules": [{**rule, "operations": ["CREATE"]}],
        }
        kube.create(*self.webhook, {"webhooks": [webhook]})
        threading.Thread(target=self._operate, daemon=True).start()

    def _runs(self):
        return self.kube.is_live("Namespace", None, self.ns) and self.kube.is_live("Deployment", self.ns, "operator")

    def _operate(self):
        while not self._stop.wait(0.1):
            for each in (self.notebook, self.top):
                found = self.kube.get(*each)
                if not found or "deletionTimestamp" not in found["metadata"]:
                    continue
                finalizers = found["metadata"].get("finalizers", [])
                if self.FINALIZER not in finalizers or self._stop.wait(self.MOMENT):
                    continue
                if not self._runs():
                    return
                self.finalized.append(found["kind"])
                kept = [finalizer for finalizer in finalizers if finalizer != self.FINALIZER]
                self.kube.request("PATCH", path_of(*each), {"metadata": {"finalizers": kept}})


def forget_applications(kube):
    for application in kube.list(APPLICATION):
        where = (APPLICATION, application["metadata"]["namespace"], application["metadata"]["name"])
        with contextlib.suppress(ApiError):
            kube.patch(*where, {"metadata": {"finalizers": []}})
        kube.delete(*where)
