"""The life of public charts under the guard: an install, a failed upgrade, an upgrade, routine work and a delete.

BELAY_TEST_PUBLIC_CHARTS names a folder with a folder for each chart:

NAME/old/          the chart, with its dependencies in charts/
NAME/new/          the same, about a year later
NAME/values.yaml   optional: values for both
NAME/needs/        optional: manifests of what the chart expects in the cluster, such as its operator's CRDs
"""

import json
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

import pytest
from harness.belay import SYSTEM
from harness.census import Census, Ref
from harness.kube import ApiError
from harness.process import TOOLS, environment, eventually, run
from harness.stand_ins import stand_ins
from harness.teardown import delete, thing

FOLDER = os.environ.get("BELAY_TEST_PUBLIC_CHARTS")
CHARTS = sorted(old.parent for old in Path(FOLDER).glob("*/old")) if FOLDER else []
CLAIM = "PersistentVolumeClaim"
REFUSED = "belay refused"
# What one chart leaves of these kinds would be in the next one's way.
SHARED_KINDS = {
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
}


@pytest.fixture
def chart(request, agent, cluster, kube):
    """A chart's folder, with what it needs in the cluster."""
    census = Census(cluster)
    before = census.take(SHARED_KINDS)
    if (needs := request.param / "needs").exists():
        kubectl(cluster, "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", needs)
        eventually(lambda: kubectl(cluster, "wait", "--for=condition=Established", "crd", "--all"))
    yield request.param
    left = {uid: ref for uid, ref in census.take(SHARED_KINDS).items() if uid not in before and not is_belays(ref)}
    for ref in left.values():
        # A test that failed early has left its release guarded.
        with suppress(ApiError):
            kube.delete(ref.kind, None, ref.name)
    # A CRD stays while an abandoned instance does.
    once_empty(lambda: left.keys() & census.take(SHARED_KINDS).keys())


def kubectl(cluster, *arguments):
    return run([TOOLS / "kubectl", "--kubeconfig", cluster.kubeconfig, *arguments], environment(HOME=cluster.folder))


