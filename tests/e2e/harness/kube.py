"""The control plane, and a small client that is far quicker than kubectl."""

import http.client
import json
import os
import secrets
import ssl
from contextlib import closing
from urllib.parse import urlencode, urlsplit

import yaml

from harness.process import ROOT, eventually, run

ADMISSION = "admissionregistration.k8s.io/v1"
API_VERSIONS = {
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "DeletePermit": "belay.dev/v1alpha1",
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "MutatingWebhookConfiguration": ADMISSION,
    "ReleasePolicy": "belay.dev/v1alpha1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "ValidatingAdmissionPolicy": ADMISSION,
    "ValidatingAdmissionPolicyBinding": ADMISSION,
    "ValidatingWebhookConfiguration": ADMISSION,
}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"

    def control(self, action, **variables):
        """`action` is up, down or restart-apiserver."""
        run([ROOT / "scripts/control-plane", action, self.folder], {**os.environ, **variables})


class ApiError(AssertionError):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code


def split_kind(kind):
    """A kind is a name in API_VERSIONS, a core kind, or GROUP/VERSION/Kind."""
    version, _, name = kind.rpartition("/")
    return version or API_VERSIONS.get(name, "v1"), name


def path_of(kind, ns=None, name=None):
    version, kind = split_kind(kind)
    plural = kind.lower()[:-1] + "ies" if kind.endswith("y") else kind.lower() + "s"
    parts = ["/apis" if "/" in version else "/api", version, ns and f"namespaces/{ns}", plural, name]
    return "/".join(filter(None, parts))


class Kube:
    """Acts as the administrator. `ns` is None for cluster-scoped kinds; other keywords go into the query."""

    def __init__(self, cluster):
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        endpoint = config["clusters"][0]["cluster"]
        self._address = urlsplit(endpoint["server"]).netloc
        self._tls = ssl.create_default_context(cafile=cluster.folder / endpoint["certificate-authority"])
        self._token = config["users"][0]["user"]["token"]
        self._audit_log = cluster.folder / "audit.log"

    def connect(self):
        return http.client.HTTPSConnection(self._address, context=self._tls, timeout=60)

    def request(self, method, path, body=None, **query):
        with closing(self.connect()) as connection:
            return self.send(connection, method, path, body, **query)

    def send(self, connection, method, path, body=None, **query):
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "User-Agent": "e2e",
        }
        connection.request(method, f"{path}?{urlencode(query)}", body and json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read().decode()
        if response.status >= 300:
            raise ApiError(response.status, json.loads(text)["message"] if text.startswith("{") else text)
        return json.loads(text)

    def _unless_absent(self, *request, **query):
        try:
            return self.request(*request, **query)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def get(self, kind, ns, name):
        """None when it is absent."""
        return self._unless_absent("GET", path_of(kind, ns, name))

    def list(self, kind, ns=None, **query):
        return (self._unless_absent("GET", path_of(kind, ns), **query) or {"items": []})["items"]

    def create(self, kind, ns, name, fields=None, **query):
        version, bare_kind = split_kind(kind)
        body = {"apiVersion": version, "kind": bare_kind, **(fields or {})}
        body["metadata"] = {**body.get("metadata", {}), "name": name}
        return self.request("POST", path_of(kind, ns), body, **query)

    def patch(self, kind, ns, name, patch, **query):
        return self.request("PATCH", path_of(kind, ns, name), patch, **query)

    def delete(self, kind, ns, name, **query):
        """None when it was absent."""
        return self._unless_absent("DELETE", path_of(kind, ns, name), **query)

    def refusal(self, kind, ns, name, **query):
        """Tries to delete an object that must exist. Returns why admission refused, or "" once it is deleted."""
        try:
            self.request("DELETE", path_of(kind, ns, name), **query)
        except ApiError as error:
            if error.code not in (400, 403, 422):
                raise
            return str(error)
        return ""

    def is_live(self, kind, ns, name):
        found = self.get(kind, ns, name)
        return found is not None and "deletionTimestamp" not in found["metadata"]

    def end_job(self, ns, name, succeeded, pod=None):
        """Plays the kubelet: reports that the Job's container ran and exited."""
        pod = pod or eventually(lambda: self.list("Pod", ns, labelSelector=f"job-name={name}"))[0]
        now = pod["metadata"]["creationTimestamp"]
        ended = {"terminated": {"exitCode": 0 if succeeded else 1, "startedAt": now, "finishedAt": now}}
        container = {"name": "main", "image": "app", "imageID": "", "ready": False, "state": ended}
        status = {"phase": "Succeeded" if succeeded else "Failed", "containerStatuses": [container]}
        self.patch("Pod", ns, pod["metadata"]["name"] + "/status", {"status": {**status, "startTime": now}})

    def bind_claim(self, ns, name):
        """Plays the provisioner: gives the claim a volume."""
        uid = self.get("PersistentVolumeClaim", ns, name)["metadata"]["uid"]
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": ns, "name": name, "uid": uid},
            "csi": {"driver": "example.com", "volumeHandle": uid},
        }
        self.create("PersistentVolume", None, uid, {"spec": spec})

    def audit(self):
        """Starts to follow the audit log."""
        return Audit(self, self._audit_log)


class Audit:
    def __init__(self, kube, log):
        self._kube, self._log = kube, log
        self._start = 0
        self._start = len(self._read())

    def _read(self):
        # The API server logs a request after answering it. Once a later request shows, the earlier ones have.
        marker = f"marker-{secrets.token_hex(4)}"
        self._kube.delete("Event", "default", marker)

        def through_marker():
            with self._log.open("rb") as log:
                log.seek(self._start)
                text = log.read()
            return marker.encode() in text and text[: text.rfind(b"\n") + 1]

        return eventually(through_marker)

    def events(self, client=""):
        """The write requests since the start, from clients whose User-Agent begins with `client`."""
        events = map(json.loads, self._read().splitlines())
        return [event for event in events if event.get("userAgent", "").startswith(client)]

    def writes(self, client=""):
        """(verb, resource, name) of each request that changed something."""
        return [
            (event["verb"], event["objectRef"]["resource"], event["objectRef"].get("name"))
            for event in self.events(client)
            if event["responseStatus"]["code"] < 300 and "dryRun" not in event["requestURI"]
        ]
