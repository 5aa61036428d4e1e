"""The guard and the recovery on Longhorn's own chart. BELAY_TEST_LONGHORN_CHART names its folder."""

import os

import pytest

from harness.belay import assert_refused
from harness.helm import Release
from harness.process import eventually, run

CHART = os.environ.get("BELAY_TEST_LONGHORN_CHART")
pytestmark = [pytest.mark.skipif(not CHART, reason="BELAY_TEST_LONGHORN_CHART is not set"), pytest.mark.both_helms]


class Longhorn(Release):
    """With no nodes its upgrade hooks cannot run, so upgrades leave them out."""

    def upgrade(self, expect=0):
        return super().upgrade("--no-hooks", expect=expect)

    def live_uids(self, env):
        manifest = self.helm.run("get", "manifest", self.name, "-n", self.ns).stdout
        command = ["kubectl", "get", "-f", "-", "--ignore-not-found", "-o", "jsonpath={.items[*].metadata.uid}"]
        return set(run(command, env, stdin=manifest).stdout.split())

    def uninstall_job(self):
        return self.kube.get("Job", self.ns, "longhorn-uninstall")


@pytest.fixture
def longhorn(no_agent, agents, helm, kube, ns):
    release = Longhorn(helm, kube, ns, "longhorn", CHART)
    release.install()
    yield release
    agents.clear()
    release.uninstall("--no-hooks")
    eventually(lambda: not [crd for crd in kube.list("CustomResourceDefinition") if crd["spec"]["group"] == "longhorn.io"])


def test_the_incident_is_mended_with_no_agent(longhorn, belay):
    uids = longhorn.live_uids(belay.env)
    longhorn.uninstall("--timeout=2s", expect=1)
    assert longhorn.statuses() == {1: "uninstalling"} and longhorn.uninstall_job()
    assert "has no deployed releases" in longhorn.upgrade(expect=1).output

    belay.recover(longhorn)

    assert longhorn.statuses() == {1: "deployed"}
    eventually(lambda: not longhorn.uninstall_job())
    longhorn.upgrade()
    assert len(uids) > 30 and longhorn.live_uids(belay.env) == uids


def test_the_incident_is_refused(longhorn, new_agent, belay, kube):
    uids = longhorn.live_uids(belay.env)
    longhorn.set_status(1, "pending-install")
    agent = new_agent()
    audit = kube.audit()

    assert_refused(longhorn.uninstall(expect=1).output, longhorn)
    longhorn.uninstall("--no-hooks", expect=1)

    assert audit.writes("Helm") == []
    longhorn.await_statuses({1: "failed"})
    longhorn.upgrade()
    assert longhorn.live_uids(belay.env) == uids

    agent.await_protected(longhorn)
    agent.kill()
    longhorn.uninstall(expect=1)
    assert not longhorn.uninstall_job() and longhorn.live_uids(belay.env) == uids
    crds = {crd["metadata"]["uid"] for crd in kube.list("CustomResourceDefinition")} & uids
    longhorn.uninstall("--no-hooks", expect=1)
    assert crds and crds <= longhorn.live_uids(belay.env) < uids
    longhorn.helm.run("rollback", "longhorn", 2, "-n", longhorn.ns, "--no-hooks")
    assert len(longhorn.live_uids(belay.env)) == len(uids)
    print(f"{len(uids)} objects, {len(crds)} CRDs")
