"""Each stuck state ends upgradable in place. A test that takes `either` runs with an agent and with none."""

import pytest
import yaml

from harness.belay import policy_entries, remove_binding
from harness.kube import ApiError
from harness.process import eventually

VETO = {"pre-delete": "Job"}


@pytest.fixture(scope="module", params=["no_agent", "agent"])
def setting(request):
    return request.param


@pytest.fixture
def either(request, setting, agents):
    request.getfixturevalue(setting)


def uninstall_past_the_guard(agent, release):
    """Returns a Helm that is waiting for the hook. The agent has journaled the release, and is now dead."""
    release.install(pvc=True, hooks=VETO)
    agent.await_protected(release)
    agent.kill()
    remove_binding(release.kube)
    return release.start_uninstall()


@pytest.mark.both_helms
@pytest.mark.parametrize(
    "verb, mended", [("install", {1: "failed"}), ("upgrade", {1: "deployed", 2: "failed"})], ids=["install", "upgrade"]
)
def test_a_dead_writers_lock_is_released_on_request(either, release, belay, verb, mended):
    """fluxcd/flux2#3711"""
    if verb == "upgrade":
        release.install(pvc=True)
    release.start_waiting(verb).kill()
    uids = release.uids()
    assert f"belay recover {release.name}" in belay.await_status(release, state="pending")["remedy"]

    belay.recover(release)

    assert release.statuses() == mended
    assert release.message() == f"waiting {verb}"
    release.assert_upgrades_in_place(uids)


@pytest.mark.both_helms
def test_a_live_upgrade_is_left_alone(either, release, belay, kube):
    """helm/helm#8987: its record looks just like a dead writer's."""
    release.install(pvc=True, deployment=False)
    upgrade = release.start_waiting("upgrade")
    belay.await_status(release, state="pending")
    before = release.snapshot()

    belay.recover(release, expect=3)

    assert release.snapshot() == before
    kube.bind_claim(release.ns, f"{release.name}-data")
    assert upgrade.finish() == 0, upgrade.output
    assert release.statuses() == {1: "superseded", 2: "deployed"}


def test_a_full_history_of_failures_stays_failed_and_upgradable(either, release, belay):
    """helm/helm#10550"""
    release.install(pvc=True, broken=True, expect=1)
    for _ in range(3):
        release.upgrade("--history-max=3", expect=1)
    belay.await_status(release, state="failed", revision=4)

    belay.recover(release)

    assert release.statuses() == {2: "failed", 3: "failed", 4: "failed"}
    assert not any(revision.get("good") for revision in belay.history(release)["revisions"])
    release.upgrade("--history-max=3", broken=False)
    assert release.statuses()[5] == "deployed"


