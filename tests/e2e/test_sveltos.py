"""The Sveltos adapter. The tests write Sveltos's objects, and run Helm as its controller would.

One API server plays both clusters, and the agent reaches the managed one through the kubeconfig in its Secret.
"""

import pytest

from harness.argocd import CLAIM, claim
from harness.belay import assert_refused
from harness.engines import (
    Link,
    assert_left_pending,
    await_engine,
    await_guarded,
    await_listed,
    await_unlocked,
    installed,
    loose_crd,
    set_policy,
    stamp,
)
from harness.helm import encode_record
from harness.kube import ApiError
from harness.process import eventually
from harness.sveltos import CAPI_CLUSTER, CLUSTER_PROFILE, PROFILE, SUMMARY, SVELTOS_CLUSTER, ManagedCluster, release_of_profile

FINALIZER = "clustersummaryfinalizer.projectsveltos.io"


@pytest.fixture(scope="module")
def crds(kube):
    kinds = [loose_crd(kind) for kind in (SUMMARY, PROFILE, SVELTOS_CLUSTER, CAPI_CLUSTER)]
    with installed(kube, [*kinds, loose_crd(CLUSTER_PROFILE, namespaced=False)]):
        yield
        for summary in kube.list(SUMMARY):
            metadata = summary["metadata"]
            kube.patch(SUMMARY, metadata["namespace"], metadata["name"], {"metadata": {"finalizers": []}})


@pytest.fixture(scope="module")
def managed(crds, cluster, kube):
    return ManagedCluster(kube, cluster, kube)


@pytest.fixture(scope="module")
def agent(agents, managed):
    agents.clear()
    return agents.make(*managed.flags).start()


class Deployment:
    """A release with its profile and ClusterSummary, as Sveltos leaves them."""

    def __init__(self, managed, release, kind=CLUSTER_PROFILE, **fields):
        self.kube = managed.management
        self.profile = (kind, managed.ns if kind == PROFILE else None, release.name)
        self.summary = (SUMMARY, managed.ns, release.name)
        spec = managed.profile_spec(release, **fields)
        profile = self.kube.create(*self.profile, {"spec": spec})
        owner = {key: {**profile, **profile["metadata"]}[key] for key in ("apiVersion", "kind", "name", "uid")}
        cluster_type = "Capi" if managed.object[0] == CAPI_CLUSTER else "Sveltos"
        labels = {"projectsveltos.io/cluster-name": managed.name, "projectsveltos.io/cluster-type": cluster_type}
        entry = {"releaseNamespace": release.ns, "releaseName": release.name, "status": "Managing"}
        self.kube.create(
            *self.summary,
            {
                "metadata": {"labels": labels, "ownerReferences": [owner], "finalizers": [FINALIZER]},
                "spec": {"clusterProfileSpec": spec},
                "status": {"helmReleaseSummaries": [entry]},
            },
        )

    def edit(self, **spec):
        self.kube.patch(*self.profile, {"spec": spec})

    def report_failure(self, seconds_from_now, **fields):
        feature = {"featureID": "Helm", "status": "FailedNonRetriable", "consecutiveFailures": 1, "hash": "aGFzaA=="}
        feature.update(lastAppliedTime=stamp(seconds_from_now), **fields)
        self.kube.patch(*self.summary, {"status": {"featureSummaries": [feature]}})

    def withdraw(self):
        self.kube.delete(*self.summary)

    def finish_withdrawal(self, summary):
        """The ClusterSummary goes, and its profile makes the next, as `summary` was."""
        self.kube.patch(*self.summary, {"metadata": {"finalizers": []}})
        metadata = {key: summary["metadata"][key] for key in ("labels", "ownerReferences", "finalizers")}
        self.kube.create(*self.summary, {"metadata": metadata, "spec": summary["spec"]})

    def delete(self):
        self.kube.delete(*self.profile)
        self.withdraw()


@pytest.fixture
def deploy(managed, agent, belay, kube):
    def deploy(release, values=None, **fields):
        deployment = Deployment(managed, release, **fields)
        release.install(**(values or {}))
        await_listed(belay, release, "wanted")
        await_guarded(kube)
        return deployment

    return deploy


def assert_held(release):
    before = release.snapshot()
    release.uninstall(expect=1)
    assert release.snapshot() == before


def assert_uninstalls(release):
    release.uninstall()
    assert not release.secrets() and release.message() is None


