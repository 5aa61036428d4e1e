"""belay delete on a control plane with no nodes."""

import json

import pytest
import yaml

from harness.belay import assert_refused
from harness.process import BELAY, ROOT, Background, eventually
from harness.teardown import (
    FINALIZER,
    HELD,
    RBAC,
    address,
    admin,
    assert_order,
    crd,
    create,
    delete,
    deletions,
    deployment,
    hook,
    install,
    outside_controller,
    thing,
    webhook,
)

HOOKED = {"pvc": True, "hooks": {"pre-delete": "Job"}}


@pytest.mark.both_helms
def test_a_protected_release_goes_in_order_with_no_other_permit(agent, belay, kube, release):
    release.install(pvc=True, crd=True, webhook=True, statefulSet=True)
    release.add_widget()
    agent.await_protected(release)
    before = release.snapshot()
    belay.on(release, "delete", "--dry-run")
    assert release.snapshot() == before

    audit = kube.audit()
    outcome = delete(belay, release)
    order = ("validatingwebhookconfigurations", "deployments", "persistentvolumeclaims", "secrets")
    assert_order(deletions(audit), *order)
    claim, definition = f"PersistentVolumeClaim/data-{release.name}-0", f"CustomResourceDefinition/{release.crd[2]}"
    assert set(release.uids()) == set(outcome.kept) == {claim, definition, "Widget/precious"}
    assert release.secrets() == {} and belay.status(release)["state"] == "removed"

    assert delete(belay, release, "--crds", "--confirm", claim).kept == {}
    assert release.uids() == {}
    release.install(pvc=True)
    agent.await_protected(release)
    assert_refused(release.uninstall("--debug", expect=1).output, release)


