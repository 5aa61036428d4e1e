"""Sveltos's real addon-controller, first without belay and then with it. docs/real-engines.md says how to run these."""

import time

import pytest

from harness.engines import assert_left_pending, await_engine, await_guarded, await_unlocked, set_policy
from harness.process import eventually
from harness.sveltos import CLUSTER_PROFILE, SUMMARY
from harness.sveltos_controller import PATIENCE, hosted_agent, management_cluster, sveltos


def test_without_belay_a_failing_upgrade_becomes_an_uninstall(sveltos, release, kube):
    sveltos.deploy(release, pvc=True)
    audit = kube.audit()
    sveltos.ask(release, "2.0.0", pvc=True, broken=True)
    eventually(lambda: ("delete", "persistentvolumeclaims", release.claim[2]) in audit.writes(), PATIENCE)


@pytest.mark.parametrize("pvc", [True, False], ids=["protected", "managed"])
def test_a_failing_upgrade_never_becomes_an_uninstall(sveltos, hosted_agent, release, kube, belay, pvc):
    sveltos.deploy(release, pvc=pvc)
    await_engine(belay, release, name="Sveltos", intent="wanted")
    uids = release.uids()
    sveltos.ask(release, "2.0.0", pvc=pvc, broken=True)
    eventually(lambda: sum(event["count"] for event in belay.events(release, "refusal")) >= 2, PATIENCE)
    assert release.uids() == uids
    assert release.statuses()[1] == "deployed"

    sveltos.ask(release, "2.0.0", pvc=pvc, message="mended")
    eventually(lambda: sveltos.helm_feature()["status"] == "Provisioned", PATIENCE)
    assert release.message() == "mended"
    assert release.uids() == uids


def test_an_upgrade_is_unlocked_once_a_new_sveltos_fails(sveltos, management_cluster, hosted_agent, release, belay):
    sveltos.deploy(release, pvc=True)
    uids = release.uids()
    # With no nodes, Sveltos waits for the Deployment until this timeout.
    sveltos.ask(release, "2.0.0", options={"wait": True, "timeout": "10m"}, pvc=True, message="second")
    eventually(lambda: release.message() == "second", PATIENCE)
    management_cluster.controller.kill()
    assert_left_pending(belay, release)
    # An attempt that got as far as Helm would delete the pending record itself, so the next must find no chart.
    sveltos.ask(release, "3.0.0", pvc=True)
    (summary,) = sveltos.summaries()
    spec = {"clusterProfileSpec": sveltos.management.get(CLUSTER_PROFILE, None, release.name)["spec"]}
    sveltos.management.patch(SUMMARY, sveltos.ns, summary["metadata"]["name"], {"spec": spec})

    management_cluster.controller = management_cluster.start_controller()

    await_unlocked(belay, release, "Sveltos", timeout=90)
    release.await_statuses({1: "deployed", 2: "failed"})
    assert release.uids() == uids


def test_without_belay_a_delete_hook_wedges_a_cluster_with_no_nodes(sveltos, release):
    sveltos.deploy(release, hooks={"pre-delete": "Job"})
    sveltos.delete_profile(release.name)
    eventually(lambda: release.hook("pre-delete"), PATIENCE)
    with pytest.raises(AssertionError):
        eventually(lambda: not sveltos.summaries(), timeout=40)
    assert release.statuses() == {1: "uninstalling"}


def test_unattended_teardown_clears_a_cluster_with_no_nodes(sveltos, hosted_agent, release, kube, belay):
    set_policy(kube, release, teardown={"unattended": True, "skipUnrunnableHooks": True})
    sveltos.deploy(release, hooks={"pre-delete": "Job"})
    await_engine(belay, release, intent="wanted")
    await_guarded(kube)

    began = time.monotonic()
    sveltos.delete_profile(release.name)
    eventually(lambda: not release.secrets(), PATIENCE)
    gone = time.monotonic() - began
    eventually(lambda: not sveltos.summaries(), PATIENCE)
    print(f"the release went after {gone:.1f} s, and its ClusterSummary after {time.monotonic() - began:.1f} s")
    assert release.uids() == {}
    assert not release.hook("pre-delete")


def test_an_unready_cluster_loses_nothing(sveltos, hosted_agent, release, kube, belay):
    set_policy(kube, release, teardown={"unattended": True})
    sveltos.deploy(release)
    before = release.snapshot()
    sveltos.set_ready(False)
    # Sveltos notices when it next looks at the profile.
    sveltos.management.patch(CLUSTER_PROFILE, None, release.name, {"spec": {"continueOnError": True}})
    eventually(lambda: not sveltos.summaries(), PATIENCE)
    await_engine(belay, release, intent="wanted")
    sveltos.set_ready(True)
    eventually(lambda: sveltos.helm_feature().get("status") == "Provisioned", PATIENCE)
    assert release.uids().items() <= before.items() and release.message() == "first"


def test_sveltos_removes_a_chart_that_its_profile_has_dropped(sveltos, hosted_agent, release, belay):
    sveltos.deploy(release)
    await_engine(belay, release, intent="wanted")
    sveltos.management.patch(CLUSTER_PROFILE, None, release.name, {"spec": {"helmCharts": []}})
    eventually(lambda: not release.secrets(), PATIENCE)
    assert belay.events(release, "removal")[0]["why"] == "Sveltos no longer wants it"
    assert not belay.events(release, "refusal")
