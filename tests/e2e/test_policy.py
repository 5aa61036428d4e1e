"""Levels, permits, audit mode and break-glass."""

import pytest
from harness.belay import assert_refused, remove_binding
from harness.kube import ApiError
from harness.process import eventually

BREAK_GLASS = {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}}
FAR_FUTURE = "2999-01-01T00:00:00Z"


def set_policy(release, **spec):
    selector = {"namespaces": [release.ns], "names": [release.name], "charts": ["ap*"]}
    release.kube.create("ReleasePolicy", None, release.name, {"spec": {"selector": selector, **spec}})


def write_permit(release, expires):
    spec = {"release": release.name, "reason": "from Git", "expiresAt": expires}
    release.kube.create("DeletePermit", release.ns, "from-git", {"spec": spec})


def permit_status(release):
    (permit,) = release.kube.list("DeletePermit", release.ns)
    return permit.get("status", {})


def assert_stays(release):
    before = release.snapshot()
    release.uninstall(expect=1)
    assert release.snapshot() == before


@pytest.mark.parametrize("level", ["Protected", "Managed"])
def test_a_policy_raises_the_level_of_the_releases_it_selects(agent, release, new_release, belay, level):
    other = new_release()
    release.install()
    other.install()

    set_policy(release, level=level)
    belay.await_status(release, level=level)

    other.uninstall()
    assert_stays(release)
    belay.permit(release)
    release.uninstall()
    assert release.snapshot() == {}


def test_a_policy_lowers_the_level(protected, belay, kube):
    set_policy(protected, level="Observed")
    belay.await_status(protected, level="Observed")
    eventually(lambda: not kube.refusal(*protected.claim, dryRun="All"))

    protected.uninstall()

    assert protected.snapshot() == {}
    assert belay.events(protected, "level")[-1]["what"] == "Protected -> Observed"


def test_a_policy_adds_data_kinds(agent, release, kube):
    set_policy(release, dataKinds=[{"group": "", "kind": "ConfigMap"}])
    release.install(configMaps=["keys"])
    agent.await_protected(release)
    keys = ("ConfigMap", release.ns, f"{release.name}-keys")

    eventually(lambda: "belay refused to" in kube.refusal(*keys, dryRun="All"))
    assert_refused(release.upgrade(configMaps=[], expect=1).output, release)
    assert kube.refusal(*release.deployment) == ""


def test_a_policy_turns_automatic_repair_off(agent, release, belay):
    set_policy(release, level="Protected", autoRepair=False)
    release.install()
    release.upgrade()
    agent.await_protected(release)

    release.set_status(1, "deployed")
    belay.await_status(release, state="several-deployed")

    assert "deployed to superseded" in belay.recover(release).output
    assert release.statuses() == {1: "superseded", 2: "deployed"}


def test_a_policy_with_an_unknown_level_is_rejected(agent, release):
    with pytest.raises(ApiError, match="spec.level"):
        set_policy(release, level="Protcted")


def test_a_permit_covers_one_release_once(agent, protected, new_release, belay):
    neighbour = new_release()
    neighbour.install(pvc=True)
    agent.await_protected(neighbour)
    reason = "moving \"east\"; $(soon) & 'for good'"

    belay.permit(protected, "--reason", reason)

    assert_stays(neighbour)
    protected.uninstall()
    eventually(lambda: permit_status(protected).get("usedAt"))
    assert any(reason in event["why"] for event in belay.events(protected, "permit"))

    eventually(lambda: protected.kube.get(*protected.claim) is None)
    protected.install(pvc=True)
    agent.await_protected(protected)
    assert_stays(protected)


def test_a_permit_for_an_object_covers_only_that_object(agent, release, belay, kube):
    release.install(pvc=True, crd=True)
    agent.await_protected(release)

    belay.permit(release, "--object", f"PersistentVolumeClaim/{release.name}-data")

    assert_stays(release)
    assert_refused(kube.refusal(*release.crd), release)
    release.upgrade(pvc=False)
    assert not kube.is_live(*release.claim)


def test_a_permit_can_be_written_as_a_resource(protected):
    write_permit(protected, FAR_FUTURE)
    eventually(lambda: permit_status(protected).get("incarnation"))

    protected.uninstall()

    assert protected.snapshot() == {}


def test_a_permit_expires(protected, belay, kube):
    belay.on(protected, "permit", "--for", "2s", "--yes")

    eventually(lambda: kube.refusal(*protected.claim, dryRun="All"))

    assert_stays(protected)
    assert "usedAt" not in permit_status(protected)


def test_an_expired_permit_allows_nothing(protected):
    write_permit(protected, "2020-01-01T00:00:00Z")

    assert_stays(protected)


def test_an_unused_permit_does_not_pass_to_the_next_incarnation(agent, protected):
    write_permit(protected, FAR_FUTURE)
    eventually(lambda: permit_status(protected).get("incarnation"))

    protected.delete_records()
    protected.install(pvc=True)
    agent.await_protected(protected)

    assert_stays(protected)


def test_a_namespace_that_holds_data_is_deleted_only_with_a_permit(protected, belay, kube):
    namespace = ("Namespace", None, protected.ns)

    assert_refused(kube.refusal(*namespace), protected)
    assert kube.is_live(*namespace)

    belay.permit(protected)
    assert kube.refusal(*namespace) == ""
    eventually(lambda: kube.get(*namespace) is None, timeout=90)


def test_an_owner_does_not_free_a_namespace_or_a_crd(new_agent, release, kube):
    """The API server adds a UID precondition to their deletion, which then looks like the garbage collector's."""
    agent = new_agent()
    release.install(pvc=True, crd=True)
    agent.await_protected(release)
    uid = kube.get("Namespace", None, "default")["metadata"]["uid"]
    owned = {"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": uid}]}}
    namespace = ("Namespace", None, release.ns)

    for each in (namespace, release.crd):
        kube.patch(*each, owned)
        assert_refused(kube.refusal(*each), release)
    agent.kill()
    assert_refused(kube.refusal(*namespace), release)
    assert_refused(kube.refusal(*release.crd), release)


def test_the_annotation_frees_one_object_and_not_the_release(protected, kube):
    kube.patch(*protected.claim, BREAK_GLASS)

    assert_stays(protected)
    assert kube.refusal(*protected.claim) == ""


def test_glass_breaks_with_kubectl_alone_when_the_agent_is_dead(new_agent, release, kube):
    agent = new_agent()
    release.install(pvc=True, crd=True)
    agent.await_protected(release)
    agent.kill()

    kube.patch(*release.claim, BREAK_GLASS)
    assert kube.refusal(*release.claim) == ""
    assert_refused(kube.refusal(*release.crd), release)

    remove_binding(kube)
    release.uninstall()
    assert release.snapshot() == {}


def test_audit_mode_reports_refusals_and_repairs_without_making_them(new_agent, release, belay):
    agent = new_agent("--mode", "audit")
    release.install(pvc=True)
    release.upgrade()
    belay.await_status(release, level="Protected", state="healthy", revision=2)

    release.set_status(1, "deployed")
    eventually(lambda: belay.events(release, "repair"))
    assert release.statuses() == {1: "deployed", 2: "deployed"}

    release.uninstall()
    assert release.snapshot() == {}
    eventually(lambda: belay.events(release, "refusal"))
    assert agent.metrics()['belay_guard_verdicts_total{verdict="audited"}'] > 0
    assert agent.metrics()['belay_guard_verdicts_total{verdict="refused"}'] == 0
