"""Every object in the cluster, by its metadata alone."""

import json
from contextlib import closing
from typing import NamedTuple

from harness.kube import Kube

DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
METADATA = "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList"
# On the APIServices by which the API server mirrors its own groups, those of CRDs included.
MIRROR = "kube-aggregator.kubernetes.io/automanaged"


class Ref(NamedTuple):
    """As the API's ObjectRef: the core group and a cluster-scoped object's namespace are empty."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, message):
        return cls(*(message.get(field, "") for field in cls._fields))

    def __str__(self):
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class Census(Kube):
    def take(self, kinds=None):
        """UID to Ref. `kinds` narrows the listing to a set of (group, kind)."""
        found = {}
        with closing(self.connect()) as connection:
            for group, kind, path in self._collections(connection):
                if kinds is None or (group, kind) in kinds:
                    for item in self._read(connection, path, METADATA).get("items") or []:
                        metadata = item["metadata"]
                        if MIRROR not in metadata.get("labels", {}):
                            found[metadata["uid"]] = Ref(group, kind, metadata.get("namespace", ""), metadata["name"])
        return found

    def _collections(self, connection):
        """(group, kind, path) of everything that is stored, in the most preferred version that has it."""
        paths: dict[tuple[str, str], str] = {}
        for root in ("/api", "/apis"):
            for group in self._read(connection, root, DISCOVERY)["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    for resource in version.get("resources", []):
                        if {"list", "delete"} <= set(resource["verbs"]):
                            path = "/".join(filter(None, (root, name, version["version"], resource["resource"])))
                            paths.setdefault((name, resource["responseKind"]["kind"]), path)
        return [(*kind, path) for kind, path in paths.items()]

    def _read(self, connection, path, accept):
        connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}", "Accept": accept})
        response = connection.getresponse()
        text = response.read()
        # Discovery can still name a kind whose CRD has just gone.
        if response.status == 404:
            return {}
        assert response.status == 200, f"{path}: {response.status} {text[:300]!r}"
        return json.loads(text)
