"""Alerts last as long as their causes, and lead to their runbooks from a pager."""

import re

import yaml

from harness.belay import SYSTEM
from harness.installed import CHART
from harness.process import ROOT, TOOLS, run


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_an_agent_that_stays_away_keeps_its_alert():
    run([TOOLS / "promtool", "test", "rules", ROOT / "tests/e2e/alerts/lasting_test.yaml"])


def test_each_alert_links_to_its_own_runbook_by_an_absolute_url(helm):
    def render(*settings, expect=0):
        flags = ("--set=journal.ephemeral=true,monitoring.alerts=true", *settings, "-s", "templates/monitoring.yaml")
        return helm.run("template", "belay", CHART, "-n", SYSTEM, *flags, expect=expect)

    own = yaml.safe_load((CHART / "values.yaml").read_text())["monitoring"]["runbookURL"]
    wiki = "https://wiki.example.com:8443/view?space=ops&page=belay%20runbooks"
    # Null is what `helm upgrade --reuse-values` brings from a chart that had no such value.
    for setting, base in (("null", own), (wiki, wiki)):
        (rule_set,) = filter(None, yaml.safe_load_all(render(f"--set=monitoring.runbookURL={setting}").stdout))
        for rule in rule_set["spec"]["groups"][0]["rules"]:
            anchor = rule["alert"].lower()
            assert rule["annotations"]["runbook_url"] == rule["annotations"]["runbook"] == f"{base}#{anchor}"
            assert base.startswith("https://") and anchor in anchors(ROOT / "docs/runbooks.md")

    for bad in ("docs/runbooks.md", "https://a.example.com/x#y", "https://a.example.com/{{ x }}", "https://a.example.com/ "):
        assert "runbookURL" in render(f"--set-literal=monitoring.runbookURL={bad}", expect=1).stderr


def test_the_runbooks_link_to_headings_that_exist():
    for page in ("runbooks.md", "metrics.md", "events.md"):
        for target, anchor in re.findall(r"\]\(([\w.-]*)#([\w-]+)\)", (ROOT / "docs" / page).read_text()):
            assert anchor in anchors(ROOT / "docs" / (target or page)), f"{page}: {target}#{anchor}"
