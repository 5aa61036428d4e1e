"""The Flux adapter. The tests write the HelmReleases, and run Helm as test_real_flux.py saw Flux do."""

import contextlib

import pytest

from harness.belay import assert_refused, policy_entries
from harness.engines import await_engine, await_guarded, await_listed, installed, loose_crd
from harness.flux import HELM_RELEASE
from harness.helm import Release
from harness.kube import ApiError
from harness.process import eventually


@pytest.fixture(scope="module")
def crd(kube):
    with installed(kube, [loose_crd(HELM_RELEASE)]):
        yield


class HelmRelease:
    def __init__(self, release, target=None, **spec):
        self.kube, self.address = release.kube, (HELM_RELEASE, release.ns, release.name)
        history = [{"name": release.name, "namespace": target or release.ns, "version": 1}]
        spec = {"releaseName": release.name, **({"targetNamespace": target} if target else {}), **spec}
        self.kube.create(*self.address, {"spec": spec, "status": {"storageNamespace": release.ns, "history": history}})

    def report(self, *conditions, **status):
        """Each condition is (type, status, reason)."""
        # With no status subresource, this write makes the next generation.
        generation = self.kube.get(*self.address)["metadata"]["generation"] + 1
        listed = [{**dict(zip(("type", "status", "reason"), each)), "observedGeneration": generation} for each in conditions]
        self.kube.patch(*self.address, {"status": {"conditions": listed, **status}})


@pytest.fixture
def deploy(crd, agent, kube, belay):
    def deploy(release, spec=None, **values):
        source = HelmRelease(release, **(spec or {}))
        release.install(**values)
        await_listed(belay, release, "wanted")
        await_guarded(kube)
        return source

    return deploy


def test_remediation_by_uninstall_becomes_an_upgrade_in_place(deploy, release, belay):
    source = deploy(release, {"upgrade": {"remediation": {"retries": 3, "strategy": "uninstall"}}}, pvc=True, password=True)
    before = release.identity()
    release.upgrade(broken=True, expect=1)
    source.report(("Ready", "False", "UpgradeFailed"), lastAttemptedReleaseAction="upgrade", upgradeFailures=1)
    release.uninstall(expect=1)
    # Flux remediates only what it finds failed.
    release.await_statuses({1: "deployed", 2: "superseded"})

    release.upgrade(message="mended")
    assert release.identity() == before
    history = belay.history(release)["revisions"]
    assert {each["revision"] for each in history if each.get("good")} == {1, 3}


def test_with_no_retries_left_the_status_names_the_command(deploy, release, kube, belay):
    source = deploy(release, {"upgrade": {"remediation": {"retries": 1, "strategy": "uninstall"}}}, pvc=True)
    release.upgrade(broken=True, expect=1)
    source.report(("Ready", "False", "UninstallFailed"), lastAttemptedReleaseAction="upgrade", upgradeFailures=3)
    await_engine(belay, release, intent="wanted")
    release.uninstall(expect=1)

    belay.follow(belay.await_hold(release, "Flux")["remedy"])
    annotations = kube.get(*source.address)["metadata"]["annotations"]
    assert annotations["reconcile.fluxcd.io/forceAt"] == annotations["reconcile.fluxcd.io/requestedAt"]
    assert release.statuses() == {1: "deployed", 2: "failed"}


def test_a_new_release_name_is_consent_only_without_data(deploy, agent, new_release, helm, kube, ns, belay):
    plain, holder = new_release(), new_release()
    for release, pvc in ((plain, False), (holder, True)):
        kube.patch(*deploy(release, pvc=pvc).address, {"spec": {"releaseName": f"{release.name}-next"}})
    plain.uninstall()
    holder.uninstall(expect=1)

    uid = kube.get(*holder.claim)["metadata"]["uid"]
    belay.follow(belay.await_hold(holder, "Flux")["remedy"])
    successor = Release(helm, kube, ns, f"{holder.name}-next")
    successor.install(pvc=True, claimName=holder.claim[2])
    assert kube.get(*holder.claim)["metadata"]["uid"] == uid
    agent.await_protected(successor)


