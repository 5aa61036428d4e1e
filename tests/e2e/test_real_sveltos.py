"""Sveltos's real addon-controller, first without belay and then with it. docs/sveltos.md says how to run these."""

import json
import os
import time
from pathlib import Path

import pytest

from harness.belay import Agent, remove_guard
from harness.charts import Repository, copy_chart
from harness.engines import (
    assert_left_pending,
    await_engine,
    await_guarded,
    await_unlocked,
    from_environment,
    install,
    read_crds,
    set_policy,
)
from harness.kube import Cluster, Kube
from harness.process import Background, environment, eventually
from harness.sveltos import CLUSTER_PROFILE, SUMMARY, ManagedCluster

# Sveltos retries every 10 s or more.
PATIENCE = 240


@pytest.fixture(scope="module")
def management_cluster(tmp_path_factory):
    """A second control plane, on which the controller runs."""
    program = from_environment("BELAY_TEST_SVELTOS_CONTROLLER")
    from_environment("BELAY_TEST_SVELTOS_CRDS")
    crds = read_crds(*map(Path, os.environ["BELAY_TEST_SVELTOS_CRDS"].split(os.pathsep)))
    cluster = Cluster(tmp_path_factory.mktemp("management"))
    cluster.control("up")
    try:
        kube = Kube(cluster)
        install(kube, crds)
        kube.create("Namespace", None, "projectsveltos")
        flags = [
            *("--disable-telemetry", "--helm-chart-update-check-interval=0", "--version=v1.13.0"),
            *("--insecure-diagnostics", "--diagnostics-address=0", "--health-addr=0"),
        ]
        home = tmp_path_factory.mktemp("sveltos")
        env = environment(KUBECONFIG=cluster.kubeconfig, NAMESPACE="projectsveltos", HOME=home, TMPDIR=home)
        # Its name in Sveltos's image, and so the field manager of its writes.
        (home / "manager").symlink_to(program)
        cluster.start_controller = lambda: Background([home / "manager", *flags], env)
        cluster.controller = cluster.start_controller()
        yield cluster
        cluster.controller.kill()
    finally:
        cluster.control("down")


@pytest.fixture
def sveltos(management_cluster, cluster, kube, helm, tmp_path, agents):
    agents.clear()
    sveltos = Sveltos(Kube(management_cluster), cluster, kube, Repository(helm, tmp_path / "repository"))
    for version in ("1.0.0", "2.0.0"):
        sveltos.repository.publish(copy_chart(tmp_path / version, version))
    yield sveltos
    sveltos.management.delete(*sveltos.object)
    sveltos.repository.close()
    print(management_cluster.controller.output[-6000:])


class Sveltos(ManagedCluster):
    def __init__(self, management, cluster, kube, repository):
        super().__init__(management, cluster, kube)
        self.repository = repository
        self.set_ready(True)

    def set_ready(self, ready):
        kind, ns, name = self.object
        self.management.patch(kind, ns, f"{name}/status", {"status": {"ready": ready}})

    def ask(self, release, version="1.0.0", profile=None, fields=None, options=None, **values):
        chart = {
            "repositoryURL": self.repository.url,
            "repositoryName": self.ns,
            "chartName": f"{self.ns}/app",
            "chartVersion": version,
            "values": json.dumps(values),
            **({"options": options} if options else {}),
        }
        target = (CLUSTER_PROFILE, None, profile or release.name)
        write = self.management.patch if self.management.get(*target) else self.management.create
        write(*target, {"spec": self.profile_spec(release, chart, **(fields or {}))})

    def deploy(self, release, **values):
        self.ask(release, **values)
        eventually(lambda: self.helm_feature().get("status") == "Provisioned", PATIENCE)
        assert release.statuses() == {1: "deployed"}

    def helm_feature(self):
        statuses = [summary.get("status", {}) for summary in self.summaries()]
        features = [each for status in statuses for each in status.get("featureSummaries", [])]
        return features[0] if features else {}

    def delete_profile(self, name):
        self.management.delete(CLUSTER_PROFILE, None, name)


@pytest.fixture
def hosted_agent(sveltos, management_cluster, kube, tmp_path):
    """An agent whose kubeconfig is the management cluster's."""
    agent = Agent(management_cluster, kube, tmp_path / "hosted", sveltos.flags)
    yield agent.start()
    agent.kill()
    print(agent.log[-6000:])
    remove_guard(kube)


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


def test_a_deleted_summary_is_no_consent(sveltos, hosted_agent, release, belay):
    sveltos.deploy(release)
    await_engine(belay, release, intent="wanted")
    before = release.snapshot()
    (summary,) = sveltos.summaries()
    sveltos.management.delete(SUMMARY, sveltos.ns, summary["metadata"]["name"])
    eventually(lambda: belay.events(release, "refusal"), PATIENCE)
    assert release.snapshot() == before
