"""The k3s adapter. The tests write the HelmCharts, and run Helm as test_real_k3s.py saw the job script do."""

import pytest

from harness.engines import await_engine, await_guarded, await_listed, installed, loose_crd
from harness.k3s import HELM_CHART
from harness.process import eventually

FINALIZERS = {"finalizers": ["wrangler.cattle.io/on-helm-chart-remove"]}


@pytest.fixture(scope="module")
def agent(agents, kube):
    with installed(kube, [loose_crd(HELM_CHART)]):
        agents.clear()
        yield agents.make().start()


@pytest.fixture
def deploy(agent, kube, belay):
    made = []

    def deploy(release, spec=None, **values):
        made.append((HELM_CHART, "kube-system", release.name))
        kube.create(*made[-1], {"metadata": FINALIZERS, "spec": {"chart": "app", "targetNamespace": release.ns, **(spec or {})}})
        release.install(**values)
        await_listed(belay, release, "wanted")
        await_guarded(kube)
        return made[-1]

    yield deploy
    for chart in filter(lambda each: kube.get(*each), made):
        kube.patch(*chart, {"metadata": {"finalizers": []}})


def run_job(release, **values):
    statuses = release.statuses()
    revision = max(statuses)
    if statuses[revision] == "failed":
        release.uninstall(expect=None)
        return release.install(expect=None, **release.values, **values)
    if statuses[revision] != "deployed":
        release.set_status(revision, "failed")
    return release.upgrade(expect=None, **values)


@pytest.mark.parametrize("pvc", [True, False], ids=["protected", "managed"])
def test_a_failed_upgrade_converges_once_it_is_mended(deploy, release, belay, pvc):
    deploy(release, pvc=pvc, password=True)
    before, values = release.identity(), dict(release.values)
    release.upgrade(broken=True, expect=1)
    assert "cannot re-use a name" in run_job(release, broken=True).output
    assert "HelmChart kube-system/" in belay.await_hold(release, "k3s")["problem"]

    release.values = values
    eventually(lambda: release.statuses()[2] == "pending-upgrade")
    assert run_job(release, message="mended").returncode == 0
    assert release.is_deployed("mended") and release.identity() == before
    belay.await_status(release, state="healthy")


def test_a_chart_that_waits_for_a_person_is_left_failed(deploy, release, belay):
    deploy(release, {"failurePolicy": "abort"}, pvc=True)
    release.upgrade(broken=True, expect=1)
    release.uninstall(expect=1)
    belay.recover(release)
    assert release.statuses() == {1: "deployed", 2: "failed"}


def test_deleting_a_helm_chart_is_consent_only_without_data(deploy, new_release, kube, belay):
    plain, holder = new_release(), new_release()
    kube.delete(*deploy(plain))
    plain.uninstall()

    chart = deploy(holder, pvc=True)
    kube.delete(*chart)
    holder.uninstall(expect=1)
    await_listed(belay, holder, "unwanted")
    kube.patch(*chart, {"metadata": {"finalizers": []}})
    await_engine(belay, holder, intent="unwanted", why="its HelmChart is gone")
    belay.follow(belay.await_hold(holder, "k3s")["remedy"])
    assert not holder.secrets() and kube.is_live(*holder.claim)
