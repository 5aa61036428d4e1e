"""The floor holds inside the API server, and a dead agent blocks nothing else."""

import signal

import pytest
from harness.belay import PROBE, assert_refused, policy_entries
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import crd as definition_of
from harness.teardown import thing


def install_and_kill(agent, release, **values):
    release.install(**values)
    agent.await_protected(release)
    agent.kill()


@pytest.mark.both_helms
def test_data_and_history_survive_an_uninstall(new_agent, release, kube):
    agent = new_agent()
    install_and_kill(agent, release, pvc=True, crd=True, webhook=True, hooks={"pre-delete": "Job"})
    release.add_widget()
    before = release.snapshot()

    assert_refused(release.uninstall(expect=1).output, release)
    assert release.snapshot() == before
    assert kube.list("Job", release.ns) == []

    release.uninstall("--no-hooks", expect=1)
    not_data = {f"ConfigMap/{release.name}", f"Deployment/{release.name}"}
    survivors = {key: value for key, value in before.items() if key not in not_data}
    assert release.snapshot() == survivors
    assert_refused(kube.refusal("Namespace", None, release.ns), release)

    release.upgrade()
    assert not_data <= set(release.uids())


@pytest.mark.both_helms
def test_other_work_goes_on_and_new_data_is_guarded(new_agent, release, new_release, kube):
    install_and_kill(new_agent(), release, pvc=True, configMaps=["old"])

    release.upgrade("--history-max=2", configMaps=[])
    release.upgrade("--history-max=2", configMaps=[])
    assert release.statuses() == {2: "superseded", 3: "deployed"}
    assert not kube.is_live("ConfigMap", release.ns, f"{release.name}-old")

    stateless = new_release()
    stateless.install()
    stateless.uninstall()
    assert stateless.statuses() == {}
    assert not kube.is_live(*stateless.deployment)

    unseen = new_release()
    unseen.install(pvc=True)
    unseen.uninstall(expect=1)
    assert kube.is_live(*unseen.claim)
    assert list(unseen.statuses()) == [1]


def test_the_journal_brings_back_the_history_of_a_release_with_only_claim_templates(new_agent, release, belay):
    agent = new_agent()
    install_and_kill(agent, release, statefulSet=True)
    claim = f"PersistentVolumeClaim/data-{release.name}-0"
    uid = release.uids()[claim]

    release.uninstall(expect=None)
    agent.start()
    belay.recover(release)

    release.upgrade()
    assert release.statuses() == {1: "superseded", 2: "deployed"}
    assert release.uids()[claim] == uid


def test_a_crds_folder_stays_guarded(new_agent, installed, kube, ns):
    agent = new_agent()
    # A CRD that another test had left would belong to whichever release was installed just after it.
    definition = definition_of(f"{ns}.example.com/v1/Gadget")
    crd = (definition["kind"], None, definition["metadata"]["name"])
    release = installed(thing("ConfigMap", "settings"), crds=[definition])
    # It can be named a moment after the records are.
    eventually(lambda: f"d{crd[0]}/{crd[2]}" in policy_entries(kube, release))
    agent.kill()

    # The API server reads the policy's parameter from a cache.
    eventually(lambda: kube.refusal(*crd, dryRun="All"))
    assert "belay refused to" in kube.refusal(*crd)


def test_the_command_line_permits_without_the_agent(new_agent, release, belay):
    install_and_kill(new_agent(), release, pvc=True)

    belay.permit(release)
    release.uninstall()

    assert release.snapshot() == {}


def test_the_floor_outlasts_a_clean_stop_and_an_api_server_restart(new_agent, release, cluster, kube):
    agent = new_agent()
    release.install(pvc=True)
    agent.await_protected(release)

    agent.stop()
    cluster.control("restart-apiserver")

    assert kube.refusal(*PROBE, dryRun="All")
    eventually(lambda: "belay refused to" in kube.refusal(*release.claim))
    assert kube.is_live(*release.claim)


def test_a_node_joins_and_its_network_installs_while_the_agent_hangs(new_agent, release, kube):
    """rancher/rancher#41613: a webhook on Secrets kept out the node that its own backend needed."""
    agent = new_agent()
    agent.process.send_signal(signal.SIGSTOP)
    audit = kube.audit()

    kube.create("Node", None, "replacement", dryRun="All")
    kube.create("Lease", "kube-node-lease", "replacement", dryRun="All")
    kube.create("Secret", "kube-system", "replacement.node-password", dryRun="All")
    kube.create("Event", "default", "joined", {"involvedObject": {"kind": "Node"}}, dryRun="All")

    joining = [event for event in audit.events("e2e") if event["verb"] == "create"]
    assert len(joining) == 4
    assert [key for event in joining for key in event["annotations"] if "webhook.admission" in key] == []

    release.install()
    assert release.statuses() == {1: "deployed"}
