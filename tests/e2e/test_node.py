"""The real node does what the tests that run pods rely on."""

import pytest

from harness.node import IMAGE, SCRIPTS
from harness.process import eventually

pytestmark = pytest.mark.on_node

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture
def release(new_release):
    return new_release(SCRIPTS / "chart")


def start_pod(kube, ns, name, script=None, image=IMAGE, **spec):
    container = {"name": "main", "image": image, "command": script and ["sh", "-ec", script]}
    kube.create("Pod", ns, name, {"spec": {"restartPolicy": "Never", "containers": [container], **spec}})


def await_phase(kube, ns, name, *phases):
    def reached():
        status = kube.get("Pod", ns, name)["status"]
        assert status["phase"] in phases, status
        return status

    return eventually(reached, timeout=90)


def output_of(node, kube, ns, name):
    await_phase(kube, ns, name, "Succeeded", "Failed")
    return node.logs(ns, name)


@pytest.mark.both_helms
def test_a_pre_delete_hook_runs(node, kube, release):
    release.install(script="echo $((6 * 7))")
    release.uninstall("--timeout=90s")
    assert node.logs(release.ns, f"job/{release.name}-pre-delete") == "42\n"
    assert not kube.get("ConfigMap", release.ns, release.name)


@pytest.mark.both_helms
def test_a_hook_that_exits_1_fails_the_uninstall(kube, release):
    release.install(script="exit 1")
    release.uninstall("--timeout=90s", expect=1)
    (pod,) = kube.list("Pod", release.ns)
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 1
    assert kube.is_live("ConfigMap", release.ns, release.name)


def test_a_pod_reaches_the_api_server_as_its_service_account(node, kube, ns):
    kube.create("ServiceAccount", ns, "writer")
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}
    kube.create(f"{RBAC}/v1/Role", ns, "writer", {"rules": [rule]})
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "writer"},
        "subjects": [{"kind": "ServiceAccount", "name": "writer"}],
    }
    kube.create(f"{RBAC}/v1/RoleBinding", ns, "writer", binding)
    audit = kube.audit()
    start_pod(kube, ns, "client", "kubectl create configmap made; kubectl get secrets", serviceAccountName="writer")
    output = output_of(node, kube, ns, "client")
    assert "configmap/made created" in output and "secrets is forbidden" in output
    assert [event["user"]["username"] for event in audit.events("kubectl")] == [f"system:serviceaccount:{ns}:writer"]


def test_a_folder_runs_as_an_image(node, kube, ns, tmp_path):
    (tmp_path / "greeting").write_text("from a folder\n")
    node.load_image("localhost/greeter:test", tmp_path, "cat", "/greeting")
    start_pod(kube, ns, "greeter", image="localhost/greeter:test")
    assert output_of(node, kube, ns, "greeter") == "from a folder\n"


def test_pods_wait_while_the_node_is_away(node, kube, ns):
    start_pod(kube, ns, "before", "sleep 600")
    await_phase(kube, ns, "before", "Running")
    with node.away():
        assert not kube.list("Node") and not kube.list("Pod", ns)
        start_pod(kube, ns, "during", "echo back")
        conditions = eventually(lambda: kube.get("Pod", ns, "during")["status"].get("conditions"))
        assert conditions[0]["reason"] == "Unschedulable"
    assert output_of(node, kube, ns, "during") == "back\n"
