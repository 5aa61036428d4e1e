"""belay delete on two charts that Helm alone does not remove. Each variable names a folder:

BELAY_TEST_TIGERA_CHART            tigera-operator 3.28
BELAY_TEST_KUEUE_POPULATOR_CHART   kueue-populator
BELAY_TEST_KUEUE_CRDS              Kueue 0.14's config/components/crd/bases
"""

import os
import time

import pytest

pytestmark = pytest.mark.on_node

TIGERA, POPULATOR, KUEUE_CRDS = (
    os.environ.get(f"BELAY_TEST_{name}") for name in ("TIGERA_CHART", "KUEUE_POPULATOR_CHART", "KUEUE_CRDS")
)


@pytest.mark.skipif(not TIGERA, reason="BELAY_TEST_TIGERA_CHART is not set")
def test_tigera_operator_goes_from_a_cluster_with_no_nodes(agent, belay, kube, node, new_release, ns):
    def delete(*flags, expect=0):
        start = time.monotonic()
        result = belay.on(release, "delete", "--yes", *flags, expect=expect)
        print(f"belay delete {' '.join(flags)}: {time.monotonic() - start:.1f} s")
        return result.output

    release = new_release(TIGERA)
    with node.away():
        release.install()
        agent.await_protected(release)

        assert "--skip-unrunnable-hooks" in delete(expect=3)
        assert release.statuses() == {1: "deployed"}
        delete("--skip-unrunnable-hooks")

        assert release.statuses() == {} and not kube.list("Job", ns) and not kube.list("Deployment", ns)


@pytest.mark.skipif(not (POPULATOR and KUEUE_CRDS), reason="BELAY_TEST_KUEUE_POPULATOR_CHART or _KUEUE_CRDS is not set")
def test_kueue_populator_leaves_nothing(agent, belay, node, new_release, ns, tmp_path):
    def left():
        kinds = "topologies,resourceflavors,clusterqueues,configmaps,serviceaccounts,clusterroles,clusterrolebindings"
        return [name for name in node.kubectl("get", kinds, "-n", ns, "-o", "name").stdout.split() if "kueue" in name]

    (tmp_path / "image").mkdir()
    (tmp_path / "image/empty").touch()
    node.load_image("registry.k8s.io/kubectl:v1.33.6", tmp_path / "image")
    node.kubectl("create", "-f", KUEUE_CRDS)
    release = new_release(POPULATOR)
    config = {"topology": {"levels": [{"nodeLabel": "zone"}]}, "resourceFlavor": {"nodeLabels": {"pool": "gpu"}}}
    values = {"kueue": {"enabled": False}, "kueuePopulator": {"config": config}}

    release.install("--timeout=60s", **values)
    release.uninstall()
    assert len(left()) == len(belay.status(release)["leftovers"]) == 7
    belay.on(release, "delete", "--yes")
    assert left() == []

    release.install("--timeout=60s", **values)
    belay.on(release, "delete", "--yes")
    assert left() == []