def test_a_new_chart_name_gets_past_its_uninstall(deploy, release, belay):
    source = deploy(release, pvc=True, password=True)
    before, values = release.identity(), release.values
    source.report(("Released", "False", "UninstallFailed"), ("Reconciling", "True", "Progressing"))
    await_listed(belay, release, "reinstall")
    release.uninstall(expect=1)
    eventually(lambda: not release.secrets())
    assert "not found" in release.uninstall(expect=1).output
    assert "already exists" in release.install(expect=1, **values).output

    source.report()
    release.await_statuses({1: "deployed"})
    release.upgrade(message="second")
    assert release.identity() == before


def test_a_failed_uninstall_that_flux_no_longer_tries_is_no_consent(deploy, release, belay):
    """What Flux reports when a rename is undone during its uninstall."""
    source = deploy(release)
    source.report(("Ready", "False", "UninstallFailed"), ("Released", "False", "UninstallFailed"))

    assert "forceAt" in eventually(lambda: belay.status(release)["remedy"])
    assert belay.status(release)["engine"]["intent"] == "wanted"
    release.uninstall(expect=1)


def test_a_helm_release_that_takes_over_gets_the_old_one_past_its_uninstall(deploy, release, kube, belay):
    old = deploy(release, pvc=True)
    kube.create(HELM_RELEASE, release.ns, "a-next", {"spec": {"releaseName": release.name}})
    kube.patch(*old.address, {"metadata": {"finalizers": ["finalizers.fluxcd.io"]}})
    kube.delete(*old.address)
    eventually(lambda: belay.status(release)["state"] == "held")
    release.uninstall(expect=1)
    eventually(lambda: not release.secrets())
    kube.patch(*old.address, {"metadata": {"finalizers": []}})
    release.await_statuses({1: "deployed"})


@pytest.mark.parametrize("renamed", [True, False], ids=["handed-over", "let-go"])
def test_an_uninstall_that_read_the_records_before_a_let_go_deletes_nothing(deploy, release, kube, belay, renamed):
    source = deploy(release, pvc=True)
    kube.patch(*source.address, {"spec": {"releaseName": "next"}})
    release.uninstall(expect=1)
    belay.on(release, "let-go", "--yes", *(["--to", "next"] if renamed else []))
    # Its write of the record finds none, and its deletes follow.
    with contextlib.suppress(ApiError):
        kube.delete(*release.deployment)
    assert kube.is_live(*release.deployment)


def hook_refusal(release):
    metadata = {"annotations": {"helm.sh/hook": "pre-delete"}}
    try:
        release.kube.create("ConfigMap", release.ns, f"{release.name}-pre-delete", {"metadata": metadata}, dryRun="All")
    except ApiError as error:
        return str(error)
    return ""


def test_a_record_in_another_namespace_guards_the_objects_that_have_its_marks(new_agent, release, helm, kube, belay):
    storage = Release(helm, kube, f"{release.ns}-flux", release.name)
    kube.create("Namespace", None, storage.ns)
    release.install(pvc=True, hooks={"pre-delete": "ConfigMap"})
    storage.write_record(1, release.secrets()[1]["data"]["release"])
    release.delete_records()
    agent = new_agent()
    agent.await_protected(storage)
    assert belay.status(storage)["targetNamespace"] == release.ns
    assert "delete" not in belay.on(storage, "recover", "--dry-run").output

    storage.uninstall(expect=1)
    assert storage.statuses() == {1: "deployed"}
    eventually(lambda: any(entry.startswith("h") for entry in policy_entries(kube, release)))
    for stop in (lambda: None, agent.kill):
        stop()
        assert_refused(eventually(lambda: hook_refusal(release)), storage)
        assert_refused(kube.refusal(*release.claim), storage)


def test_a_record_cannot_claim_the_objects_of_a_release_that_is_there(protected, helm, kube, belay):
    tenant = Release(helm, kube, f"{protected.ns}-tenant", protected.name)
    kube.create("Namespace", None, tenant.ns)
    tenant.write_record(1, protected.secrets()[1]["data"]["release"])
    eventually(lambda: "does not take to be its own" in belay.status(tenant).get("problem", ""))
    belay.permit(tenant)
    assert_refused(kube.refusal(*protected.claim), protected)
    belay.on(tenant, "delete", "--yes", expect=None)
    assert kube.is_live(*protected.claim) and protected.message() == "first"
