"""A first install that has just failed may clean up after itself, and nothing else that looks like one may."""

import pytest

from harness.belay import assert_refused
from harness.engines import stamp
from harness.process import eventually
from harness.trash import await_trash, disk

CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def fail_to_install(agent, release, **values):
    release.install(expect=1, **{"pvc": True, "broken": True, **values})
    agent.await_protected(release, state="failed")


def assert_held(release):
    before = release.snapshot()
    assert_refused(release.uninstall(expect=1).output + release.kube.refusal(*release.claim), release)
    assert release.snapshot() == before


def create_earlier(kube, kind, ns, name, fields):
    created = kube.create(kind, ns, name, fields)["metadata"]["creationTimestamp"]
    eventually(lambda: stamp(-1) >= created)


@pytest.mark.both_helms
def test_it_cleans_up_and_its_volume_goes_to_the_trash(agent, release, disk, kube, belay):
    fail_to_install(agent, release, crd=True)
    volume = disk(release.claim).await_label("marked")
    assert kube.refusal(*release.claim)

    release.uninstall()

    assert not release.secrets()
    eventually(lambda: release.uids() == {})
    await_trash(belay, release, volume)
    volume.assert_kept()
    assert "failed" in belay.events(release, "removal")[0]["why"]


@pytest.mark.both_helms
def test_an_atomic_install_that_fails_in_its_first_hook_installs_again(agent, release):
    """https://github.com/helm/helm/issues/7644"""
    output = release.install(release.helm.atomic, "--timeout=1s", pvc=True, hooks={"pre-install": "Job"}, expect=1).output
    assert "belay" not in output and not release.secrets(), output
    release.install(pvc=True, hooks={"post-install": "ConfigMap"})
    assert release.statuses() == {1: "deployed"}


def test_not_with_a_claim_that_it_adopted(agent, release, kube):
    marks = {"meta.helm.sh/release-name": release.name, "meta.helm.sh/release-namespace": release.ns}
    metadata = {"annotations": marks, "labels": {"app.kubernetes.io/managed-by": "Helm"}}
    create_earlier(kube, *release.claim, {"metadata": metadata, "spec": CLAIM_SPEC})
    fail_to_install(agent, release)
    assert_held(release)


def test_not_with_an_older_claim_of_its_stateful_set(agent, release, kube):
    metadata = {"labels": {"database": release.name}}
    create_earlier(kube, "PersistentVolumeClaim", release.ns, f"data-{release.name}-0", {"metadata": metadata, "spec": CLAIM_SPEC})
    release.install("--wait", "--timeout=1s", pvc=True, statefulSet=True, expect=1)
    agent.await_protected(release, state="failed")
    assert_held(release)


def test_not_once_its_crd_has_an_instance_of_someone_else(agent, release):
    fail_to_install(agent, release, crd=True)
    release.add_widget()
    assert_held(release)


def test_not_a_crd_that_gains_an_instance_during_the_clean_up(agent, release, kube):
    fail_to_install(agent, release, crd=True, hooks={"pre-delete": "Job"})
    uninstall = release.start_uninstall()
    release.add_widget()
    kube.end_job(release.ns, f"{release.name}-pre-delete", succeeded=True)
    assert uninstall.finish() == 1
    assert kube.is_live(*release.crd) and kube.is_live(release.widget_kind, release.ns, "precious")


def test_not_after_an_hour(agent, release):
    fail_to_install(agent, release)
    release.edit_record(1, lambda record: record["info"].update(first_deployed=stamp(-3700), last_deployed=stamp(-3700)))
    assert_held(release)


def test_not_after_it_was_deployed(agent, release):
    release.install(pvc=True)
    agent.await_protected(release)
    words = f'Release "{release.name}" failed: by hand'
    release.edit_record(1, lambda record: record["info"].update(status="failed", description=words))
    assert_held(release)


def test_not_an_interrupted_install_whoever_marks_it_failed(agent, release, belay):
    """rancher/fleet#4572."""
    release.start_waiting("install").kill()
    agent.await_protected(release, state="pending")
    uids = release.uids()
    # The attempt shows that the writer has gone, so the agent rewrites the record.
    assert_refused(release.uninstall(expect=1).output + release.kube.refusal(*release.claim), release)
    belay.await_status(release, state="failed")
    assert release.uids() == uids
    assert_held(release)
    release.edit_record(1, lambda record: record["info"].update(description="status forced by helm-set-status"))
    assert_held(release)
