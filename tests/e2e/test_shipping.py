"""The Debian package runs the demo while Prometheus scrapes it. The chart, alerts and dashboards hold together."""

import json
import re
import shutil
import time
import urllib.parse
import urllib.request

import pytest
import yaml

from harness import engines
from harness.belay import SYSTEM, free_ports
from harness.installed import CHART, EXAMPLES
from harness.kube import ApiError
from harness.process import BELAY, ROOT, TOOLS, Background, environment, eventually, run

ALERTS = CHART / "monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]


def http_get(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as answer:
            return answer.read().decode()
    except OSError as error:
        raise AssertionError(f"{path}: {error}") from None


@pytest.fixture
def packaged(tmp_path):
    """belay, unpacked from its Debian package."""
    run(["cpack", "--config", BELAY.parent / "CPackConfig.cmake", "-B", tmp_path / "package"])
    (package,) = (tmp_path / "package").glob("*.deb")
    assert "libspdlog" in run(["dpkg-deb", "--field", package, "Depends"]).stdout
    run(["dpkg-deb", "--extract", package, tmp_path / "root"])
    shutil.rmtree(tmp_path / "package")
    return tmp_path / "root/usr/bin/belay"


def test_prometheus_scrapes_the_packaged_agent_during_the_demo(packaged, tmp_path):
    port, metrics_port = free_ports(2)
    target = {"targets": [f"127.0.0.1:{metrics_port}"], "labels": {"cluster": "demo"}}
    config = {
        "global": {"scrape_interval": "100ms", "evaluation_interval": "200ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "belay", "static_configs": [target]}],
    }
    (tmp_path / "prometheus.yaml").write_text(json.dumps(config))
    flags = (f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/tsdb")
    prometheus = Background([TOOLS / "prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], environment())

    def query(expression, at):
        parameters = urllib.parse.urlencode({"query": expression, "time": at})
        return json.loads(http_get(port, f"/api/v1/query?{parameters}"))["data"]["result"]

    try:
        eventually(lambda: query("up", time.time()))
        variables = {"BELAY": packaged, "BELAY_DEMO_METRICS": f"127.0.0.1:{metrics_port}", "HOME": tmp_path}
        demo = run([ROOT / "scripts/demo"], environment(**variables))
        assert "Every outcome above was checked" in demo.stdout

        last_scrape = float(query("max_over_time(timestamp(belay_ready)[5m:100ms])", time.time())[0]["value"][1])
        values = {"$cluster": "demo", "$job": "belay", "$__rate_interval": "1m"}
        for dashboard in CHART.glob("monitoring/*.json"):
            for panel in json.loads(dashboard.read_text())["panels"]:
                for each in panel["targets"]:
                    series = query(re.sub(r"\$\w+", lambda name: values[name[0]], each["expr"]), last_scrape)
                    assert series and all(one["value"][1] != "NaN" for one in series), panel["title"]
        for rule in RULES:
            for metric in re.findall(r"belay_\w+", rule["expr"]):
                assert query(metric, last_scrape), metric
        firing = query('ALERTS{alertstate="firing"}', last_scrape)
        assert [each["metric"]["alertname"] for each in firing] == ["BelayUninstallRefused"]
    finally:
        prometheus.kill()


def test_promtool_passes_the_metrics_and_the_alerts(agent):
    metrics = agent.get("/metrics")[1]

    run([TOOLS / "promtool", "check", "metrics"], stdin=metrics)
    run([TOOLS / "promtool", "check", "rules", ALERTS])
    run([TOOLS / "promtool", "test", "rules", ROOT / "tests/e2e/alerts/alerts_test.yaml"])

    documented = set(re.findall(r"^\| `(belay_\w+)", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE))
    assert set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE)) == documented
    assert re.findall(r"^## (Belay\w+)", (ROOT / "docs/runbooks.md").read_text(), re.MULTILINE) == [
        rule["alert"] for rule in RULES
    ]


@pytest.mark.both_helms
def test_the_chart_checks_its_values_and_carries_the_monitoring(helm):
    def render(*settings, ns=SYSTEM, expect=0):
        return helm.run("template", "belay", CHART, "-n", ns, *(f"--set={each}" for each in settings), expect=expect)

    assert "journal.storageClassName" in render(expect=1).stderr
    assert "-n belay-system" in render("journal.ephemeral=true", ns="default", expect=1).stderr
    assert "mode" in render("journal.ephemeral=true", "mode=enfroce", expect=1).stderr

    rendered = render("journal.ephemeral=true", *(f"monitoring.{each}=true" for each in ("serviceMonitor", "alerts", "dashboards")))

    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered.stdout) if each}
    assert objects["PrometheusRule"]["spec"]["groups"][0]["rules"] == RULES
    assert len([json.loads(text) for text in objects["ConfigMap"]["data"].values()]) == 2
    assert objects["ServiceMonitor"]["spec"]["selector"]["matchLabels"] == objects["Service"]["metadata"]["labels"]


def chart_objects(helm, *flags):
    rendered = helm.run("template", "belay", CHART, "-n", SYSTEM, *flags).stdout
    return [each for each in yaml.safe_load_all(rendered) if each]


def has_trash_rights(objects):
    rules = [rule for each in objects if each and each["kind"] == "ClusterRole" for rule in each["rules"]]
    volumes = any(rule["resources"] == ["persistentvolumes"] for rule in rules)
    assert volumes == any(rule.get("resourceNames") == ["belay-trash"] for rule in rules)
    return volumes


def trash_flags(objects):
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    return [each for each in arguments if each.startswith(("--trash", "--hold-unjudged", "--protect-self"))]


def hooks(objects):
    annotations = ((each["kind"], each["metadata"].get("annotations") or {}) for each in objects)
    return [(kind, each["helm.sh/hook"]) for kind, each in annotations if "helm.sh/hook" in each]


@pytest.mark.both_helms
def test_the_chart_sets_up_the_trash_and_its_own_protection(helm):
    def outcome(settings):
        objects = chart_objects(helm, f"--set=journal.ephemeral=true,{settings}")
        return trash_flags(objects), has_trash_rights(objects), hooks(objects)

    assert outcome("mode=enforce") == ([], True, [])
    assert outcome("mode=audit") == ([], False, [])
    assert outcome("trash.holdUnjudged=true") == (["--hold-unjudged"], True, [])
    assert outcome("trash.holdUnjudged=true,features.trash=false") == (["--trash=off"], False, [])
    assert outcome("protectSelf=true") == (["--protect-self"], True, [("ConfigMap", "pre-delete")])
    assert outcome("protectSelf=true,hosted.kubeconfigSecret=tenant") == (["--protect-self"], False, [])
    # As after `helm upgrade --reuse-values` from a chart that had none of these.
    assert outcome("features.trash=null,trash=null,protectSelf=null") == ([], True, [])


def test_every_example_protects_itself(helm):
    rollout = yaml.safe_load((EXAMPLES / "rollout-fleet.yaml").read_text())
    assert rollout["keepResources"] and rollout["helm"]["values"]["protectSelf"]
    sidecar = yaml.safe_load((EXAMPLES / "fleet-sidecar/patch.yaml").read_text())
    assert "--protect-self" in sidecar["spec"]["template"]["spec"]["containers"][0]["args"]
    for values in set(EXAMPLES.glob("*.yaml")) - {EXAMPLES / "rollout-fleet.yaml"}:
        assert trash_flags(chart_objects(helm, "-f", values)) == ["--protect-self"], values


@pytest.mark.both_helms
def test_with_the_trash_off_its_rights_last_as_long_as_the_hold(no_agent, helm, kube):
    def granted(setting):
        flags = ("-n", SYSTEM, f"--set=journal.ephemeral=true,{setting}", "--dry-run=server", "-o", "json")
        return has_trash_rights(yaml.safe_load_all(json.loads(helm.run("install", "belay", CHART, *flags).stdout)["manifest"]))

    hold = ("ValidatingAdmissionPolicyBinding", None, "belay-trash")
    kube.create(*hold, {"spec": {"policyName": "belay-trash", "validationActions": ["Deny"]}})
    try:
        assert granted("features.trash=false") and granted("mode=audit")
    finally:
        kube.delete(*hold)
    assert not granted("features.trash=false")


def test_a_policy_keeps_volumes_for_1s_to_3650d(kube):
    # Under another group, so that an agent's own CRD is left alone.
    text = (ROOT / "deploy/crds/releasepolicies.yaml").read_text().replace("belay.dev", "copy.example.com")

    def create(duration):
        spec = {"selector": {}, "trash": {"enabled": True, "keepFor": duration}}
        return kube.create("copy.example.com/v1alpha1/ReleasePolicy", None, "trash", {"spec": spec}, dryRun="All")

    with engines.installed(kube, [yaml.safe_load(text)]):
        eventually(lambda: create("3d"))
        for good in ("1s", "90s", "12h", "1h30m", "1d12h", "0d1s", "08h", "3650d", "87600h", "315360000s", "3649d23h59m60s"):
            assert create(good)["spec"]["trash"] == {"enabled": True, "keepFor": good}
        too_long = ("3651d", "3650d1s", "5256001m", "999999999d", "9" * 30 + "s")
        for bad in ("", "0s", "0d0h", "7", "d", "1.5h", "-1h", "+1h", "1w", "500ms", "30m1h", "1h1h", "1h ", "1h\n", *too_long):
            with pytest.raises(ApiError, match="must be from 1s to 3650d"):
                create(bad)