@pytest.mark.parametrize("kind", [CLUSTER_PROFILE, PROFILE], ids=["ClusterProfile", "Profile"])
def test_only_the_profile_decides(deploy, release, belay, kind):
    deployment = deploy(release, kind=kind)
    assert belay.status(release)["level"] == "Managed"
    deployment.withdraw()
    release.uninstall(expect=1)
    eventually(lambda: not release.secrets())
    assert release.message() == "first"
    deployment.delete()
    release.await_statuses({1: "deployed"})
    assert_uninstalls(release)
    assert belay.events(release, "removal")[0]["why"] == "Sveltos no longer wants it"


def test_a_failing_upgrade_stays_failed_and_is_reported(deploy, managed, release, belay):
    deployment = deploy(release)
    deployment.edit(**managed.profile_spec(release, {"chartVersion": "2.0.0"}))
    assert "Sveltos wants chart version 2.0.0" in belay.status(release)["problem"]
    release.upgrade(broken=True, expect=1)
    assert_held(release)
    assert release.statuses() == {1: "deployed", 2: "failed"}
    assert f"ClusterProfile {release.name}" in belay.await_status(release, state="failed")["problem"]


@pytest.mark.parametrize("status", ["FailedNonRetriable", "Provisioning"], ids=["gave up", "retries"])
def test_an_upgrade_is_unlocked_once_sveltos_reports_that_it_failed(deploy, release, belay, kube, status):
    deployment = deploy(release, {"pvc": True})
    uids = release.uids()
    deployment.report_failure(-1, status=status)
    # As belay sees it, this Helm now waits on another machine, and inside Sveltos's program.
    release.start_waiting("upgrade").kill()
    kube.patch(*release.secret(2), {"data": {"release": encode_record(release.records()[2])}}, fieldManager="manager")
    assert_left_pending(belay, release)
    # Sveltos could not read the profile's values, which does not stop its Helm.
    deployment.report_failure(2, status="Failed", hash=None)
    assert_left_pending(belay, release)

    deployment.report_failure(2, status=status)

    await_unlocked(belay, release, "Sveltos")
    release.await_statuses({1: "deployed", 2: "failed"})
    release.assert_upgrades_in_place(uids)


@pytest.mark.both_helms
def test_a_failure_of_sveltos_says_nothing_of_a_persons_helm(deploy, release, belay):
    deployment = deploy(release, {"pvc": True})
    release.start_waiting("upgrade").kill()

    deployment.report_failure(2)

    assert_left_pending(belay, release)


def test_the_journal_remembers_a_release_whose_entry_has_gone(deploy, release, belay, kube, agent):
    deployment = deploy(release)
    agent.kill()
    kube.patch(*deployment.summary, {"status": {"helmReleaseSummaries": []}})
    agent.start()
    await_engine(belay, release, name="Sveltos", intent="wanted")
    assert_held(release)
    deployment.edit(helmCharts=[])
    assert_uninstalls(release)

    release.install()
    assert "engine" not in belay.await_status(release, level="Observed", state="healthy")


def test_a_hand_over_is_no_removal(deploy, managed, release, belay, kube):
    deployment = deploy(release)
    heir = (CLUSTER_PROFILE, None, f"{release.name}-heir")
    kube.create(*heir, {"spec": managed.profile_spec(release, tier=50)})
    deployment.delete()
    assert_held(release)
    assert belay.status(release)["engine"]["source"] == f"ClusterProfile {heir[2]}"


def test_a_paused_cluster_holds_even_what_its_profile_has_dropped(deploy, managed, release, belay, kube):
    deploy(release).delete()
    try:
        kube.patch(*managed.object, {"spec": {"paused": True}})
        assert_held(release)
        await_listed(belay, release, "paused")
    finally:
        kube.patch(*managed.object, {"spec": {"paused": False}})
    assert_uninstalls(release)


def test_data_outlasts_its_profile(deploy, release, belay, agent):
    deployment = deploy(release, {"pvc": True})
    agent.await_protected(release)
    deployment.delete()
    assert_held(release)
    assert_refused("belay {what}: {why}".format(**belay.events(release, "refusal")[0]), release)
    assert "belay holds it" in belay.status(release)["problem"]


def test_an_unattended_teardown_spares_what_is_left_on_purpose(deploy, new_release, belay, kube):
    left, withdrawn = new_release(), new_release()
    for release, behavior in ((left, "LeavePolicies"), (withdrawn, "WithdrawPolicies")):
        set_policy(kube, release, teardown={"unattended": True, "skipUnrunnableHooks": True})
        deploy(release, {"hooks": {"pre-delete": "Job"}}, stopMatchingBehavior=behavior).delete()
        release.uninstall(expect=1)
    eventually(lambda: not withdrawn.secrets())
    assert withdrawn.message() is None and not withdrawn.hook("pre-delete")
    await_engine(belay, left, intent="left")
    assert left.statuses() == {1: "deployed"} and left.message() == "first"


