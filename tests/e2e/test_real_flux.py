"""Flux's real helm-controller, without belay and with it. docs/real-engines.md says how to run these."""

import pytest

from harness.charts import Repository
from harness.engines import await_engine, await_guarded, from_environment, installed, loose_crd, read_crds, stamp
from harness.flux import HELM_RELEASE, SOURCES, Flux
from harness.helm import Release
from harness.process import eventually

DATA = {"pvc": True, "password": True}
UNINSTALLING = {"remediation": {"retries": -1, "strategy": "uninstall"}}
RETRYING = {"remediation": {"retries": -1}}
PATIENCE = 60


@pytest.fixture(scope="module")
def crds(kube):
    with installed(kube, [*read_crds(from_environment("BELAY_TEST_FLUX_CRDS")), *map(loose_crd, SOURCES)]):
        yield
        for each in kube.list(HELM_RELEASE):
            kube.patch(HELM_RELEASE, each["metadata"]["namespace"], each["metadata"]["name"], {"metadata": {"finalizers": []}})


@pytest.fixture
def flux(crds, cluster, kube, ns, helm, tmp_path):
    repository = Repository(helm, tmp_path / "repository")
    flux = Flux(cluster, kube, ns, repository, tmp_path / "flux")
    yield flux
    flux.controller.kill()
    repository.close()
    print(flux.controller.output[-6000:], [each.get("status") for each in kube.list(HELM_RELEASE, ns)])


def deploy(flux, name, values, **fields):
    flux.ask(name, values, **fields)
    eventually(lambda: flux.is_ready(name), PATIENCE)


def older_claim(release):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = release.kube.create(*release.claim, {"spec": spec})
    # Times are in whole seconds.
    eventually(lambda: stamp(-1) > claim["metadata"]["creationTimestamp"])
    return claim["metadata"]["uid"]


def is_gone(kube, claim, uid):
    return (kube.get(*claim) or {}).get("metadata", {}).get("uid") != uid


def test_without_belay_install_remediation_deletes_an_adopted_claim(no_agent, flux, release, kube):
    uid = older_claim(release)
    flux.ask(release.name, {**DATA, "broken": True}, install=RETRYING)
    eventually(lambda: is_gone(kube, release.claim, uid), PATIENCE)


@pytest.mark.parametrize("change", ["failed upgrade", "release name", "chart name"])
def test_without_belay_flux_deletes_data(no_agent, flux, release, kube, change):
    deploy(flux, release.name, DATA)
    uid = kube.get(*release.claim)["metadata"]["uid"]
    if change == "failed upgrade":
        flux.ask(release.name, {**DATA, "broken": True}, upgrade=UNINSTALLING)
    elif change == "release name":
        flux.ask(release.name, {**DATA, "claimName": release.claim[2]}, releaseName="other")
    else:
        flux.ask(release.name, DATA, chartRef=flux.publish("other"))
    eventually(lambda: is_gone(kube, release.claim, uid), PATIENCE)


def test_install_remediation_cleans_up_what_the_install_made(agent, flux, release, belay):
    flux.ask(release.name, {**DATA, "broken": True}, install=RETRYING)
    eventually(lambda: release.secrets() and belay.events(release, "removal"), PATIENCE)
    deploy(flux, release.name, DATA, install=RETRYING)
    belay.await_status(release, state="healthy")


def test_install_remediation_spares_an_adopted_claim(agent, flux, release, kube, belay):
    uid = older_claim(release)
    flux.ask(release.name, {**DATA, "broken": True}, install=RETRYING)
    eventually(lambda: release.secrets() and belay.refusals(release), PATIENCE)
    deploy(flux, release.name, DATA, install=RETRYING)
    assert not is_gone(kube, release.claim, uid)
    belay.await_status(release, state="healthy")


@pytest.mark.parametrize("retries", [-1, 1])
def test_a_failed_upgrade_converges_once_it_is_mended(agent, flux, release, belay, retries):
    upgrade = {"remediation": {"retries": retries, "strategy": "uninstall"}}
    deploy(flux, release.name, DATA)
    await_engine(belay, release, name="Flux", intent="wanted")
    before = release.identity()
    flux.ask(release.name, {**DATA, "broken": True}, upgrade=upgrade)
    eventually(lambda: belay.refusals(release) >= 2, PATIENCE)
    belay.await_hold(release, "Flux")
    print(belay.on(release, "status").stdout)

    deploy(flux, release.name, {**DATA, "message": "mended"}, upgrade=upgrade)
    assert release.message() == "mended" and release.identity() == before
    belay.await_status(release, state="healthy")