def test_what_is_marked_keep_or_belongs_to_another_release_stays(agent, belay, kube, release, ns, tmp_path):
    keep = thing("ConfigMap", "keep", {"annotations": {"helm.sh/resource-policy": " Keep"}})
    install(release, tmp_path, [keep, thing("ConfigMap", "moved"), thing("ConfigMap", "plain")])
    kube.patch("ConfigMap", ns, "keep", {"metadata": {"annotations": {"helm.sh/resource-policy": None}}})
    kube.patch("ConfigMap", ns, "moved", {"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}})
    outcome = delete(belay, release, "--namespaces")
    assert outcome.gone == {"ConfigMap/plain"}
    assert set(outcome.kept) == {"ConfigMap/keep", "ConfigMap/moved", f"Namespace/{ns}"}
    assert set(release.uids()) == {"ConfigMap/keep", "ConfigMap/moved"} and kube.is_live("Namespace", None, ns)


def test_a_caller_who_may_not_delete_all_of_it_deletes_nothing(belay, kube, protected, ns):
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    rules.append({"apiGroups": ["", "belay.dev"], "resources": ["*"], "verbs": ["*"]})
    kube.create(f"{RBAC}/v1/Role", ns, "tenant", {"rules": rules})
    role = {"apiGroup": RBAC, "kind": "Role", "name": "tenant"}
    kube.create("ServiceAccount", ns, "tenant")
    subjects = [{"kind": "ServiceAccount", "name": "tenant"}]
    kube.create(f"{RBAC}/v1/RoleBinding", ns, "tenant", {"roleRef": role, "subjects": subjects})
    token = kube.request("POST", f"/api/v1/namespaces/{ns}/serviceaccounts/tenant/token", {"spec": {}})
    config = yaml.safe_load(open(belay.env["KUBECONFIG"]))
    config["users"][0]["user"]["token"] = token["status"]["token"]
    path = f"{belay.env['KUBECONFIG']}-{ns}"
    with open(path, "w") as file:
        json.dump(config, file)

    before = protected.snapshot()
    result = belay.on(protected, "delete", "--yes", "--kubeconfig", path, expect=3)
    assert "may not delete deployments" in result.output
    assert protected.snapshot() == before


def test_a_hook_that_no_node_can_run_stops_the_delete_until_it_is_skipped(agent, belay, kube, release, ns):
    release.install(**HOOKED)
    agent.await_protected(release)
    uids, info = release.uids(), release.records()[1]["info"]
    stopped = delete(belay, release, "--timeout=10s", expect=3)
    assert stopped.reason == "REASON_HOOK_UNRUNNABLE" and "cannot run: the cluster has no ready node" in stopped.text
    assert release.uids() == uids and not kube.list("Job", ns)
    assert release.statuses() == {1: "deployed"} and release.records()[1]["info"]["description"] == info["description"]
    assert_refused(release.uninstall("--no-hooks", "--debug", expect=1).output, release)

    delete(belay, release, "--timeout=10s", "--skip-unrunnable-hooks")
    assert release.uids() == release.secrets() == {} and not kube.list("Job", ns)


def test_a_post_delete_hook_that_cannot_run_is_found_before_anything_goes(agent, belay, release):
    release.install(hooks={"post-delete": "Job"})
    before = release.snapshot()
    assert delete(belay, release, expect=3).reason == "REASON_HOOK_UNRUNNABLE"
    assert release.snapshot() == before


def test_hook_leftovers_of_an_ordinary_uninstall_are_shown_and_cleaned_up(agent, belay, kube, release, ns, tmp_path):
    described = thing(f"{RBAC}/v1/ClusterRole", ns)
    script = thing("ConfigMap", "script", data={"objects.yaml": yaml.safe_dump(described)})
    hooks = [script, thing("Secret", "password"), *admin(release.name, ns)]
    install(release, tmp_path, [thing("ConfigMap", "plain"), *(hook("post-install", each) for each in hooks)])
    create(kube, described)
    belay.await_status(release, state="healthy")
    release.uninstall()

    status = belay.await_status(release, state="removed")
    assert {each["kind"] for each in status["leftovers"]} == {"ConfigMap", "ServiceAccount", "ClusterRoleBinding"}
    outcome = delete(belay, release)
    assert len(outcome.gone) == 3 and set(outcome.kept) == {"Secret/password", f"ClusterRole/{ns}"}
    assert belay.status(release)["leftovers"] == []
    delete(belay, release, "--confirm", "Secret/password", "--confirm", f"ClusterRole/{ns}")
    assert not kube.get("Secret", ns, "password") and not kube.get(*address(described))


@pytest.fixture
def calico(kube, release, ns, tmp_path):
    """An Installation that owns a finalized ServiceAccount, and an operator that has lost its nodes."""
    kind = f"{release.name}.example.com/v1/Installation"
    objects = [thing(kind, "default"), deployment("operator"), *admin(release.name, ns)]
    install(release, tmp_path, objects, [crd(kind, "Cluster")])
    uid = kube.get(kind, None, "default")["metadata"]["uid"]
    owner = {"apiVersion": kind.rpartition("/")[0], "kind": "Installation", "name": "default", "uid": uid}
    create(kube, thing("ServiceAccount", "cni", {**HELD, "ownerReferences": [owner]}), ns)
    return kind


def test_an_operator_stays_until_the_dependants_of_its_resources_have_gone(agent, belay, kube, release, ns, calico):
    # The garbage collector learns of a new kind only every 30 s.
    kube.delete("ServiceAccount", ns, "cni")
    for _ in ("with its owner live", "with its owner gone"):
        outcome = delete(belay, release, "--timeout=10s", expect=3)
        assert outcome.reason == "REASON_TEARDOWN_BLOCKED" and "--abandon-blocked" in outcome.text
        why = outcome.blocked["ServiceAccount/cni"]
        assert FINALIZER in why and f"Deployment {ns}/operator cannot run: the cluster has no ready node" in why
        assert kube.is_live("Deployment", ns, "operator") and kube.is_live("ServiceAccount", ns, release.name)
        assert not kube.get(calico, None, "default")
    kube.patch("ServiceAccount", ns, "cni", {"metadata": {"finalizers": None}})
    assert "Deployment/operator" in delete(belay, release).gone


def test_abandoning_an_object_keeps_its_crd_and_lists_it(agent, belay, kube, release, ns, calico):
    kube.patch(calico, None, "default", {"metadata": HELD})
    audit = kube.audit()
    outcome = delete(belay, release, "--timeout=10s", "--abandon-blocked", "--crds")
    assert set(outcome.blocked) == {"Installation/default"} and release.secrets() == {}
    assert kube.get(calico, None, "default")["metadata"]["finalizers"] == [FINALIZER]
    assert kube.is_live(*address(crd(calico))) and not kube.get("Deployment", ns, "operator")
    assert_order(deletions(audit), "installations", "deployments", "clusterrolebindings", "secrets")


def test_an_olm_operator_goes_in_the_order_that_openshift_ai_needs(agent, belay, kube, release, ns, tmp_path):
    """OLM's and the operator's objects are written here as those programs write them."""
    olm = "operators.coreos.com/v1alpha1"
    cluster = "datasciencecluster.opendatahub.io/v1/DataScienceCluster"
    initialization = "dscinitialization.opendatahub.io/v1/DSCInitialization"
    notebook, shared = "kubeflow.org/v1/Notebook", f"{ns}.example.com/v1/Queue"
    owned = [crd(cluster, "Cluster"), crd(initialization, "Cluster"), crd(shared)]
    olm_crds = [crd(f"{olm}/{kind}") for kind in ("Subscription", "OperatorGroup", "ClusterServiceVersion")]
    for each in [*owned, *olm_crds]:
        create(kube, each)

    def version(name, **crds):
        listed = {relation: [{"name": each["metadata"]["name"]} for each in items] for relation, items in crds.items()}
        return thing(f"{olm}/ClusterServiceVersion", name, spec={"customresourcedefinitions": listed})

    create(kube, version("other.v1", required=owned[2:]), "default")
    policy = yaml.safe_load((ROOT / "deploy/policies/openshift-ai.yaml").read_text())
    policy["spec"]["selector"]["names"] = [release.name]
    create(kube, policy)
    subscription = thing(f"{olm}/Subscription", "rhods", status={"installedCSV": "rhods.v2"})
    resources = [thing(cluster, "default", HELD), thing(initialization, "default", HELD)]
    install(release, tmp_path, [subscription, thing(f"{olm}/OperatorGroup", "rhods"), *resources])
    create(kube, version("rhods.v2", owned=owned), ns)
    labels = {"olm.owner": "rhods.v2", "olm.owner.namespace": ns, "olm.owner.kind": "ClusterServiceVersion"}
    admission = webhook(ns, (ns, "operator"), "nothing.example.com")
    admission["metadata"]["labels"], admission["webhooks"][0]["failurePolicy"] = labels, "Ignore"
    create(kube, admission)
    create(kube, crd(notebook))
    create(kube, thing(notebook, ns, HELD), "default")

    audit = kube.audit()
    with outside_controller(kube, notebook, cluster, initialization):
        outcome = delete(belay, release, "--crds", "--namespaces")
    assert_order(
        deletions(audit),
        *("notebooks", "datascienceclusters", "dscinitializations", "validatingwebhookconfigurations"),
        *("subscriptions", "clusterserviceversions", "operatorgroups", "customresourcedefinitions", "namespaces"),
    )
    assert outcome.kept == {
        f"CustomResourceDefinition/queues.{ns}.example.com": "ClusterServiceVersion default/other.v1 uses it too"
    }
    assert not kube.get("Namespace", None, ns) and not kube.get(*address(crd(notebook)))


def test_the_shipped_policies_are_valid(agent, kube):
    files = list((ROOT / "deploy/policies").glob("*.yaml"))
    assert len(files) == 5
    for file in files:
        policy = yaml.safe_load(file.read_text())
        policy["metadata"]["name"] += "-check"
        assert kube.create(*address(policy), policy, dryRun="All", fieldValidation="Strict")["spec"] == policy["spec"]


def test_doctor_names_what_holds_a_namespace(agent, belay, kube, release, ns, tmp_path):
    group = f"{release.name}.example.com"
    kind = f"{group}/v1/Volume"
    service = thing("Service", "manager", spec={"ports": [{"port": 443}]})
    install(release, tmp_path, [deployment("manager"), service], [crd(kind)])
    create(kube, thing(kind, "data", HELD), ns)
    create(kube, webhook(ns, (ns, "manager"), group))
    agent.await_protected(release)
    belay.permit(release)
    release.uninstall()
    kube.delete("Namespace", None, ns)
    eventually(lambda: not kube.is_live(kind, ns, "data"))

    text = belay.run("doctor", "-n", ns, expect=3).stdout
    assert f"Volume {ns}/data is held by finalizer {FINALIZER} (set by e2e). No controller clears that" in text
    assert f"ValidatingWebhookConfiguration {ns} has no backend: Service {ns}/manager is gone" in text
    assert kube.get("ValidatingWebhookConfiguration", None, ns)
    outcome = delete(belay, release, expect=3)
    assert outcome.gone == {f"ValidatingWebhookConfiguration/{ns}"} and set(outcome.blocked) == {"Volume/data"}
    kube.patch(kind, ns, "data", {"metadata": {"finalizers": None}})


def test_a_delete_resumes_after_the_agent_is_killed(new_agent, belay, kube, release, ns, tmp_path):
    agent = new_agent()
    marker = hook("pre-delete", thing("ConfigMap", "marker"), policy="hook-succeeded")
    slow = thing("ConfigMap", "slow", {"finalizers": ["kubernetes.io/slow"]})
    install(release, tmp_path, [slow, marker, *admin(ns, ns)])
    audit = kube.audit()
    command = Background([BELAY, "delete", release.name, "-n", ns, "--yes"], belay.env)
    eventually(lambda: not kube.is_live("ConfigMap", ns, "slow"))
    agent.kill()
    assert kube.is_live("ServiceAccount", ns, ns)
    kube.patch("ConfigMap", ns, "slow", {"metadata": {"finalizers": None}})
    agent.start()
    assert command.finish() == 0, command.output
    assert release.secrets() == {} and not kube.get("ServiceAccount", ns, ns)
    assert audit.writes("belay").count(("create", "configmaps", "marker")) == 1


def test_a_resumed_delete_runs_no_hook_on_a_claim_that_was_replaced(new_agent, belay, kube, release, ns, tmp_path):
    agent = new_agent()
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    gate, wipe = hook("pre-delete", thing("ConfigMap", "gate")), hook("pre-delete", thing("ConfigMap", "wipe"), 1)
    # The first hook waits until this earlier copy of it has gone.
    kube.create("ConfigMap", ns, "gate", {"metadata": {**gate["metadata"], "finalizers": ["kubernetes.io/slow"]}})
    install(release, tmp_path, [thing("PersistentVolumeClaim", "data", spec=spec), gate, wipe])
    agent.await_protected(release)
    claim = ("PersistentVolumeClaim", ns, "data")
    marks = {key: kube.get(*claim)["metadata"][key] for key in ("labels", "annotations")}
    command = Background([BELAY, "delete", release.name, "-n", ns, "--yes"], belay.env)
    eventually(lambda: not kube.is_live("ConfigMap", ns, "gate"))

    agent.kill()
    kube.delete(*claim)
    eventually(lambda: not kube.get(*claim))
    kube.create(*claim, {"metadata": marks, "spec": spec})
    kube.patch("ConfigMap", ns, "gate", {"metadata": {"finalizers": None}})
    audit = kube.audit()
    agent.start()

    assert command.finish() != 0 and "the confirmed plan did not say" in command.output, command.output
    assert ("create", "configmaps", "wipe") not in audit.writes("belay")
    assert kube.is_live(*claim)


def test_with_the_agent_dead_a_stopped_delete_leaves_the_floor_in_force(new_agent, belay, release):
    agent = new_agent()
    release.install(**HOOKED)
    agent.await_protected(release)
    agent.kill()
    assert delete(belay, release, expect=3).reason == "REASON_HOOK_UNRUNNABLE"
    assert_refused(release.uninstall("--debug", expect=1).output, release)
    assert release.statuses() == {1: "deployed"}
    delete(belay, release, "--skip-unrunnable-hooks")
    assert release.uids() == release.secrets() == {}


def test_with_no_agent_it_finishes_an_uninstall_that_hangs(no_agent, belay, kube, release, ns):
    release.install(**HOOKED)
    uids = release.uids()
    helm = release.start_uninstall()
    assert delete(belay, release, expect=3).reason == "REASON_HOOK_UNRUNNABLE"
    # Had its Job simply vanished, Helm 3 would have gone on to delete everything.
    assert helm.finish() == 1 and release.uids() == uids
    delete(belay, release, "--skip-unrunnable-hooks")
    assert release.uids() == release.secrets() == {} and not kube.list("Job", ns)