@pytest.mark.usefixtures("no_agent")
class TestWithNoAgent:
    @pytest.mark.both_helms
    def test_an_uninstall_whose_hook_never_started_is_undone(self, release, belay):
        """rancher/fleet#4572"""
        release.install(pvc=True, statefulSet=True, hooks=VETO)
        uids = release.uids()
        uninstall = release.start_uninstall()

        belay.recover(release, expect=3)
        assert release.hook("pre-delete")["spec"]["suspend"]
        assert release.statuses() == {1: "uninstalling"}
        assert uninstall.running

        uninstall.kill()
        assert belay.status(release)["state"] == "stuck-uninstalling"
        belay.recover(release)

        assert release.statuses() == {1: "deployed"}
        eventually(lambda: release.hook("pre-delete") is None)
        release.assert_upgrades_in_place(uids)

    @pytest.mark.both_helms
    def test_a_writer_wrongly_declared_gone_cannot_finish_its_uninstall(self, release, belay):
        release.install(pvc=True, hooks=VETO)
        uids = release.uids()
        uninstall = release.start_uninstall()

        belay.recover(release, "--writer-gone")

        assert uninstall.finish() == 1
        release.assert_upgrades_in_place(uids)

    def test_half_an_uninstall_is_failed_and_its_losses_are_named(self, release, belay, kube):
        """fluxcd/flux2#4614"""
        release.install(pvc=True, hooks={"post-delete": "Job"}, keep=True)
        claim = kube.get(*release.claim)["metadata"]["uid"]
        uninstall = release.helm.spawn("uninstall", release.name, "-n", release.ns)
        eventually(lambda: release.hook("post-delete"))
        uninstall.kill()

        output = belay.recover(release).output

        assert "Missing" in output and "Deployment" in output
        assert release.statuses() == {1: "failed"}
        release.upgrade()
        assert kube.is_live(*release.deployment)
        assert kube.get(*release.claim)["metadata"]["uid"] == claim

    @pytest.mark.both_helms
    def test_a_repair_changes_only_the_status(self, release, belay, kube):
        release.install(pvc=True)
        release.edit_record(1, lambda record: record.update(future={"big": 2**63 + 1, "text": "é\n"}))
        release.set_status(1, "pending-install")
        kube.patch(*release.secret(1), {"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}})
        before = release.records()[1]

        belay.recover(release)

        after = release.records()[1]
        assert after["info"].pop("status") == "failed"
        for record in (before, after):
            record["info"].update(status=None, description=None)
        assert after == before
        metadata = release.secrets()[1]["metadata"]
        assert (metadata["labels"]["team"], metadata["annotations"]["note"]) == ("a", "b")

    def test_nothing_changes_without_confirmation(self, release, belay):
        release.start_waiting("install").kill()
        before = release.snapshot()

        assert "pending-install to failed" in belay.on(release, "recover", "--dry-run").output
        assert belay.on(release, "recover", stdin="n\n", expect=None).returncode != 0

        assert release.snapshot() == before

    def test_a_removed_api_is_dropped_in_a_new_revision(self, release, belay):
        removed = "\n---\napiVersion: policy/v1beta1\nkind: PodSecurityPolicy\nmetadata: {name: old}\n"
        release.install(pvc=True)
        release.edit_record(1, lambda record: record.update(manifest=record["manifest"] + removed))
        uids = release.uids()
        assert "PodSecurityPolicy" in release.upgrade(expect=1).output

        belay.recover(release)

        assert ["PodSecurityPolicy" in release.records()[n]["manifest"] for n in (1, 2)] == [True, False]
        release.assert_upgrades_in_place(uids)

    def test_an_unknown_release_is_an_error(self, release, belay):
        assert release.name in belay.recover(release, expect=1).output


class TestWithTheAgent:
    @pytest.mark.both_helms
    @pytest.mark.parametrize("hooks", [{}, VETO], ids=["no hook", "hook"])
    def test_uninstalling_a_pending_install_unlocks_it_instead(self, agent, release, belay, hooks):
        """rancher/fleet#4572, as Fleet does it."""
        release.start_waiting("install", hooks=hooks).kill()
        agent.await_protected(release, state="pending")
        uids = release.uids()

        release.uninstall(expect=1)

        release.await_statuses({1: "failed"})
        eventually(lambda: belay.events(release, "repair"))
        release.assert_upgrades_in_place(uids)

    def test_older_deployed_revisions_are_superseded_unasked(self, agent, protected):
        protected.upgrade()
        agent.await_protected(protected)

        protected.set_status(1, "deployed")

        protected.await_statuses({1: "superseded", 2: "deployed"})

    @pytest.mark.both_helms
    def test_lost_history_is_restored_on_request(self, agent, protected, belay):
        """helm/helm#12598"""
        protected.upgrade(message="second")
        agent.await_protected(protected)
        uids, records = protected.uids(), protected.records()

        protected.delete_records()
        belay.await_status(protected, state="history-lost")
        assert protected.statuses() == {}
        belay.recover(protected)

        assert protected.statuses() == {1: "superseded", 2: "deployed"}
        for revision, record in protected.records().items():
            assert {**record, "info": None} == {**records[revision], "info": None}
        protected.assert_upgrades_in_place(uids)

    def test_lost_history_is_not_restored_over_a_new_install(self, agent, protected, belay):
        protected.upgrade(message="second")
        agent.await_protected(protected)
        protected.delete_records()
        protected.upgrade("--install")
        agent.await_protected(protected)

        belay.recover(protected)

        assert protected.statuses() == {1: "deployed"}

    def test_let_go_removes_only_the_records(self, protected, belay):
        uids = protected.uids()

        belay.on(protected, "let-go", "--yes")

        belay.await_status(protected, state="let-go")
        assert protected.snapshot() == uids

    def test_a_helm_that_read_the_records_before_a_let_go_starts_no_hook(self, agent, release, belay, kube):
        release.install(pvc=True, hooks={"pre-delete": "Job"})
        agent.await_protected(release)
        job = yaml.safe_load(release.records()[1]["hooks"][0]["manifest"])
        belay.on(release, "let-go", "--yes")
        eventually(lambda: "r" not in policy_entries(kube, release))

        with pytest.raises(ApiError, match="belay refused to uninstall"):
            kube.create("Job", release.ns, job["metadata"]["name"], job)

    def test_a_permitted_uninstall_is_not_restored(self, protected, belay):
        belay.permit(protected)
        protected.uninstall()
        belay.await_status(protected, state="removed")

        belay.recover(protected, expect=3)

        assert protected.snapshot() == {}


class TestAfterTheGuardWasDown:
    @pytest.mark.both_helms
    def test_the_agent_suspends_the_hook_and_waits_for_proof_that_helm_is_gone(self, new_agent, release, kube):
        agent = new_agent()
        uninstall = uninstall_past_the_guard(agent, release)
        uids = release.uids()

        agent.start()
        eventually(lambda: release.hook("pre-delete")["spec"]["suspend"])
        assert release.statuses() == {1: "uninstalling"}
        assert uninstall.running

        uninstall.kill()
        release.uninstall(expect=1)

        release.await_statuses({1: "deployed"})
        eventually(lambda: release.hook("pre-delete") is None)
        release.assert_upgrades_in_place(uids)

    def test_a_hook_that_ran_and_failed_leaves_the_release_failed(self, new_agent, release, kube):
        agent = new_agent()
        uninstall = uninstall_past_the_guard(agent, release)
        uids = release.uids()
        kube.end_job(release.ns, f"{release.name}-pre-delete", succeeded=False)
        assert uninstall.finish() == 1

        agent.start()

        release.await_statuses({1: "failed"})
        release.assert_upgrades_in_place(uids)
