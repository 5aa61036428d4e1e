"""The chart and its placements, with belay in a pod under its own RBAC."""

import json

import pytest
import yaml

from harness import argocd, engines
from harness.belay import BINDING, FLOOR, PROBE, SYSTEM, WARNING_BINDING, WEBHOOK, assert_refused, remove_guard
from harness.installed import EXAMPLES, IMAGE, STORAGE_CLASS, Installed, load_belay_image, under_attack
from harness.node import ADDRESS
from harness.node import IMAGE as BUSYBOX
from harness.process import eventually
from harness.users import RBAC, grant, service_account, write_kubeconfig

pytestmark = pytest.mark.on_node

FLEET = "cattle-fleet-system"
JOURNAL = {"storageClassName": STORAGE_CLASS}
SLEEPER = {"name": "main", "image": BUSYBOX, "command": ["sleep", "600"]}


@pytest.fixture(scope="module", autouse=True)
def image(node, tmp_path_factory):
    load_belay_image(node, tmp_path_factory.mktemp("image"))


@pytest.fixture
def installed(no_agent, node, kube, helm, tmp_path):
    installed = Installed(node, kube, helm, tmp_path)
    yield installed
    installed.remove()


@pytest.fixture
def fleet_namespace(kube):
    if not kube.get("Namespace", None, FLEET):
        kube.create("Namespace", None, FLEET)


def assert_guards(release):
    """Only the webhook keeps the objects that are not data, so this shows that the API server reaches it."""
    release.install(pvc=True, deployment=False)
    before = release.snapshot()
    assert_refused(release.uninstall("--no-hooks", expect=1).output + release.kube.refusal(*release.claim), release)
    assert release.snapshot() == before


def test_the_chart_guards_and_the_command_line_finds_it(installed, release, belay, kube, cluster, ns, tmp_path):
    audit = kube.audit()
    installed.deploy(journal=JOURNAL)
    assert_guards(release)

    tenant, token = service_account(kube, ns, "tenant")
    grant(kube, ns, tenant, ["secrets", "configmaps", "persistentvolumeclaims"])
    belay.env["KUBECONFIG"] = write_kubeconfig(cluster, tmp_path / "tenant", {"token": token})
    assert belay.on(release, "status").stderr == ""
    assert belay.events(release, "refusal")
    belay.on(release, "apply", release.chart, "--set", "pvc=true,deployment=false,message=second", "--yes")
    assert release.message() == "second"

    release.set_status(2, "pending-upgrade")
    release.uninstall(expect=1)
    release.await_statuses({1: "superseded", 2: "failed"})
    belay.env["KUBECONFIG"] = str(cluster.kubeconfig)
    belay.run("doctor", "-n", ns)
    belay.on(release, "delete", "--yes")
    assert release.uids() == {}
    denied = [each for each in audit.events("belay") if each["annotations"]["authorization.k8s.io/decision"] != "allow"]
    assert denied == [] and "forbidden" not in installed.log()


def test_nothing_is_lost_when_the_pod_the_chart_or_the_certificate_changes(installed, release, belay, kube):
    installed.deploy(journal=JOURNAL)
    release.install(pvc=True, deployment=False)
    for message in ("second", "third"):
        release.upgrade("--history-max", "2", message=message)
    belay.await_status(release, revision=3, state="healthy")
    before = belay.history(release)
    assert before["revisions"][0]["presence"] == "pruned"

    def assert_whole():
        after = belay.history(release)
        assert after["revisions"] == before["revisions"]
        assert after["events"][: len(before["events"])] == before["events"]
        belay.run("journal", "verify")

    with under_attack(kube, release.claim):
        kube.delete("Pod", SYSTEM, installed.pods()[0]["metadata"]["name"])
        installed.await_ready()
        assert_whole()

        installed.deploy(journal=JOURNAL, certificateLifetime="9s")
        assert_whole()

        expiry = "belay_certificate_expiry_timestamp_seconds"
        first = installed.metric(expiry)
        eventually(lambda: first < installed.metric(expiry) < first + 60)
        installed.await_ready()
        assert_whole()


