"""belay apply: no failure uninstalls, and what it refuses changes nothing."""

import base64
import json
import random
import re
import signal

import pytest

from harness.belay import free_ports
from harness.charts import Registry, Repository, crd_of, package
from harness.deploy import changes
from harness.deploy_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.users import grant, service_account, write_kubeconfig

SECRET = """
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}}
stringData: {user: unchanging-user, password: {{ quote .Values.password }}}
"""


def deletes(audit, release):
    """Every delete that was sent for the release's namespace, whatever became of it."""
    return [
        event["requestURI"]
        for event in audit.events()
        if event["verb"].startswith("delete") and event["objectRef"].get("namespace") == release.ns
    ]


def newest(release):
    return max(release.statuses().items())[1]


@pytest.mark.both_helms
@pytest.mark.parametrize("server", [Repository, Registry])
def test_a_missing_version_and_its_revert_delete_nothing(request, deploy, release, helm, kube, chart, tmp_path, server):
    source = server(helm, tmp_path / "source")
    request.addfinalizer(source.close)
    for version in ("1.0.0", "1.1.0"):
        source.publish(chart(version))
    audit = kube.audit()
    deploy.apply("--version=1.0.0", chart=source.arguments)
    uids, before = release.uids(), release.snapshot()

    error = deploy.error("--version=9.9.9", chart=source.arguments)
    assert "9.9.9" in error and "not found" in error
    assert release.snapshot() == before
    deploy.apply("--version=1.0.0", chart=source.arguments)
    deploy.apply("--version=^1", chart=source.arguments)

    assert release.statuses() == {1: "superseded", 2: "superseded", 3: "deployed"}
    assert release.records()[3]["chart"]["metadata"]["version"] == "1.1.0"
    assert release.uids() == uids
    assert deletes(audit, release) == []


@pytest.mark.both_helms
def test_a_password_reaches_the_repository_and_no_command_line(request, deploy, helm, helm_switch, chart, tmp_path):
    source = Repository(helm, tmp_path / "source", login="ann:open sesame")
    request.addfinalizer(source.close)
    source.publish(chart())
    assert "401" in deploy.error(chart=source.arguments)
    arguments = deploy.arguments(["--dry-run", "--username=ann", "--password-stdin"], source.arguments, {})
    assert "install app-1.0.0" in deploy.belay.run(*arguments, stdin="open sesame\n").stdout
    assert "sesame" not in helm_switch.calls


@pytest.mark.both_helms
def test_bad_input_is_named_and_changes_nothing(request, deploy, release, helm, kube, chart, tmp_path):
    source = Repository(helm, tmp_path / "source")
    request.addfinalizer(source.close)
    source.publish(chart())
    index = source.folder / "index.yaml"
    index.write_text(index.read_text().replace("- app-1.0.0.tgz", f"- file://{source.folder}/app-1.0.0.tgz"))
    (tmp_path / "bad.yaml").write_text("a: [1,\n")
    (tmp_path / "cut.tgz").write_bytes((source.folder / "app-1.0.0.tgz").read_bytes()[:200])
    schema = json.dumps({"properties": {"message": {"pattern": "^[0-9]+$"}}})
    audit = kube.audit()

    assert "not found" in deploy.error(chart=["other", "--repo", source.url])
    assert 'scheme "file" not supported' in deploy.error(chart=source.arguments)
    assert "connection refused" in deploy.error(chart=["app", "--repo", f"http://127.0.0.1:{free_ports(1)[0]}"])
    assert "must be https:// or http://" in deploy.error(chart=["app", "--repo", f"file://{source.folder}"])
    assert "cut short" in deploy.error(chart=tmp_path / "cut.tgz")
    assert "values-file-2" in deploy.error("-f", tmp_path / "bad.yaml")
    assert "--set" in deploy.error("--set", "no-value")
    error = deploy.error(chart=chart(files={"values.schema.json": schema}), message="swordfish")
    assert "message" in error and "swordfish" not in error
    release.ns = "absent"
    assert "--create-namespace" in deploy.error()
    assert audit.writes("Helm") == []


def test_a_schema_cannot_read_the_agents_files(deploy, helm, chart, tmp_path):
    private = tmp_path / "private.json"
    private.write_text(json.dumps({"required": ["what-the-file-says"]}))
    inner = chart(files={"values.schema.json": json.dumps({"$ref": private.as_uri()})})
    assert "what-the-file-says" in helm.run("template", inner, expect=1).output
    for source in (inner, package(helm, inner, tmp_path)):
        plan = deploy.plan(chart=source)
        assert "values.schema.json" in plan["warnings"][0]
        assert "what-the-file-says" not in json.dumps(plan)


