"""Callers whom the cluster's TokenReview does not know, or whose rights impersonation loses."""

import hashlib
import json
from types import SimpleNamespace

import pytest

from harness.belay import SYSTEM, Agent, Belay, remove_guard
from harness.process import eventually, run
from harness.proxy import proxy
from harness.users import grant, service_account

LOGIN = "belay.dev/v1alpha1/Login"
RIGHTS = {"resources": ["*"], "groups": ["", "apps", "belay.dev"]}


@pytest.fixture
def behind_proxy(agent, proxy, kube, tmp_path):
    """behind_proxy(user) is belay's command line with a token that only the proxy knows."""
    eventually(lambda: kube.get("rbac.authorization.k8s.io/v1/RoleBinding", SYSTEM, "belay-login"))

    def behind_proxy(user):
        token = f"kubeconfig-{user}:secret"
        proxy.identities[token] = [user, "staff"]
        config = proxy.write_kubeconfig(tmp_path / user, token=token)
        return Belay(SimpleNamespace(kubeconfig=str(config)), tmp_path / f"home-{user}")

    return behind_proxy


@pytest.mark.parametrize("prefix", ["/k8s/clusters/c-m-1", ""], ids=["rancher", "other"])
def test_a_caller_behind_an_access_proxy_has_its_own_rights(behind_proxy, proxy, protected, kube, belay, prefix):
    proxy.prefix = prefix
    grant(kube, protected.ns, "alice", **RIGHTS)
    alice, bob = behind_proxy("alice"), behind_proxy("bob")
    review = {"spec": {"token": "kubeconfig-alice:secret"}}
    assert not kube.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)["status"].get("authenticated")

    status = eventually(lambda: (result := alice.on(protected, "status", expect=None)).returncode == 0 and result)
    assert "Protected" in status.stdout and status.stderr == ""
    alice.on(protected, "apply", protected.chart, "--set", "pvc=true,message=second", "--yes")
    assert protected.message() == "second"
    alice.permit(protected)
    assert belay.events(protected, "permit")[0]["who"] == "alice"

    for command in (["status"], ["history"], ["permit", "--for", "1m", "--yes"]):
        refused = bob.on(protected, *command, expect=None)
        assert refused.returncode != 0 and "bob" in refused.stderr, refused.output
    assert not kube.list(LOGIN, SYSTEM)


def test_a_login_names_nobody_but_its_creator(behind_proxy):
    env = behind_proxy("bob").env

    def create(**spec):
        name = hashlib.sha256(json.dumps(spec).encode()).hexdigest()
        login = {"apiVersion": "belay.dev/v1alpha1", "kind": "Login", "metadata": {"name": name}, "spec": spec}
        return run(["kubectl", "create", "--dry-run=server", "--validate=false", "-n", SYSTEM, "-f-"], env, None, json.dumps(login))

    own = {"username": "bob", "groups": ["staff", "system:authenticated"]}
    assert create(**own).returncode == 0
    for claimed in ({"username": "admin"}, {"groups": [*own["groups"], "system:masters"]}, {"extra": {"a": ["b"]}}, {"uid": "1"}):
        assert "must name its own creator" in create(**{**own, **claimed}).stderr


@pytest.mark.parametrize("agent_sees_rights", [True, False], ids=["in-person", "only-from-outside"])
def test_rights_that_impersonation_loses_are_kept(no_agent, proxy, cluster, kube, release, tmp_path, request, agent_sees_rights):
    """As with EKS's access policies: the token has rights that its user's name has not."""
    user, token = service_account(kube, release.ns, "operator")
    proxy.identities[token] = [user, "system:masters"]
    agents_view = SimpleNamespace(kubeconfig=proxy.write_kubeconfig(tmp_path / "own")) if agent_sees_rights else cluster
    agent = Agent(agents_view, kube, tmp_path / "agent").start()
    request.addfinalizer(lambda: (agent.kill(), remove_guard(kube)))
    release.install(pvc=True)
    agent.await_protected(release)
    caller = Belay(SimpleNamespace(kubeconfig=proxy.write_kubeconfig(tmp_path / "caller", token=token)), tmp_path / "home")

    applied = caller.on(release, "apply", release.chart, "--set", "pvc=true,message=second", "--yes")
    assert "this process makes the change" in applied.stderr and release.message() == "second"
    agent.await_protected(release)
    rolled_back = caller.on(release, "rollback", "1", "--yes")
    assert ("this process makes the change" in rolled_back.stderr) != agent_sees_rights
    assert release.message() == "first"
    caller.on(release, "delete", "--yes")
    assert not release.secrets() and not kube.is_live(*release.claim)
