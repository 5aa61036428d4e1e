"""Fleet gives up on a renamed release while the old one owns its objects, and belay has it try again."""

import pytest

from harness.charts import copy_chart
from harness.engines import await_listed, installed, loose_crd
from harness.fleet import BUNDLE_DEPLOYMENT, Upstream
from harness.process import eventually

AGENT_NS = "cattle-fleet-system"
CHART = f"""
apiVersion: v2
name: app
version: 1.0.0
annotations: {{fleet.cattle.io/bundle-id: shop, fleet.cattle.io/agent-namespace: {AGENT_NS}}}
"""


def test_fleet_tries_once_more_when_the_old_release_has_made_way(new_agent, cluster, kube, release, belay, tmp_path, request):
    crd = loose_crd(BUNDLE_DEPLOYMENT)
    crd["spec"]["versions"][0]["subresources"] = {"status": {}}
    with installed(kube, [crd]):
        upstream = Upstream(cluster, kube, AGENT_NS)
        request.addfinalizer(upstream.unregister)
        options = {"defaultNamespace": release.ns, "helm": {"releaseName": "next"}}
        upstream.create("shop", {"spec": {"deploymentID": "s-1:2", "options": options}})
        gave_up = {"appliedDeploymentID": "s-1:2", "release": "", "syncGeneration": 0}
        upstream.patch("shop/status", status=gave_up)
        release.chart = copy_chart(tmp_path / "chart", files={"Chart.yaml": CHART})
        release.install(pvc=True)
        new_agent()
        remedy = await_listed(belay, release, "unwanted")["remedy"]
        assert upstream.get("shop")["status"] == gave_up

        belay.follow(remedy)
        eventually(lambda: upstream.get("shop")["status"] == {"release": "", "syncGeneration": -1})

        upstream.patch("shop/status", status=gave_up)
        with pytest.raises(AssertionError):
            eventually(lambda: upstream.get("shop")["status"] != gave_up, timeout=2)
