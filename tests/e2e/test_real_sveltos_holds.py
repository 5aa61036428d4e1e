"""Sveltos's real addon-controller goes on after belay has held it. docs/real-engines.md says how to run these."""

import pytest

from harness.argocd import CLAIM, claim, config
from harness.engines import await_engine, await_guarded
from harness.process import eventually
from harness.sveltos import release_of_profile
from harness.sveltos_controller import PATIENCE, hosted_agent, management_cluster, sveltos

both_fields = pytest.mark.parametrize("field", ["policyRefs", "kustomizationRefs"])


@pytest.mark.parametrize("cause", ["label", "summary"])
def test_without_belay_a_summary_that_goes_takes_the_data(sveltos, release, kube, cause):
    sveltos.deploy(release, pvc=True)
    audit = kube.audit()
    sveltos.set_matching(False) if cause == "label" else sveltos.delete_summary()
    eventually(lambda: ("delete", "persistentvolumeclaims", release.claim[2]) in audit.writes(), PATIENCE)


@pytest.mark.parametrize(("cause", "pvc"), [("label", True), ("summary", True), ("summary", False)])
def test_a_summary_that_comes_back_upgrades_in_place(sveltos, hosted_agent, release, belay, cause, pvc):
    sveltos.deploy(release, pvc=pvc, password=True)
    await_engine(belay, release, intent="wanted")
    before = release.identity()
    sveltos.set_matching(False) if cause == "label" else sveltos.delete_summary()
    eventually(lambda: belay.refusals(release), PATIENCE)
    if cause == "label":
        belay.await_hold(release, "Sveltos")
        sveltos.set_matching(True)

    sveltos.ask(release, "2.0.0", pvc=pvc, password=True, message="second")
    eventually(lambda: release.is_deployed("second") and sveltos.is_provisioned(), PATIENCE)
    assert release.identity() == before
    assert release.statuses()[1] == "superseded"
    belay.await_status(release, state="healthy")
    print(belay.on(release, "history").stdout)


def deploy_objects(sveltos, ns, field, *objects):
    sveltos.ask_for_objects(ns, field, *objects)
    eventually(sveltos.is_provisioned, PATIENCE)
    return release_of_profile(ns)


@both_fields
@pytest.mark.parametrize("cause", ["label", "dropped"])
def test_without_belay_a_plain_claim_is_deleted(sveltos, kube, ns, field, cause):
    deploy_objects(sveltos, ns, field, claim(ns), config(ns))
    sveltos.set_matching(False) if cause == "label" else sveltos.ask_for_objects(ns, field, config(ns))
    eventually(lambda: not kube.get(CLAIM, ns, "data"), PATIENCE)


@both_fields
def test_a_plain_claim_outlasts_a_label_that_comes_back(sveltos, hosted_agent, kube, belay, ns, field):
    release = deploy_objects(sveltos, ns, field, claim(ns), config(ns))
    belay.await_status(release, level="Protected", state="healthy")
    uid = kube.get(CLAIM, ns, "data")["metadata"]["uid"]
    sveltos.set_matching(False)
    eventually(lambda: belay.refusals(release), PATIENCE)
    belay.await_hold(release, "Sveltos")
    print(belay.on(release, "status").stdout)

    sveltos.set_matching(True)
    sveltos.ask_for_objects(ns, field, claim(ns), config(ns, color="blue"))
    eventually(lambda: kube.get("ConfigMap", ns, "settings").get("data") == {"color": "blue"}, PATIENCE)
    eventually(sveltos.is_provisioned, PATIENCE)
    assert kube.get(CLAIM, ns, "data")["metadata"]["uid"] == uid and kube.refusal(CLAIM, ns, "data")
    belay.await_status(release, level="Protected", state="healthy")


@both_fields
def test_a_dropped_claim_stays_by_the_advised_command(sveltos, hosted_agent, kube, belay, ns, field):
    release = deploy_objects(sveltos, ns, field, claim(ns), config(ns))
    belay.await_status(release, level="Protected", state="healthy")
    sveltos.ask_for_objects(ns, field, config(ns))
    remedy = belay.await_hold(release, "Sveltos", PATIENCE)["remedy"]
    print(belay.on(release, "status").stdout)
    belay.follow(remedy)
    eventually(sveltos.is_provisioned, PATIENCE)
    assert kube.is_live(CLAIM, ns, "data") and kube.refusal(CLAIM, ns, "data")


@pytest.mark.parametrize("way", ["permit", "let-go", "no data"])
def test_a_profile_of_plain_objects_can_go(sveltos, hosted_agent, kube, belay, ns, way):
    release = deploy_objects(sveltos, ns, "policyRefs", config(ns), *([] if way == "no data" else [claim(ns)]))
    await_engine(belay, release, intent="wanted")
    await_guarded(kube)
    sveltos.delete_profile(ns)
    if way != "no data":
        eventually(lambda: belay.refusals(release), PATIENCE)
        remedy = belay.await_hold(release, "Sveltos")["remedy"]
        belay.permit(release) if way == "permit" else belay.follow(remedy)
    eventually(lambda: not sveltos.summaries(), PATIENCE)
    assert kube.is_live("ConfigMap", ns, "settings") == kube.is_live(CLAIM, ns, "data") == (way == "let-go")