def test_the_agent_takes_up_new_credentials(deploy, managed, release, agent, kube):
    managed.renew_credentials()
    audit = kube.audit()
    deploy(release, {"pvc": True})
    agent.await_protected(release)
    writes = [event for event in audit.events("belay") if event["objectRef"].get("name") == "belay-floor"]
    users = {event["user"]["username"] for event in writes}
    assert users == {f"system:serviceaccount:default:{managed.account}"}


@pytest.mark.parametrize("pvc", [True, False], ids=["protected", "managed"])
def test_a_deleted_summary_gets_past_its_uninstall(deploy, release, kube, belay, pvc):
    deployment = deploy(release, {"pvc": pvc, "password": True})
    release.upgrade(message="second")
    before = release.identity()
    summary = kube.get(*deployment.summary)
    deployment.withdraw()
    release.uninstall(expect=1)
    eventually(lambda: not release.secrets())
    assert belay.await_hold(release, "Sveltos")["level"] == ("Protected" if pvc else "Managed")

    deployment.finish_withdrawal(summary)
    release.await_statuses({1: "superseded", 2: "deployed"})
    # An install with --replace that began a moment earlier goes on with this write.
    with pytest.raises(ApiError, match="belay refused to install over"):
        release.edit_record(2, lambda record: record["info"].update(status="superseded", description="superseded by new release"))
    release.upgrade(message="third")
    assert release.identity() == before
    belay.await_status(release, state="healthy", revision=3)


@pytest.mark.parametrize("field", ["policyRefs", "kustomizationRefs"])
def test_plain_objects_are_guarded_like_a_release(managed, agent, release, kube, belay, ns, field):
    deployment = Deployment(managed, release, helmCharts=[], **{field: [{"kind": "ConfigMap", "name": "all"}]})
    feature = "Resources" if field == "policyRefs" else "Kustomize"
    owner = {"projectsveltos.io/owner-kind": "ClusterProfile", "projectsveltos.io/owner-name": release.name}
    metadata = {"labels": {"projectsveltos.io/reason": feature}, "annotations": owner}
    data, settings = (CLAIM, ns, "data"), ("ConfigMap", ns, "settings")
    kube.create(*data, {**claim(ns), "metadata": metadata})
    kube.create(*settings, {"metadata": metadata})
    kinds = [{"featureID": feature, "deployedGroupVersionKind": [f"{CLAIM}.v1.", "ConfigMap.v1."]}]
    status = {"deployedGVKs": kinds, "featureSummaries": [{"featureID": feature, "status": "Provisioned"}]}
    kube.patch(*deployment.summary, {"status": status})
    tracked = release_of_profile(release.name)
    eventually(lambda: belay.on(tracked, "status", expect=None).returncode == 0)
    belay.await_status(tracked, level="Protected", state="healthy")
    assert "projectsveltos.io/reason=kept" in kube.refusal(*data)

    deployment.delete()
    await_engine(belay, tracked, intent="unwanted")
    await_guarded(kube)
    assert kube.refusal(*data) and eventually(lambda: kube.refusal(*settings, dryRun="All"))
    belay.follow(belay.await_hold(tracked, "Sveltos")["remedy"])
    assert not kube.list(CLAIM, ns, labelSelector=f"projectsveltos.io/reason={feature}")
    assert kube.is_live(*settings) and kube.refusal(*data)


# These two end the module's agent.


def test_the_agent_ends_when_its_cluster_moves(managed, agent, cluster):
    link = Link(cluster)
    managed.renew_credentials(server=link.url)
    assert agent.process.finish() == 1
    assert "another Secret, server or authority" in agent.log
    link.close()


def test_a_cluster_api_cluster_is_guarded_too(crds, new_agent, cluster, kube, release, belay):
    managed = ManagedCluster(kube, cluster, kube, capi=True)
    new_agent(*managed.flags)
    deployment = Deployment(managed, release)
    release.install()
    await_listed(belay, release, "wanted")
    await_guarded(kube)
    assert_held(release)
    kube.patch(*managed.object, {"metadata": {"labels": {"tenant": "another"}}})
    deployment.withdraw()
    assert_uninstalls(release)
