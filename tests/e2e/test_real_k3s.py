"""k3s's real helm-controller and job script, without belay and with it. docs/real-engines.md says how to run these."""

import pytest

from harness.charts import Repository, copy_chart
from harness.engines import await_engine, await_guarded
from harness.k3s import HELM_CHART, K3s
from harness.process import eventually

DATA = {"pvc": True, "password": True}
PATIENCE = 90


@pytest.fixture
def k3s(cluster, kube, ns, helm, tmp_path):
    repository = Repository(helm, tmp_path / "repository")
    repository.publish(copy_chart(tmp_path / "chart"))
    kube.create("Namespace", None, f"{ns}-charts")
    k3s = K3s(cluster, kube, f"{ns}-charts", repository, tmp_path / "k3s")
    eventually(lambda: "Starting helm.cattle.io/v1, Kind=HelmChart controller" in k3s.controller.output)
    yield k3s
    k3s.stop()
    repository.close()
    print(k3s.controller.output[-2000:], *(each.output[-1500:] for each in k3s.runs[-3:]))


def deploy(k3s, release, message="first", **values):
    k3s.ask(release, message=message, **values)
    eventually(lambda: release.is_deployed(message), PATIENCE)


def test_without_belay_a_failed_upgrade_is_uninstalled(no_agent, k3s, release, kube):
    deploy(k3s, release, **DATA)
    before = release.identity()
    k3s.ask(release, **DATA, broken=True)
    eventually(lambda: len(k3s.runs) >= 3, PATIENCE)
    deploy(k3s, release, "mended", **DATA)
    assert not release.identity().items() & before.items()


@pytest.mark.parametrize("pvc", [True, False], ids=["protected", "managed"])
def test_a_failed_upgrade_converges_once_it_is_mended(agent, k3s, release, belay, pvc):
    deploy(k3s, release, pvc=pvc, password=True)
    await_engine(belay, release, name="k3s", intent="wanted")
    before = release.identity()
    k3s.ask(release, pvc=pvc, password=True, broken=True)
    eventually(lambda: belay.refusals(release) >= 2, PATIENCE)
    print(belay.await_hold(release, "k3s"), belay.on(release, "status").stdout)

    deploy(k3s, release, "mended", pvc=pvc, password=True)
    assert release.identity() == before
    belay.await_status(release, state="healthy")


def test_a_failed_first_install_cleans_up_and_converges(agent, k3s, release, belay):
    k3s.ask(release, **DATA, broken=True)
    eventually(lambda: len(k3s.runs) >= 2, PATIENCE)
    deploy(k3s, release, "mended", **DATA)
    assert belay.events(release, "removal")


def test_an_install_that_the_script_marks_failed_keeps_its_data(agent, k3s, release, belay):
    release.start_waiting("install", password=True).kill()
    agent.await_protected(release, state="pending")
    before = release.identity()
    deploy(k3s, release, "second", **DATA)
    assert release.identity() == before
    assert belay.refusals(release)


def test_deleting_a_helm_chart_spares_data(agent, k3s, new_release, kube, belay):
    plain, holder = new_release(), new_release()
    deploy(k3s, plain)
    deploy(k3s, holder, **DATA)
    agent.await_protected(holder)
    await_guarded(kube)
    kube.delete(HELM_CHART, k3s.ns, plain.name)
    eventually(lambda: not plain.secrets() and not kube.get(HELM_CHART, k3s.ns, plain.name), PATIENCE)

    before = holder.identity()
    kube.delete(HELM_CHART, k3s.ns, holder.name)
    eventually(lambda: belay.refusals(holder), PATIENCE)
    belay.follow(belay.await_hold(holder, "k3s")["remedy"])
    eventually(lambda: not kube.get(HELM_CHART, k3s.ns, holder.name), PATIENCE)
    assert holder.identity() == before
