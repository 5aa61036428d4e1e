"""belay apply and belay rollback start from what is live, and succeed only when the cluster matches."""

import pytest

from harness.charts import crd_of
from harness.deploy import changes
from harness.deploy_fixtures import *  # noqa: F403
from harness.process import TOOLS, run
from harness.users import grant, service_account, write_kubeconfig

# The API server spells the quantity differently, and a strategic merge takes the two ports for one.
TEMPLATE = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: main
          image: app
          resources: {requests: {cpu: "0.5"}}
          ports: [{name: tcp, containerPort: 53}, {name: udp, containerPort: 53, protocol: UDP}]
          env: [{name: MODE, value: plain}{{ if .Values.risky }}, {name: RISKY, value: "1"}{{ end }}]
          livenessProbe: {{ if .Values.risky }}{exec: {command: [check]}}{{ else }}{tcpSocket: {port: 53}}{{ end }}
---
apiVersion: {{ .Release.Name }}.example.com/v1
kind: Widget
metadata: {name: own}
spec: {{ if .Values.risky }}{size: 2, risky: true}{{ else }}{size: 1}{{ end }}
{{- if .Values.failsIn }}
---
apiVersion: v1
kind: Service
metadata: {name: invalid, annotations: {helm.sh/hook: {{ .Values.failsIn }}}}
spec: {ports: [{port: 99999}]}
{{- end }}
"""
CONTAINER = '.spec.template.spec.containers[name="main"]'


@pytest.fixture
def web(deploy, release, chart):
    """Revision 1 of a release with the Deployment web and the Widget own."""
    files = {"templates/web.yaml": TEMPLATE, "crds/widget.yaml": crd_of(f"{release.name}.example.com", "Widget")}
    release.chart = chart(files=files)
    deploy.values = {"deployment": False}
    release.install(**deploy.values)
    return release


def specs(release):
    objects = [("Deployment", "web"), (release.widget_kind, "own")]
    return [release.kube.get(kind, release.ns, name)["spec"] for kind, name in objects]


def fields(change, which):
    return {field["path"]: field.get("manager") for field in change.get(which, [])}


@pytest.mark.both_helms
@pytest.mark.parametrize("command", ["apply", "rollback"])
def test_nothing_of_failed_revisions_stays_but_data(deploy, web, kube, command):
    wanted, uids = specs(web), web.uids()
    web.upgrade(risky=True, pvc=True, configMaps=["b"], failsIn="post-upgrade", expect=1)
    web.upgrade(configMaps=["c"], failsIn="pre-upgrade", expect=1)
    assert specs(web) != wanted
    manifests = {revision: record["manifest"] for revision, record in web.records().items()}

    plan = getattr(deploy, command)()["plan"]
    assert specs(web) == wanted
    claim = f"PersistentVolumeClaim/{web.claim[2]}"
    assert web.uids() == {**uids, claim: kube.get(*web.claim)["metadata"]["uid"]}
    assert manifests.items() <= {revision: record["manifest"] for revision, record in web.records().items()}.items()

    found = changes(plan)
    assert found[f"ConfigMap/{web.name}-b"]["kind"] == "KIND_REMOVED"
    assert (found[claim]["kind"], found[claim]["data"]) == ("KIND_KEPT", True)
    assert f'{CONTAINER}.env[name="RISKY"]' in fields(found["Deployment/web"], "drift")
    assert set(fields(found["Widget/own"], "drift")) == {".spec.size", ".spec.risky"}
    assert plan["warnings"] == []

    adoption = changes(deploy.plan(pvc=True))
    assert list(adoption) == [claim] and adoption[claim]["adopted"]


def test_the_fields_of_an_engines_failed_revision_go_too(deploy, web, kube):
    """An engine's Helm has the engine's name as its field manager. Here that is the test's own client."""
    wanted = specs(web)
    web.upgrade(risky=True, failsIn="pre-upgrade", expect=1)
    web.edit_record(2, lambda record: record["info"].update(description="written by an engine"))
    kube.patch(web.widget_kind, web.ns, "own", {"spec": {"risky": True}})
    deploy.apply()
    assert specs(web) == wanted


