"""Charts built from plain objects, and what the teardown tests ask of a delete."""

import json
import threading
from contextlib import contextmanager

from harness.kube import ApiError, split_kind
from harness.node import IMAGE
from harness.process import eventually

RBAC = "rbac.authorization.k8s.io"
FINALIZER = "example.com/cleanup"
HELD = {"finalizers": [FINALIZER]}


def thing(kind, name, metadata=None, **fields):
    version, bare_kind = split_kind(kind)
    return {"apiVersion": version, "kind": bare_kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def hook(events, item, weight=0, policy=None):
    annotations = {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight)}
    if policy:
        annotations["helm.sh/hook-delete-policy"] = policy
    return {**item, "metadata": {**item["metadata"], "annotations": annotations}}


def pod_spec(script, image=IMAGE, **spec):
    container = {"name": "main", "image": image, "command": ["sh", "-ec", script]}
    return {"containers": [container], "terminationGracePeriodSeconds": 1, **spec}


def job(name, script="true", retries=0, **spec):
    template = {"spec": pod_spec(script, restartPolicy="Never", **spec)}
    return thing("Job", name, spec={"backoffLimit": retries, "template": template})


def deployment(name, script="sleep 3600", **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(script, **spec)}
    return thing("Deployment", name, spec={"selector": {"matchLabels": {"app": name}}, "template": template})


def admin(name, ns):
    """A ServiceAccount that may do anything, and its binding."""
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": ns}]
    binding = thing(f"{RBAC}/v1/ClusterRoleBinding", name, roleRef=role, subjects=subjects)
    return [thing("ServiceAccount", name), binding]


def crd(kind, scope="Namespaced"):
    """`kind` is GROUP/VERSION/Kind."""
    group, version, name = kind.split("/")
    plural = name.lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": scope, "names": {"kind": name, "plural": plural}, "versions": versions}
    return thing("CustomResourceDefinition", f"{plural}.{group}", spec=spec)


def webhook(name, service, group, **client):
    """Fails closed on updates of the group's resources. `service` is (namespace, name)."""
    rule = {"apiGroups": [group], "apiVersions": ["*"], "resources": ["*"], "operations": ["UPDATE"]}
    config = {"service": {"namespace": service[0], "name": service[1]}, **client}
    entry = {"admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": config, "rules": [rule]}
    return thing("ValidatingWebhookConfiguration", name, webhooks=[{"name": "check.example.com", **entry}])


def address(item, ns=None):
    """Arguments for Kube's methods."""
    return f"{item['apiVersion']}/{item['kind']}", ns, item["metadata"]["name"]


def create(kube, item, ns=None):
    """It waits for a new CRD to be served."""
    return eventually(lambda: kube.create(*address(item, ns), item))


def write_chart(folder, objects, crds=()):
    (folder / "templates").mkdir(parents=True)
    (folder / "crds").mkdir()
    (folder / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": folder.name, "version": "1.0.0"}))
    for subfolder, items in (("templates", objects), ("crds", crds)):
        for index, item in enumerate(items):
            # With no indent, closing braces would meet.
            (folder / subfolder / f"{index:02}.yaml").write_text(json.dumps(item, indent=1))
    return folder


def install(release, folder, objects, crds=()):
    release.chart = write_chart(folder / release.name, objects, crds)
    release.install("--timeout=120s")


class Outcome:
    """`gone` is a set of Kind/name; `kept` and `blocked` map those to the reason."""

    def __init__(self, result):
        def name(ref):
            return f"{ref['kind']}/{ref['name']}"

        self.text = result.stderr
        self.operation = json.loads(result.stdout)
        self.reason = self.operation.get("failure", {}).get("reason")
        report = self.operation.get("teardown", {})
        self.gone = {name(ref) for ref in report.get("gone", [])}
        self.kept = {name(each["object"]): each["why"] for each in report.get("kept", [])}
        self.blocked = {name(each["object"]): each["why"] for each in report.get("blocked", [])}


def delete(belay, release, *flags, expect=0):
    return Outcome(belay.on(release, "delete", "--yes", "-o", "json", *flags, expect=expect))


def deletions(audit):
    """The resources that belay deleted, in order. None was forced, each went by UID, and no finalizer was edited."""
    resources = []
    for event in audit.events("belay"):
        target, body = event.get("objectRef", {}), event.get("requestObject", {})
        if "dryRun" in event["requestURI"] or "dryRun" in body or target.get("name", "").startswith("belay"):
            continue
        assert "finalizers" not in json.dumps(body) and target.get("subresource") != "finalize", event
        assert event["verb"] != "deletecollection", event
        assert event["verb"] != "update" or target["name"].startswith("sh.helm.release.v1."), event
        if event["verb"] == "delete":
            assert "gracePeriodSeconds" not in body and "gracePeriodSeconds" not in event["requestURI"], event
            assert body["preconditions"]["uid"], event
            resources.append(target["resource"])
    return resources


def assert_order(resources, *expected):
    """Every deletion of each resource came before any of the next."""
    assert set(expected) <= set(resources), resources
    ranks = [expected.index(resource) for resource in resources if resource in expected]
    assert ranks == sorted(ranks), resources


@contextmanager
def outside_controller(kube, *kinds):
    """Clears the finalizers of deleted objects from outside the cluster, as on a hosted control plane."""
    done, cleared = threading.Event(), {"metadata": {"finalizers": None}}

    def clear():
        while not done.wait(0.1):
            for kind in kinds:
                for item in kube.list(kind):
                    metadata = item["metadata"]
                    if "deletionTimestamp" in metadata:
                        try:
                            kube.patch(kind, metadata.get("namespace"), metadata["name"], cleared)
                        except ApiError as error:
                            assert error.code == 404, error

    thread = threading.Thread(target=clear)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
