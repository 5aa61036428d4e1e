"""What the engines' tests share: CRDs, credentials, a network that can fail, and the real programs."""

import base64
import contextlib
import json
import os
import socket
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from harness.kube import path_of, split_kind
from harness.process import eventually

RBAC = "rbac.authorization.k8s.io/v1"


def from_environment(variable):
    """The path in `variable`. Skips the test without it."""
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to test against the real engine")
    return Path(os.environ[variable]).absolute()


def loose_crd(kind, namespaced=True):
    """A CRD for GROUP/VERSION/Kind that takes any fields, status among them."""
    api_version, name = split_kind(kind)
    group, version = api_version.split("/")
    plural = path_of(kind).split("/")[-1]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": name, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def read_crds(*paths):
    files = [file for path in paths for file in (sorted(path.glob("*.yaml")) if path.is_dir() else [path])]
    return [crd for file in files for crd in yaml.load_all(file.read_text(), yaml.CSafeLoader) if crd]


def install(kube, crds):
    names = [crd["metadata"]["name"] for crd in crds]
    for name, crd in zip(names, crds):
        kube.create("CustomResourceDefinition", None, name, crd)

    def established(name):
        conditions = kube.get("CustomResourceDefinition", None, name)["status"]["conditions"] or []
        return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)

    eventually(lambda: all(map(established, names)))
    return names


@contextlib.contextmanager
def installed(kube, crds):
    names = install(kube, crds)
    yield
    for name in names:
        kube.delete("CustomResourceDefinition", None, name)
    eventually(lambda: not any(kube.get("CustomResourceDefinition", None, name) for name in names))


def ensure_namespace(kube, name):
    if not kube.get("Namespace", None, name):
        kube.create("Namespace", None, name)


def account_token(kube, ns, name, rules=None):
    """Makes a ServiceAccount with these rules in `ns`, or with every right in the cluster."""
    kube.create("ServiceAccount", ns, name)
    subjects = [{"kind": "ServiceAccount", "namespace": ns, "name": name}]
    if rules:
        kube.create(f"{RBAC}/Role", ns, name, {"rules": rules})
        kube.create(f"{RBAC}/RoleBinding", ns, name, {"subjects": subjects, "roleRef": {"kind": "Role", "name": name}})
    else:
        role = {"kind": "ClusterRole", "name": "cluster-admin"}
        kube.create(f"{RBAC}/ClusterRoleBinding", None, f"{ns}-{name}", {"subjects": subjects, "roleRef": role})
    request = {"spec": {"expirationSeconds": 7200}}
    return kube.request("POST", path_of("ServiceAccount", ns, name) + "/token", request)["status"]["token"]


def endpoint_of(cluster):
    return yaml.safe_load(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]


def kubeconfig(cluster, token, ns="default", server=None):
    """As engines keep one in a Secret: it names no file."""
    endpoint = endpoint_of(cluster)
    authority = base64.b64encode((cluster.folder / endpoint["certificate-authority"]).read_bytes()).decode()
    fields = {
        "clusters": {"cluster": {"server": server or endpoint["server"], "certificate-authority-data": authority}},
        "users": {"user": {"token": token}},
        "contexts": {"context": {"cluster": "it", "user": "it", "namespace": ns}},
    }
    lists = {key: [{"name": "it", **value}] for key, value in fields.items()}
    return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "it", **lists})


class Link:
    """Relays a loopback port to the cluster's API server."""

    def __init__(self, cluster):
        server = urlsplit(endpoint_of(cluster)["server"])
        self._target = (server.hostname, server.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._broken = False
        self._flowing = threading.Event()
        self._flowing.set()
        self.url = f"https://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._broken:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def stall(self):
        """Connections stay open and carry nothing, so that a watch notices no fault."""
        self._flowing.clear()

    def cut(self):
        self._broken = True
        sockets, self._sockets = self._sockets, []
        for each in sockets:
            with contextlib.suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._broken = False
        self._flowing.set()

    def close(self):
        self.mend()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


def await_engine(belay, release, **fields):
    """Waits for these fields in what the release's engine says, and returns the whole status."""

    def reached():
        status = belay.status(release)
        assert fields.items() <= status.get("engine", {}).items(), f"the status is {status}, without {fields}"
        return status

    return eventually(reached)


def await_listed(belay, release, intent):
    """Like await_engine, but for the agent's memory, from which it lists."""

    def reached():
        listed = json.loads(belay.run("status", "-n", release.ns, "-o", "json").stdout)["releases"]
        (status,) = [each for each in listed if each["name"] == release.name]
        assert status.get("engine", {}).get("intent") == intent, status
        return status

    return eventually(reached)


def await_guarded(kube, resource="configmaps"):
    """Waits until the webhook is shown deletes of this resource, as it is for a Managed release's kinds."""

    def shown():
        webhooks = kube.get("MutatingWebhookConfiguration", None, "belay")["webhooks"]
        rules = [rule for each in webhooks if each["name"].startswith("objects") for rule in each.get("rules", [])]
        return any(resource in rule["resources"] for rule in rules)

    eventually(shown)


def stamp(seconds_from_now, form="%Y-%m-%dT%H:%M:%SZ"):
    return time.strftime(form, time.gmtime(time.time() + seconds_from_now))


def assert_left_pending(belay, release):
    """The status of one release asks its engine afresh, as a repair does."""
    assert belay.status(release)["state"] == "pending"
    statuses = release.statuses()
    assert statuses[max(statuses)].startswith("pending") and not belay.events(release, "repair")


def await_unlocked(belay, release, engine, timeout=30):
    """Waits until the agent has marked a pending revision failed, on the word of `engine`."""
    event = eventually(lambda: belay.events(release, "repair"), timeout)[0]
    assert event["who"] == "belay" and event["what"].endswith("to failed"), event
    assert event["why"].startswith(f"{engine} wrote it"), event


def set_policy(kube, release, **spec):
    selector = {"namespaces": [release.ns], "names": [release.name]}
    kube.create("ReleasePolicy", None, release.name, {"spec": {"selector": selector, **spec}})