def test_a_passing_fault_ends_with_the_advised_command(agent, flux, release, kube, belay):
    upgrade = {"remediation": {"retries": 1, "strategy": "uninstall"}}
    deploy(flux, release.name, DATA)
    await_engine(belay, release, intent="wanted")
    before = release.identity()
    extra = ("ConfigMap", release.ns, f"{release.name}-extra")
    quota = ("ResourceQuota", release.ns, "full")
    kube.create(*quota, {"spec": {"hard": {"configmaps": "0"}}})
    eventually(lambda: kube.get(*quota).get("status"))
    flux.ask(release.name, {**DATA, "configMaps": ["extra"]}, upgrade=upgrade)
    eventually(lambda: belay.await_hold(release, "Flux", PATIENCE).get("remedy", "").startswith("kubectl"), PATIENCE)
    print(belay.on(release, "status").stdout)
    kube.delete(*quota)

    belay.follow(belay.status(release)["remedy"])
    eventually(lambda: flux.is_ready(release.name), PATIENCE)
    assert kube.get(*extra) and before.items() <= release.identity().items()


def test_a_renamed_release_without_data_converges(agent, flux, release, kube, belay):
    deploy(flux, release.name, {})
    await_engine(belay, release, intent="wanted")
    await_guarded(kube)
    deploy(flux, release.name, {}, releaseName="other")
    assert not release.secrets() and release.message() is None


def test_a_renamed_release_hands_its_data_over(agent, flux, release, kube, belay):
    values = {"pvc": True, "claimName": release.claim[2]}
    deploy(flux, release.name, values)
    agent.await_protected(release)
    uid = kube.get(*release.claim)["metadata"]["uid"]
    flux.ask(release.name, values, releaseName="other")
    eventually(lambda: belay.refusals(release), PATIENCE)
    remedy = belay.await_hold(release, "Flux")["remedy"]
    print(belay.on(release, "status").stdout)
    assert remedy == f"belay let-go {release.name} -n {release.ns} --to {release.ns}/other"

    belay.follow(remedy)
    eventually(lambda: flux.is_ready(release.name), PATIENCE)
    assert not is_gone(kube, release.claim, uid)
    agent.await_protected(Release(release.helm, kube, release.ns, "other"))


def test_a_chart_of_another_name_upgrades_in_place(agent, flux, release, belay):
    deploy(flux, release.name, DATA)
    agent.await_protected(release)
    before = release.identity()
    deploy(flux, release.name, {**DATA, "message": "second"}, chartRef=flux.publish("other"))
    assert release.statuses() == {1: "superseded", 2: "deployed"}
    assert release.message() == "second" and release.identity() == before


def test_a_release_in_another_namespace_is_guarded(agent, flux, release, kube, belay):
    objects = Release(release.helm, kube, f"{release.ns}-apps", release.name)
    kube.create("Namespace", None, objects.ns)
    values = {**DATA, "hooks": {"pre-delete": "ConfigMap"}}
    deploy(flux, release.name, values, releaseName=release.name, targetNamespace=objects.ns)
    agent.await_protected(release)
    before = objects.identity()
    assert kube.refusal(*objects.claim)

    kube.delete(HELM_RELEASE, release.ns, release.name)
    eventually(lambda: belay.refusals(release) >= 2, PATIENCE)
    belay.await_hold(release, "Flux")
    assert objects.identity() == before
    belay.permit(release)
    eventually(lambda: not kube.get(HELM_RELEASE, release.ns, release.name), PATIENCE)
    eventually(lambda: not kube.get(*objects.claim))


def test_another_helm_release_takes_the_release_over(agent, flux, release, kube, belay):
    deploy(flux, release.name, DATA)
    agent.await_protected(release)
    before = release.identity()
    deploy(flux, "a-next", DATA, releaseName=release.name)
    kube.delete(HELM_RELEASE, release.ns, release.name)
    eventually(lambda: not kube.get(HELM_RELEASE, release.ns, release.name), PATIENCE)
    deploy(flux, "a-next", {**DATA, "message": "second"}, releaseName=release.name)
    assert release.is_deployed("second") and release.identity() == before


def test_a_rename_that_is_undone_ends_with_the_advised_command(agent, flux, release, belay):
    deploy(flux, release.name, DATA)
    agent.await_protected(release)
    before = release.identity()
    flux.ask(release.name, DATA, releaseName="other")
    eventually(lambda: belay.refusals(release), PATIENCE)
    flux.ask(release.name, DATA, releaseName=None)
    belay.follow(eventually(lambda: (status := belay.status(release))["engine"]["intent"] == "wanted" and status["remedy"]))
    eventually(lambda: flux.is_ready(release.name), PATIENCE)
    assert release.identity() == before
    belay.await_status(release, state="healthy", problem="")