def once_empty(find, seconds=5):
    """Gives controllers and the agent time to catch up. Returns what find() finds then."""
    deadline = time.monotonic() + seconds
    while (found := find()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return found


def is_belays(ref):
    return ref.namespace == SYSTEM or ref.group == "belay.dev" or ref.name == "belay-provenance"


def broken_copy(chart, folder):
    """The chart, with a ConfigMap that no other revision has, and an object that the API server rejects.

    Helm applies Ingresses after the workloads, so most of the chart is in place when the upgrade fails.
    """
    shutil.copytree(chart, folder)
    rejected = thing("networking.k8s.io/v1/Ingress", "rejected", spec={})
    for item in (thing("ConfigMap", "of-the-failed-upgrade"), rejected):
        (folder / "templates" / f"{item['metadata']['name']}.yaml").write_text(json.dumps(item, indent=1))
    return folder


def upgrade(cluster, release, *flags):
    """Where the chart changes an immutable field, the object is deleted for Helm to make again, as a person would."""
    result = release.upgrade(*flags, expect=None)
    if result.returncode == 0:
        return
    immutable = re.findall(r'(StatefulSet|Deployment|StorageClass)\.\S+ "([^"]+)" is invalid', result.output)
    assert immutable, result.output
    for kind, name in immutable:
        kubectl(cluster, "delete", kind, name, "-n", release.ns)
    release.upgrade(*flags)


def settle(kube, ns):
    """Waits until the StatefulSets have rolled out, and every claim has its volume."""

    def settled():
        for each in kube.list("StatefulSet", ns):
            name, spec, status = each["metadata"]["name"], each["spec"], each["status"]
            assert status.get("observedGeneration") == each["metadata"]["generation"], name
            assert status["replicas"] == status.get("readyReplicas", 0) == spec["replicas"], name
            if spec["updateStrategy"]["type"] != "OnDelete":
                assert status.get("updatedReplicas", 0) == spec["replicas"], name
        return all(claim["status"]["phase"] == "Bound" for claim in kube.list(CLAIM, ns))

    eventually(settled, timeout=60)


def do_routine_work(kube, ns):
    """Scales each StatefulSet up and back, and deletes the claims of the replica that went, a Pod and a Deployment."""
    sets = kube.list("StatefulSet", ns)
    for extra in (1, 0):
        for each in sets:
            replicas = each["spec"]["replicas"] + extra
            kube.patch("StatefulSet", ns, each["metadata"]["name"], {"spec": {"replicas": replicas}})
        settle(kube, ns)
    for each in sets:
        name, spec = each["metadata"]["name"], each["spec"]
        for template in spec.get("volumeClaimTemplates", []):
            spare = (CLAIM, ns, f"{template['metadata']['name']}-{name}-{spec['replicas']}")
            kube.delete(*spare)
            eventually(lambda: not kube.get(*spare))
        kube.delete("Pod", ns, f"{name}-0")
    for each in kube.list("Deployment", ns)[:1]:
        kube.delete("Deployment", ns, each["metadata"]["name"])
    settle(kube, ns)


def refusals(audit):
    """What either layer of the guard refused to anyone, controllers included. Dry runs only probe it."""
    return sorted(
        {
            event["responseStatus"]["message"]
            for event in audit.events()
            if REFUSED in event["responseStatus"].get("message", "")
            if "dryRun" not in event["requestURI"] and "dryRun" not in event.get("requestObject", {})
        }
    )


def coverage_faults(belay, kube, release):
    """Coverage must list the cluster's claims, and the release's as its own and guarded, which they must be."""
    result = belay.run("coverage", "-A", "-o", "json", expect=None)
    if result.returncode != 0:
        return [f"belay coverage exited with {result.returncode}: {result.stderr.strip()}"]
    rows = {(row["namespace"], row["name"]): row for row in json.loads(result.stdout).get("claims", [])}
    faults = []
    for claim in kube.list(CLAIM):
        ns, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
        row = rows.pop((ns, name), None)
        if row is None:
            faults.append(f"{ns}/{name} is not listed")
        elif ns == release.ns:
            owner = {"namespace": ns, "name": release.name}
            if not {"release": owner, "volume": claim["spec"]["volumeName"], "guarded": True}.items() <= row.items():
                faults.append(f"{ns}/{name} is listed as {row}")
            elif REFUSED not in kube.refusal(CLAIM, ns, name, dryRun="All"):
                faults.append(f"{ns}/{name} is listed as guarded, and can be deleted")
    return faults + [f"{ns}/{name} is listed, and does not exist" for ns, name in rows]


def unreported(census, before, report):
    """What the cluster has gained that the report does not say is still there."""
    named = {Ref.of(each["object"]) for each in (*report.get("kept", []), *report.get("blocked", []))}
    left = {
        uid: ref
        for uid, ref in census.take().items()
        if uid not in before and ref not in named and ref.kind != "Event" and not is_belays(ref)
    }
    kinds = {(ref.group, ref.kind) for ref in left.values()}
    return sorted(str(left[uid]) for uid in once_empty(lambda: left.keys() & census.take(kinds).keys()))


@pytest.mark.skipif(not FOLDER, reason="BELAY_TEST_PUBLIC_CHARTS is not set")
@pytest.mark.parametrize("chart", CHARTS, ids=lambda chart: chart.name, indirect=True)
def test_no_step_is_refused_and_no_object_is_left_out(chart, belay, cluster, kube, new_release, ns, tmp_path):
    release, census, audit = new_release(chart / "old"), Census(cluster), kube.audit()
    values = [f"--values={file}" for file in chart.glob("values.yaml")]
    eventually(lambda: kube.get("ConfigMap", ns, "kube-root-ca.crt"))
    before = census.take()

    with stand_ins(kube, ns):
        release.install(*values)
        settle(kube, ns)
        belay.await_status(release, revision=1)

        release.chart = broken_copy(chart / "new", tmp_path / "broken")
        assert '"rejected" is invalid' in release.upgrade(*values, expect=1).output
        belay.await_status(release, revision=2)

        # Helm prunes the failed revision's record, so only the journal knows what that made.
        release.chart = chart / "new"
        upgrade(cluster, release, *values, "--history-max=2")
        revisions = release.secrets()
        assert 2 not in revisions
        settle(kube, ns)
        belay.await_status(release, revision=max(revisions))

        do_routine_work(kube, ns)
        faults = {"coverage": once_empty(lambda: coverage_faults(belay, kube, release))}
        claims = len(kube.list(CLAIM, ns))

        outcome = delete(belay, release, "--crds", "--skip-unrunnable-hooks", "--abandon-blocked", "--timeout=2m")
        faults["left out of the report"] = unreported(census, before, outcome.operation["teardown"])
        faults["refused"] = refusals(audit)

    print(f"{claims} claims; {len(outcome.gone)} gone, {len(outcome.kept)} kept, {len(outcome.blocked)} blocked")
    assert not release.secrets() and not kube.list("Deployment", ns) and not kube.list("StatefulSet", ns)
    if found := [f"{topic}: {each}" for topic, items in faults.items() for each in items]:
        pytest.fail("\n".join(found))
