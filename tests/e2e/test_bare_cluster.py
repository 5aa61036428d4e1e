"""A control plane with no client CA, whose controllers have no identities of their own."""

import shutil

import pytest

from harness.kube import Cluster
from harness.process import eventually


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("bare"))
    cluster.control("up", NO_CLIENT_CA="1", ONE_IDENTITY="1")
    yield cluster
    cluster.control("down")
    shutil.rmtree(cluster.folder / "etcd")


def test_the_agent_serves_and_guards_with_no_client_ca(protected, kube, belay):
    assert "client-ca-file" not in (kube.get("ConfigMap", "kube-system", "extension-apiserver-authentication") or {}).get("data", {})
    assert belay.on(protected, "status").stderr == ""
    protected.uninstall(expect=1)
    assert belay.events(protected, "refusal")


def test_an_unknown_namespace_controller_empties_a_namespace_that_may_go(protected, kube):
    namespace = ("Namespace", None, protected.ns)
    assert kube.refusal(*namespace)
    kube.patch(*namespace, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
    eventually(lambda: not kube.refusal(*namespace))
    eventually(lambda: not kube.get(*namespace), timeout=60)
