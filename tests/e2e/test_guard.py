"""With the agent up, an uninstall that nobody permitted changes nothing."""

import pytest
import yaml
from harness.belay import assert_refused
from harness.kube import ApiError
from harness.process import eventually

EVERYTHING = {"pvc": True, "statefulSet": True, "crd": True, "webhook": True, "configMaps": ["extra"]}
HOOK_JOBS = {"pre-delete": "Job", "post-delete": "Job"}


def assert_uninstall_changes_nothing(release, *flags):
    before, audit = release.snapshot(), release.kube.audit()

    result = release.uninstall(*flags, expect=None)

    assert audit.writes("Helm") == []
    assert release.snapshot() == before
    assert result.returncode == 1, result.output
    return result


@pytest.mark.both_helms
def test_a_refused_uninstall_changes_nothing_and_a_permitted_one_completes(agent, release, belay, kube):
    release.install(**EVERYTHING, hooks=HOOK_JOBS)
    release.add_widget()
    agent.await_protected(release)

    assert_refused(assert_uninstall_changes_nothing(release).output, release)
    assert_uninstall_changes_nothing(release, "--no-hooks")
    assert_uninstall_changes_nothing(release, "--no-hooks", "--keep-history")
    assert kube.list("Job", release.ns) == []
    release.assert_upgrades_in_place(release.uids())

    belay.permit(release)
    release.uninstall("--no-hooks")

    assert release.statuses() == {}
    eventually(lambda: list(release.uids()) == [f"PersistentVolumeClaim/data-{release.name}-0"])
    belay.await_status(release, state="removed")


@pytest.mark.both_helms
@pytest.mark.parametrize(
    "values",
    [
        pytest.param({"pvc": True}, id="no hook"),
        pytest.param({"statefulSet": True}, id="claim templates"),
        pytest.param({"pvc": True, "keep": True, "hooks": {"post-delete": "Job"}}, id="kept claim"),
    ],
)
def test_each_way_of_holding_data_is_protected(agent, release, values):
    release.install(**values)
    agent.await_protected(release)

    assert_uninstall_changes_nothing(release)


@pytest.mark.both_helms
def test_a_crds_folder_is_protected(agent, new_release, kube, belay):
    release = new_release("operator")
    crd = ("CustomResourceDefinition", None, "gadgets.operator.example.com")
    release.install()
    agent.await_protected(release)

    assert_uninstall_changes_nothing(release)
    assert "belay refused to" in kube.refusal(*crd)

    belay.permit(release)
    release.uninstall()
    assert release.statuses() == {}


@pytest.mark.both_helms
def test_a_permitted_uninstall_runs_its_hooks(agent, release, belay, kube):
    release.install(pvc=True, hooks=HOOK_JOBS)
    agent.await_protected(release)
    belay.permit(release)

    uninstall = release.start_uninstall()
    belay.await_status(release, state="removing")
    assert not release.hook("pre-delete")["spec"]["suspend"]
    for event in HOOK_JOBS:
        kube.end_job(release.ns, f"{release.name}-{event}", succeeded=True)

    assert uninstall.finish() == 0, uninstall.output
    assert release.snapshot() == {}


@pytest.mark.both_helms
def test_a_release_without_data_is_uninstalled_and_stays_in_the_journal(agent, release, belay):
    release.install()
    belay.await_status(release, level="Observed", state="healthy")

    release.uninstall()

    assert release.snapshot() == {}
    belay.await_status(release, state="removed")
    assert [each["revision"] for each in belay.history(release)["revisions"]] == [1]


def test_retries_get_the_same_answer_and_are_counted_in_one_event(agent, release, belay):
    release.install(pvc=True, hooks=HOOK_JOBS)
    agent.await_protected(release)

    assert len({release.uninstall(expect=1).output for _ in range(3)}) == 1

    eventually(lambda: [event["count"] for event in belay.events(release, "refusal")] == [3])
    assert belay.events(release, "refusal")[0]["who"] == "admin"


def test_what_a_refused_uninstall_could_not_delete_can_be_deleted_by_hand(protected, kube):
    protected.uninstall("--no-hooks", expect=1)

    assert kube.refusal(*protected.deployment) == ""
    assert_refused(kube.refusal(*protected.claim), protected)


@pytest.mark.both_helms
@pytest.mark.parametrize("history", [2, 10])
def test_an_upgrade_prunes_right_after_a_refused_uninstall_was_killed(agent, release, kube, history):
    release.install(pvc=True, configMaps=["extra"])
    release.upgrade()
    agent.await_protected(release)
    config_maps = len(kube.list("ConfigMap", release.ns))
    # An uninstall's first request, with nothing after it.
    with pytest.raises(ApiError, match="belay refused to uninstall"):
        release.set_status(2, "uninstalling")

    release.upgrade("--history-max", history, configMaps=[])

    assert (1 in release.statuses()) == (history == 10)
    assert len(kube.list("ConfigMap", release.ns)) == config_maps - 1


def test_a_refused_uninstall_keeps_the_history_when_the_objects_are_gone(agent, release, kube):
    release.install(pvc=True)
    release.upgrade()
    agent.await_protected(release)
    for item in yaml.safe_load_all(release.helm.run("get", "manifest", release.name, "-n", release.ns).stdout):
        if item and item["kind"] != "PersistentVolumeClaim":
            kube.delete(item["kind"], release.ns, item["metadata"]["name"])
    kube.patch(*release.claim, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
    kube.delete(*release.claim)
    eventually(lambda: not kube.get(*release.claim))

    release.uninstall(expect=1)

    assert release.statuses() == {1: "superseded", 2: "deployed"}


def test_data_cannot_be_deleted_directly(agent, release, kube):
    release.install(**EVERYTHING)
    agent.await_protected(release)
    before = release.snapshot()

    assert_refused(kube.refusal(*release.claim), release)
    assert_refused(kube.refusal(*release.crd), release)
    assert_refused(kube.refusal("ValidatingWebhookConfiguration", None, release.name), release)
    assert_refused(kube.refusal("PersistentVolumeClaim", release.ns, None), release)

    assert release.snapshot() == before


@pytest.mark.both_helms
def test_an_upgrade_that_drops_data_stops_before_its_first_change(agent, release, kube, helm):
    release.install(pvc=True, crd=True)
    release.add_widget()
    agent.await_protected(release)
    audit = kube.audit()

    without_claim = release.upgrade(pvc=False, message="second", expect=1).output
    without_crd = release.upgrade(helm.atomic, "--timeout=20s", crd=False, expect=1).output

    assert_refused(without_claim, release)
    assert f"{release.name}-data" in without_claim
    assert "(1 instance)" in without_crd
    assert audit.writes("Helm") == []


@pytest.mark.both_helms
def test_a_rollback_that_drops_data_is_refused(agent, release):
    release.install()
    release.upgrade(pvc=True)
    agent.await_protected(release)
    before = release.snapshot()

    assert_refused(release.rollback(1, expect=1).output, release)

    assert release.snapshot() == before
