"""A chart of Longhorn's size, and many releases' records that differ."""

import json
import random

import yaml

from harness.helm import encode_record

CRDS, CONFIG_MAPS = 22, 18
SYLLABLES = ["ra", "mi", "to", "ven", "sol", "ka", "lu", "dre", "pon", "is", "ta", "or"]


def labelled(name):
    """As in most charts, a new version changes every object."""
    return {"name": name, "labels": {"helm.sh/chart": "large-{{ .Chart.Version }}"}}


def prose(generator, words):
    return " ".join("".join(generator.choices(SYLLABLES, k=3)) for _ in range(words))


def objects(name, fields):
    """With 90 fields for each CRD, a record has about 600 KB, and 125 KB as stored."""
    generator = random.Random(1)
    phrases = [prose(generator, 7) for _ in range(600)]
    for index in range(CRDS if fields else 1):
        properties = {f"field{n}": {"type": "string", "description": generator.choice(phrases)} for n in range(fields)}
        version = {"name": "v1", "served": True, "storage": True}
        yield {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": labelled(f"kind{index}s.{name}.example.com"),
            "spec": {
                "group": f"{name}.example.com",
                "scope": "Namespaced",
                "names": {"kind": f"Kind{index}", "plural": f"kind{index}s"},
                "versions": [{**version, "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}}}],
            },
        }
    for index in range(CONFIG_MAPS if fields else 3):
        yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": labelled(f"{name}-{index}")}


def write_chart(folder, fields):
    """Its objects are named after the release, and the value `message` changes one of them."""
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": "large", "version": "1.0.0"}))
    documents = list(objects("{{ .Release.Name }}", fields))
    documents[-1]["data"] = {"message": "{{ .Values.message }}"}
    (folder / "templates/all.yaml").write_text(yaml.safe_dump_all(documents, width=200))
    return folder


def copy_release(kube, original, name, revisions):
    """Stores the records that Helm would have written for another release of the same chart."""
    record, manifest = {**original, "name": name}, original["manifest"].replace(original["name"], name)
    for revision in range(1, revisions + 1):
        status = "deployed" if revision == revisions else "superseded"
        record["info"] = {**original["info"], "status": status}
        record.update(version=revision, manifest=manifest.replace("large-1.0.0", f"large-1.0.{revision}"))
        labels = {"owner": "helm", "name": name, "status": status, "version": str(revision)}
        fields = {"metadata": {"labels": labels}, "type": "helm.sh/release.v1", "data": {"release": encode_record(record)}}
        kube.create("Secret", record["namespace"], f"sh.helm.release.v1.{name}.v{revision}", fields)


def store_stateful_release(kube, original, ns, name, claims):
    """A release of one StatefulSet, with the claims that its replicas left. With none running, all are guarded."""
    request = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "8Gi"}}}
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "db", "image": "db"}]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": pod}
    spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": request}]
    marks = {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": ns}
    kube.create("apps/v1/StatefulSet", ns, name, {"metadata": {"annotations": marks}, "spec": spec})
    for ordinal in range(claims):
        kube.create("PersistentVolumeClaim", ns, f"data-{name}-{ordinal}", {"spec": request})
    manifest = yaml.safe_dump({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec})
    copy_release(kube, {**original, "name": name, "namespace": ns, "manifest": manifest}, name, revisions=2)
