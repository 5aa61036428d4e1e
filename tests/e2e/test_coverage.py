"""`belay coverage` says of each claim whether it is guarded, and why."""

import json
from collections import Counter

from harness.kube import path_of
from harness.ledger import (
    CLAIM,
    CLAIM_SPEC,
    await_quiet_policy,
    bind,
    claim,
    new_kind,
    new_namespace,
    owned_by,
    stateful_set,
)
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import TOOLS, eventually, run
from harness.teardown import create, deployment, hook, job, thing
from harness.users import grant, service_account, write_kubeconfig


def coverage(belay, *flags):
    return json.loads(belay.run("coverage", "-o", "json", *flags).stdout)["claims"]


def await_reasons(belay, ns, guarded=None, unguarded=None):
    """Both map a claim's name to its reason, and name all the namespace's claims. Returns the entries by name."""
    expected = {name: (True, reason) for name, reason in (guarded or {}).items()}
    expected |= {name: (False, reason) for name, reason in (unguarded or {}).items()}

    def reached():
        found = {each["name"]: each for each in coverage(belay, "-n", ns)}
        assert {name: (each.get("guarded", False), each["reason"]) for name, each in found.items()} == expected
        return found

    found = eventually(reached)
    assert all(" " in each["why"] for each in found.values()), found
    return found


def test_each_claim_is_listed_with_its_size_volume_release_and_reason(agent, installed, belay, kube, ns):
    kind = new_kind(kube)
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}
    objects = (claim("files", size="8Gi"), hook("pre-install", claim("seed")), stateful_set("db", 2), thing(kind, "pg"))
    release = installed(*objects, deployment("web", volumes=[scratch]))
    files, _ = release.await_claims("files", "data-db-1")
    volume = bind(kube, files)
    kube.patch("StatefulSet", ns, "db", {"spec": {"replicas": 1}})
    create(kube, claim("pg-1", owned_by(kube.get(kind, ns, "pg"))), ns)
    create(kube, claim("by-hand"), ns)
    (pod,) = eventually(lambda: kube.list("Pod", ns, labelSelector="app=web"))
    guarded = {"files": "manifest", "seed": "hook", "data-db-0": "claim-template"}
    unguarded = {"data-db-1": "scaled-away", "pg-1": "operator", "by-hand": "no-release"}

    found = await_reasons(belay, ns, guarded, {**unguarded, f"{pod['metadata']['name']}-scratch": "ephemeral"})

    assert (found["files"]["namespace"], found["files"]["size"], found["files"]["volume"]) == (ns, "8Gi", volume[2])
    for name in (*guarded, "data-db-1", "pg-1"):
        assert found[name]["release"] == {"namespace": ns, "name": release.name}, name
    assert "release" not in found["by-hand"]
    for name in guarded:
        assert "belay refused to" in kube.refusal(CLAIM, ns, name), name
    (row,) = (line for line in belay.run("coverage", "-n", ns).stdout.splitlines() if "files" in line.split())
    assert "8Gi" in row and release.name in row
    for name in unguarded:
        assert kube.refusal(CLAIM, ns, name) == "", name


def test_a_claim_that_a_hook_made_is_guarded(agent, plain, helm, belay, kube, cluster, ns, tmp_path):
    release = plain(hook("pre-install", job("prepare")), thing("ConfigMap", "settings"))
    grant(kube, ns, f"system:serviceaccount:{ns}:default", ["persistentvolumeclaims"])
    install = helm.spawn("install", release.name, release.chart, "-n", ns)
    (pod,) = eventually(lambda: kube.list("Pod", ns))
    eventually(lambda: kube.get("ValidatingWebhookConfiguration", None, "belay-provenance"))
    await_quiet_policy(kube)
    # Plays the hook's container, with the token that the kubelet would give it.
    bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}}
    answer = kube.request("POST", f"/api/v1/namespaces/{ns}/serviceaccounts/default/token", {"spec": bound})
    kubeconfig = write_kubeconfig(cluster, tmp_path / "pod.kubeconfig", {"token": answer["status"]["token"]})
    command = [TOOLS / "kubectl", "--kubeconfig", kubeconfig, "create", "--raw", path_of(CLAIM, ns)]
    run([*command, "-f", "-"], belay.env, stdin=json.dumps(claim("made")))
    kube.end_job(ns, "prepare", succeeded=True)
    assert install.finish() == 0, install.output

    await_reasons(belay, ns, guarded={"made": "made-by-hook"})

    assert "belay refused to" in kube.refusal(CLAIM, ns, "made")


def test_a_permit_or_a_policy_shows_as_the_reason(agent, installed, belay, ns):
    release = installed(claim("files"), claim("old"))
    agent.await_protected(release)

    belay.permit(release, "--object", "pvc/old")
    await_reasons(belay, ns, guarded={"files": "manifest"}, unguarded={"old": "permitted"})

    release.set_policy(level="Observed")
    await_reasons(belay, ns, unguarded={"files": "policy", "old": "policy"})


def test_a_claim_that_scaling_down_would_delete_says_so(agent, installed, belay, ns):
    installed(stateful_set("cache", whenScaled="Delete"), stateful_set("db"))

    found = await_reasons(belay, ns, {"data-cache-0": "claim-template", "data-db-0": "claim-template"})

    assert "scaling down deletes it" in found["data-cache-0"]["why"]
    assert "scaling" not in found["data-db-0"]["why"]


def test_a_tenant_sees_only_the_claims_of_their_namespaces(agent, belay, kube, cluster, ns, tmp_path):
    elsewhere = new_namespace(kube)
    for each in (ns, elsewhere):
        create(kube, claim("files"), each)
    user, token = service_account(kube, ns, "tenant")
    grant(kube, ns, user, ["secrets", "persistentvolumeclaims"], ["get", "list"])
    as_tenant = ("--kubeconfig", write_kubeconfig(cluster, tmp_path / "tenant.kubeconfig", {"token": token}))

    eventually(lambda: {ns, elsewhere} <= {each["namespace"] for each in coverage(belay, "-A")})

    seen = eventually(lambda: coverage(belay, "-A", *as_tenant))
    assert [(each["namespace"], each["name"]) for each in seen] == [(ns, "files")]
    belay.run("coverage", "-n", elsewhere, *as_tenant, expect=3)


def test_the_metric_counts_every_claim_as_the_listing_does(agent, installed, belay, kube, ns):
    agent.await_protected(installed(claim("files")))
    create(kube, claim("by-hand"), ns)

    def agree():
        counts = {series: value for series, value in agent.metrics().items() if series.startswith("belay_claims{") and value}
        assert counts.get('belay_claims{guarded="true",reason="manifest"}')
        assert counts.get('belay_claims{guarded="false",reason="no-release"}')
        listed = [(json.dumps(each.get("guarded", False)), each["reason"]) for each in coverage(belay, "-A")]
        assert counts == Counter(f'belay_claims{{guarded="{guarded}",reason="{reason}"}}' for guarded, reason in listed)
        return len(listed) == len(kube.list(CLAIM))

    eventually(agree)


def test_no_claim_is_guarded_in_audit_mode(new_agent, installed, belay, ns):
    new_agent("--mode", "audit")

    installed(claim("files"))

    await_reasons(belay, ns, unguarded={"files": "not-enforcing"})