def test_values_as_people_save_them(deploy, release, tmp_path):
    text = "# A comment\nbase: &base {message: '1.10'}\n<<: *base\n"
    (tmp_path / "saved.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    deploy.apply("-f", tmp_path / "saved.yaml", "--set-string", "odd=--atomic $(x)")
    assert release.message() == "1.10"
    assert release.records()[1]["config"]["odd"] == "--atomic $(x)"

    again = deploy.belay.run("apply", release.name, release.chart, "-n", release.ns, "--yes")
    assert "those of revision 1 stay" in again.output
    assert release.message() == "1.10"


def test_a_plan_shows_changes_and_no_secret(deploy, release, belay, chart):
    source = chart(files={"templates/secret.yaml": SECRET})
    deploy.apply(chart=source, password="first-secret", configMaps=["old"], keep=True)
    before = release.snapshot()
    values = {"password": "second-secret", "configMaps": ["new"], "pvc": False, "message": "second"}
    plan = deploy.plan(chart=source, **values)
    assert release.snapshot() == before

    name, found = release.name, changes(plan)
    assert {key: (change["kind"], change.get("data", False)) for key, change in found.items()} == {
        f"ConfigMap/{name}": ("KIND_CHANGED", False),
        f"Secret/{name}": ("KIND_CHANGED", False),
        f"ConfigMap/{name}-new": ("KIND_ADDED", False),
        f"ConfigMap/{name}-old": ("KIND_REMOVED", False),
        f"PersistentVolumeClaim/{name}-data": ("KIND_KEPT", True),
    }
    assert "-  message: first\n+  message: second\n" in found[f"ConfigMap/{name}"]["diff"]
    assert "+  password: (redacted, new value)\n   user: (redacted)\n" in found[f"Secret/{name}"]["diff"]

    deploy.apply(chart=source, **values)
    shown = json.dumps(plan) + belay.on(release, "diff", "1").output
    assert not any(text in shown for text in ("first-secret", "second-secret", "unchanging-user"))
    assert "+  password: second-secret" in belay.on(release, "diff", "1", "2", "--show-secrets").output


@pytest.mark.both_helms
def test_a_failed_first_install_stays_and_is_upgraded_in_place(deploy, release, kube):
    audit = kube.audit()
    operation = deploy.apply("--rollback-on-failure", broken=True, deployment=False, expect=1)
    assert "99999" in operation["failure"]["message"]
    assert release.statuses() == {1: "failed"}
    uids = release.uids()
    assert f"PersistentVolumeClaim/{release.name}-data" in uids

    deploy.apply(deployment=False)
    assert newest(release) == "deployed"
    assert release.uids() == uids
    assert deletes(audit, release) == []


@pytest.mark.both_helms
def test_a_first_install_may_use_its_own_crds(deploy, release, kube, chart):
    group = f"{release.name}.example.com"
    widget = f"apiVersion: {group}/v1\nkind: Widget\nmetadata: {{name: own}}\n"
    files = {"crds/gear.yaml": crd_of(group, "Gear"), "templates/widget.yaml": widget}
    assert "no matches for kind" in deploy.error(chart=chart(files=files))

    release.ns += "-new"
    operation = deploy.apply("--create-namespace", chart=chart(files={**files, "crds/widget.yaml": crd_of(group, "Widget")}))
    assert changes(operation["plan"])[f"CustomResourceDefinition/widgets.{group}"]["kind"] == "KIND_ADDED"
    assert kube.is_live(release.widget_kind, release.ns, "own")


@pytest.mark.both_helms
def test_a_record_near_the_limit_warns_and_one_past_it_is_refused(deploy, release, chart):
    def padded(kib):
        return chart(files={"padding": random.Random(0).randbytes(kib << 10)})

    operation = deploy.apply(chart=padded(700))
    stored = len(base64.b64decode(release.secrets()[1]["data"]["release"])) >> 10
    estimate = int(operation["plan"]["warnings"][0].split("about ")[1].split()[0])
    assert abs(estimate - stored) <= stored // 100

    before = release.snapshot()
    assert deploy.apply(chart=padded(800), expect=3)["failure"]["reason"] == "REASON_RECORD_TOO_LARGE"
    assert release.snapshot() == before
    assert [each["revision"] for each in deploy.belay.history(release)["revisions"]] == [1]


@pytest.mark.both_helms
def test_the_record_of_a_chart_that_uses_its_subcharts_crds_is_measured_as_helm_stores_it(
    deploy, release, helm, chart, tmp_path
):
    """Helm cannot dry-run this install. It stores the chart's own files, and of a subchart only the values."""
    noise = random.Random(0)

    def text(kib):
        return base64.b64encode(noise.randbytes(kib * 768)).decode()

    def subchart(name, files):
        return {"Chart.yaml": json.dumps({"apiVersion": "v2", "name": name, "version": "1.0.0"}), **files}

    group = f"{release.name}.example.com"
    kinds = ["Widget", "Gear", "Lever", "Spring"]
    crds = subchart("crds", {f"crds/{kind}.yaml": crd_of(group, kind, description=text(200)) for kind in kinds})
    files = {f"charts/crds/{path}": data for path, data in crds.items()}
    hook = {"name": "hook", "annotations": {"helm.sh/hook": "pre-install"}}
    config = {"apiVersion": "v1", "kind": "ConfigMap"}
    packed = {
        "values.yaml": f"noise: {text(60)}",
        "README.md": text(300),
        "templates/hook.yaml": json.dumps({**config, "metadata": hook, "data": {"noise": text(60)}}),
    }
    for path, data in subchart("packed", packed).items():
        (tmp_path / "packed" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "packed" / path).write_text(data)
    with open(package(helm, tmp_path / "packed", tmp_path), "rb") as archive:
        files["charts/packed-1.0.0.tgz"] = archive.read()
    files["templates/widget.yaml"] = f"apiVersion: {group}/v1\nkind: Widget\nmetadata: {{name: own}}\n"
    files["padding"] = noise.randbytes(520 << 10)
    dependencies = [{"name": name, "version": "1.0.0"} for name in ("crds", "packed")]
    files["Chart.yaml"] = json.dumps({"apiVersion": "v2", "name": "app", "version": "1.0.0", "dependencies": dependencies})
    source = chart(files=files)

    plan = deploy.apply(chart=source if helm.major == 3 else package(helm, source, tmp_path), noise=text(60))["plan"]
    stored = len(base64.b64decode(release.secrets()[1]["data"]["release"])) >> 10
    estimate = int(re.search(r"about (\d+) KiB", " ".join(plan["warnings"]))[1])
    assert abs(estimate - stored) <= stored // 100
    assert changes(plan)[f"CustomResourceDefinition/gears.{group}"]["kind"] == "KIND_ADDED"
    assert "ConfigMap" in plan["steps"][0]["why"]


def check_data_is_not_pruned(deployer, release, kube):
    deployer.apply(crd=True)
    release.add_widget()
    before = release.snapshot()
    plan = deployer.plan(pvc=False, expect=3)
    crd = changes(plan)[f"CustomResourceDefinition/{release.crd[2]}"]
    assert (crd["kind"], crd["data"], crd["instances"]) == ("KIND_REMOVED", True, 1)
    assert "(1 instance)" in plan["refusal"]["message"] and release.claim[2] in plan["refusal"]["message"]
    assert deployer.apply(crd=True, pvc=False, expect=3)["failure"]["reason"] == "REASON_DATA_AT_RISK"
    assert release.snapshot() == before


def test_data_is_pruned_only_by_permit(deploy, release, kube, belay):
    check_data_is_not_pruned(deploy, release, kube)
    belay.permit(release, "--object", f"PersistentVolumeClaim/{release.claim[2]}")
    deploy.apply(crd=True, pvc=False)
    assert not kube.is_live(*release.claim)
    assert kube.is_live(*release.crd)


def test_helm_has_the_callers_rights(deploy, release, kube, cluster, belay, tmp_path):
    tenant, token = service_account(kube, release.ns, "tenant")
    grant(kube, release.ns, tenant, ["secrets", "configmaps"])
    belay.env["KUBECONFIG"] = write_kubeconfig(cluster, tmp_path / "tenant", {"token": token})

    refused = belay.run(*deploy.arguments(["--yes"], None, {}), expect=3)
    assert "forbidden" in refused.output
    assert release.statuses() == {}
    audit = kube.audit()
    deploy.apply(pvc=False, deployment=False)
    users = {event.get("impersonatedUser", {}).get("username") for event in audit.events("Helm")}
    assert users == {tenant}


@pytest.mark.both_helms
def test_a_cancelled_apply_leaves_no_lock(deploy, release, belay):
    deploy.apply()
    client = deploy.start("--wait", message="waiting")
    eventually(lambda: release.message() == "waiting")
    (running,) = [each for each in deploy.operations() if each["state"] == "STATE_RUNNING"]
    belay.run("operations", "cancel", running["id"])
    assert client.finish() == 1
    assert release.statuses() == {1: "deployed", 2: "failed"}


@pytest.mark.both_helms
def test_kill_9_at_each_step_leaves_an_upgradable_release(deploy, deploying_agent, release, helm_switch, kube):
    def crash(step, reached, *flags, meanwhile=lambda: None, **values):
        client = deploy.start(*flags, message=step, **values)
        reached()
        deploying_agent.kill()
        client.kill()
        helm_switch.release()
        meanwhile()
        deploying_agent.start()
        eventually(lambda: all("endTime" in each for each in deploy.operations()))
        assert not newest(release).startswith("pending"), step
        deploy.apply(message=f"after {step}")
        assert (newest(release), release.message()) == ("deployed", f"after {step}")

    def applied(step):
        return lambda: eventually(lambda: release.message() == step and kube.get(*release.deployment))

    crash("installing", applied("installing"), "--wait")
    uids = release.uids()
    for point in ("rendering", "before", "after"):
        helm_switch.hold(point)
        crash(point, helm_switch.await_held)
    crash("hook", lambda: eventually(lambda: release.hook("pre-upgrade")), hooks={"pre-upgrade": "Job"})
    # Helm's last two writes supersede the old revision and mark the new one deployed.
    old = max(release.statuses())
    crash("last", applied("last"), "--wait", meanwhile=lambda: release.set_status(old, "superseded"))
    assert release.uids() == uids
    assert not kube.list("Secret", release.ns, labelSelector="status=uninstalling")


def test_a_restart_leaves_another_helms_revision_alone(deploy, deploying_agent, release, helm_switch):
    deploy.apply()
    helm_switch.hold("before")
    client = deploy.start()
    helm_switch.await_held()
    deploying_agent.kill()
    client.kill()
    other = release.start_waiting("upgrade")
    deploying_agent.start()
    eventually(lambda: all("endTime" in each for each in deploy.operations()))
    assert release.statuses() == {1: "deployed", 2: "pending-upgrade"}

    helm_switch.release()
    assert deploy.apply(expect=3)["failure"]["reason"] == "REASON_RELEASE_STUCK"
    other.kill()
    assert "pending-upgrade to failed" in deploy.apply()["plan"]["steps"][0]["what"]
    assert release.statuses() == {1: "superseded", 2: "failed", 3: "deployed"}


def test_data_is_not_pruned_with_no_agent(alone, release, kube):
    check_data_is_not_pruned(alone, release, kube)


@pytest.mark.both_helms
def test_a_stuck_uninstall_is_mended_only_for_a_sound_chart(alone, release):
    hooks = {"pre-delete": "Job"}
    release.install(pvc=True, hooks=hooks)
    uids = release.uids()
    release.start_uninstall().kill()
    before = release.snapshot()
    assert "--set" in alone.error("--set", "no-value")
    assert alone.apply(pvc=False, expect=3)["failure"]["reason"] == "REASON_DATA_AT_RISK"
    assert release.snapshot() == before

    alone.apply(hooks=hooks, message="mended")
    assert (newest(release), release.message(), release.uids()) == ("deployed", "mended", uids)
    assert release.hook("pre-delete") is None


def test_lost_records_are_restored_but_an_uninstall_is_not(alone, release):
    alone.values = {}
    alone.apply()
    release.delete_records()
    alone.apply()
    assert release.statuses() == {1: "superseded", 2: "deployed"}
    for flags, expected in (([], {1: "deployed"}), (["--keep-history"], {1: "superseded", 2: "deployed"})):
        release.uninstall(*flags)
        assert alone.apply()["plan"]["summary"].startswith("install")
        assert release.statuses() == expected


def test_an_interrupted_command_leaves_no_lock(alone, release):
    client = alone.start("--wait")
    eventually(release.message)
    client.send_signal(signal.SIGINT)
    assert client.finish() == 1
    assert release.statuses() == {1: "failed"}
