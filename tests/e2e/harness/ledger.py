"""Releases made of plain objects, their claims and volumes, and the advice in a refusal."""

import re
import secrets
import time

from harness.belay import FLOOR
from harness.helm import Release
from harness.process import TOOLS, eventually, run
from harness.teardown import crd, create, pod_spec, thing, write_chart

CLAIM = "PersistentVolumeClaim"
KEEP = {"helm.sh/resource-policy": "keep"}
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
WORD = r"[\w./:-]*\w"
COMMAND = re.compile(
    rf"kubectl annotate {WORD} {WORD}(?: -n {WORD})? {WORD}=\w+(?: --overwrite)?"
    rf"|belay (?:permit|let-go|delete|rollback) {WORD}(?: \d+)?(?: --?[a-z]+ {WORD})+"
)


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def claim(name, metadata=None, size="1Gi"):
    return thing(CLAIM, name, metadata, spec={**CLAIM_SPEC, "resources": {"requests": {"storage": size}}})


def stateful_set(name, replicas=1, metadata=None, **retention):
    """Its claims are data-NAME-0 and so on. No Pod gets ready here, so it must not wait for one."""
    spec = {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "serviceName": name,
        "selector": {"matchLabels": {"database": name}},
        "template": {"metadata": {"labels": {"database": name}}, "spec": pod_spec("true")},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM_SPEC}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain", **retention},
    }
    return thing("StatefulSet", name, metadata, spec=spec)


def owned_by(owner):
    """Metadata for an object that the live object `owner` controls."""
    names = {field: owner["metadata"][field] for field in ("name", "uid")}
    return {"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **names, "controller": True}]}


def marks_of(release):
    """Metadata that Helm gives the release's objects."""
    annotations = {"meta.helm.sh/release-name": release.name, "meta.helm.sh/release-namespace": release.ns}
    return {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": annotations}


def new_kind(kube, kind=None):
    """Installs a CRD as kubectl would, and returns its GROUP/VERSION/Kind once it is served."""
    kind = kind or f"{unique('operator')}.example.com/v1/Database"
    create(kube, crd(kind))
    eventually(lambda: kube.create(kind, "default", "served", dryRun="All"))
    return kind


def new_namespace(kube, name=None):
    name = name or unique("test")
    kube.create("Namespace", None, name)
    eventually(lambda: kube.get("ServiceAccount", name, "default"))
    return name


class PlainRelease(Release):
    """A release whose chart is whatever objects it was last given."""

    def __init__(self, helm, kube, ns, name, folder):
        super().__init__(helm, kube, ns, name)
        self._folder = folder

    def of(self, *objects, crds=()):
        self.chart = write_chart(self._folder / secrets.token_hex(4) / "plain", objects, crds)
        return self

    def await_claims(self, *names):
        """Arguments for Kube's methods, for each claim, once it exists."""
        found = [(CLAIM, self.ns, name) for name in names]
        eventually(lambda: all(self.kube.get(*each) for each in found))
        return found

    def set_policy(self, **spec):
        selector = {"namespaces": [self.ns], "names": [self.name]}
        self.kube.create("ReleasePolicy", None, self.name, {"spec": {"selector": selector, **spec}})


def live_uids(kube, *objects):
    """None stands for an object that is gone or going."""
    found = [kube.get(*each) for each in objects]
    return [item["metadata"]["uid"] if item and "deletionTimestamp" not in item["metadata"] else None for item in found]


def bind(kube, address, **spec):
    """Plays the provisioner, and returns the volume's arguments for Kube's methods once it is bound."""
    _, ns, name = address
    wanted = kube.get(*address)
    uid = wanted["metadata"]["uid"]
    volume = ("PersistentVolume", None, f"pvc-{uid}")
    fields = {
        "accessModes": wanted["spec"]["accessModes"],
        "capacity": wanted["spec"]["resources"]["requests"],
        "claimRef": {"namespace": ns, "name": name, "uid": uid},
        "csi": {"driver": "example.com", "volumeHandle": uid},
    }
    kube.create(*volume, {"spec": {**fields, **spec}})
    eventually(lambda: kube.get(*address)["status"]["phase"] == "Bound")
    return volume


def await_guarded(kube, *objects):
    """Waits until belay refuses to delete each object, and then tries in earnest. Returns the last refusal."""
    for each in objects:

        def refused():
            assert "belay refused to" in kube.refusal(*each, dryRun="All"), f"{each[0]} {each[2]} can be deleted"
            return True

        eventually(refused)
        refusal = kube.refusal(*each)
        assert "belay refused to" in refusal and kube.is_live(*each), f"{each[0]} {each[2]} was deleted"
    return refusal


def await_deletion(kube, *objects):
    """Deletes each object as a controller would, which tries again after a refusal."""
    for each in objects:

        def deleted():
            assert kube.refusal(*each) == ""
            return True

        eventually(deleted, timeout=10)


def await_quiet_policy(kube, seconds=1):
    """Waits until the agent has stopped writing the admission policy's parameter."""

    def unchanged():
        before = kube.get(*FLOOR)["metadata"]["resourceVersion"]
        time.sleep(seconds)
        return kube.get(*FLOOR)["metadata"]["resourceVersion"] == before

    eventually(unchanged)


def kill_when_quiet(agent):
    await_quiet_policy(agent.kube)
    agent.kill()


def advice(text):
    """The commands that the first refusal in `text` advises on its line, in order."""
    lines = [line for line in text.splitlines() if "belay refused to" in line]
    assert lines, f"no refusal in: {text}"
    commands = COMMAND.findall(lines[0])
    assert commands, f"no advice in: {lines[0]}"
    return commands


def follow(belay, command):
    """Runs an advised command, and answers its question with a yes."""
    program, *arguments = command.split()
    if program == "belay":
        return belay.run(*arguments, "--yes")
    return run([TOOLS / program, *arguments], belay.env)


def assert_advises_no_permit(text, release):
    assert f"belay permit {release.name} -n {release.ns}" not in text, text
