"""An idle agent holds watches and renews its Lease."""

import shutil
import time

import pytest
from harness.kube import Cluster
from harness.ledger import await_quiet_policy, bind, claim, new_kind, owned_by, stateful_set
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import create, deployment, thing
from harness.users import client_certificate, write_kubeconfig

IDLE_SECONDS = 5


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Not the shared one: other tests leave stuck releases there, which the agent keeps trying to repair."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.control("up")
    yield cluster
    cluster.control("down")
    shutil.rmtree(cluster.folder / "etcd")


def test_an_idle_agent_polls_nothing(new_agent, installed, cluster, kube, ns, tmp_path):
    # The API server logs the reads of this group.
    user = client_certificate(cluster.folder / "client-ca", tmp_path, "agent", "system:masters", "audited")
    agent = new_agent("--kubeconfig", write_kubeconfig(cluster, tmp_path / "agent.kubeconfig", user))
    kind, audit = new_kind(kube), kube.audit()
    release = installed(stateful_set("db"), deployment("web"), thing(kind, "db"), thing("ConfigMap", "settings"))
    bind(kube, *release.await_claims("data-db-0"))
    create(kube, claim("db-1", owned_by(kube.get(kind, ns, "db"))), ns)
    agent.await_protected(release)
    kube.delete("Deployment", ns, "web")
    await_quiet_policy(kube)
    assert {"get", "list"} & {each["verb"] for each in audit.events("belay")}, "the log does not show the agent's reads"

    def stays_idle():
        audit = kube.audit()
        time.sleep(IDLE_SECONDS)
        requests = [each for each in audit.events("belay") if each["verb"] != "watch"]
        assert [each["requestURI"] for each in requests if "/leases/" not in each["requestURI"]] == []
        return True

    eventually(stays_idle, timeout=IDLE_SECONDS)