def test_with_its_pod_dead_workloads_start_and_the_chart_leaves_no_guard(installed, release, kube, ns):
    installed.deploy(journal=JOURNAL)
    release.install(pvc=True, deployment=False)
    kube.patch("Deployment", SYSTEM, "belay", {"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}})
    eventually(lambda: [pod["status"]["phase"] for pod in installed.pods()] == ["Pending"])

    kube.create("Pod", ns, "new", {"spec": {"containers": [SLEEPER], "terminationGracePeriodSeconds": 0}})
    eventually(lambda: kube.get("Pod", ns, "new")["status"]["phase"] == "Running", timeout=60)
    assert_refused(kube.refusal(*release.claim), release)

    installed.helm.run("uninstall", "belay", "-n", SYSTEM)

    for each in (BINDING, WARNING_BINDING, WEBHOOK, ("ValidatingAdmissionPolicy", None, "belay"), FLOOR, PROBE):
        eventually(lambda: not kube.get(*each))
    for kind in ("Lease", "Pod", "Secret", "Service", f"{RBAC}/v1/Role", f"{RBAC}/v1/RoleBinding"):
        eventually(lambda: not kube.list(kind, SYSTEM))
    assert kube.is_live("PersistentVolumeClaim", SYSTEM, "belay")
    eventually(lambda: not kube.refusal(*release.claim, dryRun="All"))


def test_a_rollout_audits_first_and_then_enforces_beside_fleet(installed, fleet_namespace, release, kube):
    rollout = yaml.safe_load((EXAMPLES / "rollout-fleet.yaml").read_text())
    values, beside = rollout["helm"]["values"], ("-f", EXAMPLES / "beside-fleet.yaml")
    installed.pod_ns = FLEET
    installed.deploy(*beside, **values)
    release.install(pvc=True, deployment=False)
    assert "would have refused" in release.uninstall().output
    assert installed.metric('belay_guard_verdicts_total{verdict="audited"}') > 0
    eventually(lambda: not kube.get(*release.claim))

    installed.deploy(*beside, **{**values, **rollout["targetCustomizations"][0]["helm"]["values"]})

    assert_guards(release)


def test_it_holds_an_application_and_removes_it_once_permitted(installed, belay, kube, ns):
    engines.ensure_namespace(kube, argocd.HOME)
    with engines.installed(kube, [engines.loose_crd(argocd.APPLICATION)]):
        installed.deploy("-f", EXAMPLES / "with-argocd.yaml")
        application = argocd.Application(kube, ns).create()
        application.sync(argocd.claim(ns), argocd.config(ns))
        application.await_guarded(belay, revision=1)

        application.delete()
        assert len(application.cascade()) == 2
        belay.permit(application)

        application.cascade_to_the_end()
        assert "forbidden" not in installed.log()


def test_it_guards_a_hosted_cluster_through_a_kubeconfig(installed, release, belay, kube, cluster, ns):
    """One API server plays both clusters. The node has no DNS, so the Service is named by its address."""
    config = yaml.safe_load(installed.node.kubectl("config", "view", "--raw", "--flatten").stdout)
    config["clusters"][0]["cluster"]["server"] = config["clusters"][0]["cluster"]["server"].replace("127.0.0.1", ADDRESS)
    kube.create("Secret", ns, "tenant1-kubeconfig", {"stringData": {"value": json.dumps(config)}})
    installed.name, installed.ns, installed.pod_ns = "belay-tenant1", ns, ns
    address = "10.96.0.200"
    values = {"service": {"clusterIP": address}, "hosted": {"webhookURL": f"https://{address}"}}

    # With a claim, the agent would guard its own release here.
    installed.deploy("-f", EXAMPLES / "hosted.yaml", journal={"storageClassName": "", "ephemeral": True}, **values)

    assert_guards(release)
    assert belay.events(release, "refusal")


def test_it_runs_as_a_sidecar(no_agent, fleet_namespace, node, release, belay, kube, tmp_path):
    kube.create("ServiceAccount", FLEET, "fleet-agent")
    node.kubectl("create", "clusterrolebinding", "fleet-agent", "--clusterrole=cluster-admin", f"--serviceaccount={FLEET}:fleet-agent")
    labels = {"app": "fleet-agent"}
    pod = {"serviceAccountName": "fleet-agent", "containers": [SLEEPER], "terminationGracePeriodSeconds": 1}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    kube.create("Deployment", FLEET, "fleet-agent", {"spec": spec})
    patch = yaml.safe_load((EXAMPLES / "fleet-sidecar/patch.yaml").read_text())
    patch["spec"]["template"]["spec"]["containers"][0]["image"] = "{repository}:{tag}".format(**IMAGE)
    patch["spec"]["replicas"] = 1
    try:
        node.kubectl("apply", "-f", EXAMPLES / "fleet-sidecar/service.yaml")
        node.kubectl("patch", "deployment", "fleet-agent", "-n", FLEET, "--patch", json.dumps(patch))
        ready = f"/api/v1/namespaces/{FLEET}/services/belay:metrics/proxy/readyz"
        eventually(lambda: node.kubectl("get", "--raw", ready), timeout=90)

        assert_guards(release)
        assert belay.events(release, "refusal")
    finally:
        node.kubectl("delete", "deployment/fleet-agent", "service/belay", "-n", FLEET, "--cascade=foreground")
        remove_guard(kube)
