"""The Debian package runs the demo while Prometheus scrapes it. The chart, alerts and dashboards hold together."""

import json
import re
import shutil
import time
import urllib.parse
import urllib.request

import pytest
import yaml

from harness.belay import SYSTEM, free_ports
from harness.installed import CHART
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
    assert "libgrpc" in run(["dpkg-deb", "--field", package, "Depends"]).stdout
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