@pytest.mark.both_helms
@pytest.mark.parametrize("command", ["apply", "rollback"])
def test_hand_edits_are_named_and_set_back(deploy, web, kube, helm, cluster, command):
    def deploy_again(*flags, **options):
        return deploy.apply(*flags, **options) if command == "apply" else deploy.rollback("1", *flags, **options)

    wanted = specs(web)
    run([TOOLS / "kubectl", f"--kubeconfig={cluster.kubeconfig}", "-n", web.ns, "scale", "deploy/web", "--replicas=2"])
    kube.patch(web.widget_kind, web.ns, "own", {"spec": {"size": 5}}, fieldManager="ann")
    kube.delete("ConfigMap", web.ns, web.name)
    before = web.snapshot()

    arguments = deploy.arguments([], None, {}) if command == "apply" else ["rollback", web.name, "1", "-n", web.ns]
    text = deploy.belay.run(*arguments, "--dry-run", expect=3 if helm.major == 4 else 0).output
    assert "drift: .spec.replicas, set by kubectl" in text
    assert ("conflict: .spec.replicas, set by kubectl" in text) == (helm.major == 4)
    if helm.major == 4:
        failure = deploy_again(expect=3)["failure"]
        assert failure["reason"] == "REASON_FIELD_CONFLICT" and "--force-conflicts" in failure["message"]
    assert web.snapshot() == before

    plan = deploy_again("--force-conflicts")["plan"]
    assert (specs(web), web.message(), web.statuses()) == (wanted, "first", {1: "superseded", 2: "deployed"})
    found = changes(plan)
    assert found[f"ConfigMap/{web.name}"]["kind"] == "KIND_ADDED"
    assert fields(found["Deployment/web"], "drift") == {".spec.replicas": "kubectl"}
    assert fields(found["Widget/own"], "drift") == {".spec.size": "ann"}
    assert fields(found["Widget/own"], "conflicts") == ({".spec.size": "ann"} if helm.major == 4 else {})
    assert plan["warnings"] == []


@pytest.mark.both_helms
@pytest.mark.parametrize("command", ["apply", "rollback"])
def test_what_another_release_has_taken_is_left_to_it(deploy, release, helm, kube, chart, command):
    release.install(deployment=False)
    release.upgrade(deployment=True, pvc=True)
    taker = chart()
    for template in (taker / "templates").glob("*.yaml"):
        template.write_text(template.read_text().replace("{{ .Release.Name }}", release.name))
    (taker / "templates/config.yaml").unlink()
    helm.run("install", "new", taker, "-n", release.ns, "--set=pvc=true", "--take-ownership")
    before, uids = release.snapshot(), release.uids()

    refused = deploy.apply(expect=3) if command == "apply" else deploy.rollback("2", expect=3)
    assert refused["failure"]["reason"] == "REASON_OTHER_OWNER"
    assert release.snapshot() == before

    done = deploy.apply(deployment=False, pvc=False) if command == "apply" else deploy.rollback("1")
    assert (release.statuses()[3], release.uids()) == ("deployed", uids)
    for kind, ns, name in (release.claim, release.deployment):
        change = changes(done["plan"])[f"{kind}/{name}"]
        assert (change["kind"], change["owner"]) == ("KIND_KEPT", f"{ns}/new")
        assert kube.get(kind, ns, name)["metadata"]["annotations"]["meta.helm.sh/release-name"] == "new"


def test_helms_success_is_a_failure_when_the_cluster_does_not_match(deploy, release, kube, cluster, belay, tmp_path):
    deploy.values = {"deployment": False}
    release.install(deployment=False, configMaps=["dropped", "held"])
    held = ("ConfigMap", release.ns, f"{release.name}-held")
    kube.patch(*held, {"metadata": {"finalizers": ["example.com/hold"]}})
    kube.delete(*held)
    tenant, token = service_account(kube, release.ns, "tenant")
    grant(kube, release.ns, tenant, ["secrets", "configmaps"], verbs=["get", "list", "create", "update", "patch"])
    belay.env["KUBECONFIG"] = write_kubeconfig(cluster, tmp_path / "tenant", {"token": token})

    message = deploy.apply(configMaps=["held"], expect=1)["failure"]["message"]
    assert "revision 2 is deployed, but the cluster does not match" in message
    assert f"{release.name}-held is being deleted" in message
    assert f"{release.name}-dropped was not removed" in message
    assert kube.get(*held)["metadata"]["finalizers"] == ["example.com/hold"]
