"""The admission policy's parameter: what it costs, who can fill it, who can edit it, and how it is upgraded."""

import json
import threading

import pytest

from harness.belay import (
    FLOOR,
    PROBE,
    SYSTEM,
    WARNING_BINDING,
    WEBHOOK,
    assert_refused,
    policy_entries,
    remove_binding,
    remove_guard,
)
from harness.helm import Release, forged_record
from harness.kube import ApiError, path_of
from harness.process import ROOT, eventually, run
from harness.users import RBAC, grant, service_account, write_kubeconfig

NAMES = [f"{number:x<105}" for number in range(9990)]


def forge(release, **listed):
    release.write_record(1, forged_record(release, **listed))


def write_keys(kube, keys):
    """Replaces the parameter as the programs of format 1 do."""
    metadata = {"name": FLOOR[2], "managedFields": [{}]}
    kube.request("PUT", path_of(*FLOOR), {"metadata": metadata, "data": dict.fromkeys(keys, "")})


def findings(belay, *flags):
    """What `doctor` has against the admission policy."""
    found = json.loads(belay.run("doctor", "-o", "json", *flags, expect=None).stdout)["findings"]
    return [each["message"] for each in found if each["check"] == "floor" and not each["severity"].lower().endswith("ok")]


def assert_guarded_until_permitted(agent, release):
    release.install(pvc=True)
    agent.await_protected(release)
    assert_refused(release.kube.refusal(*release.claim), release)
    agent.cli.permit(release)
    release.uninstall()
    assert release.snapshot() == {}


@pytest.fixture
def tenant(helm, kube, ns):
    """A release in another namespace, whose records go when the test ends."""
    kube.create("Namespace", None, f"{ns}-tenant")
    forged = Release(helm, kube, f"{ns}-tenant", "forged")
    yield forged
    kube.delete(*forged.secret(1), propagationPolicy="Background")


def test_claims_that_a_record_only_lists_jam_nothing(new_agent, tenant, new_release, belay):
    agent = new_agent()
    forge(tenant, claims=NAMES)
    belay.await_status(tenant, level="Protected")

    assert_guarded_until_permitted(agent, new_release())
    assert len(policy_entries(agent.kube, tenant)) < 20

    # The journal remembers the claims.
    tenant.delete_records()
    agent.restart()
    assert_guarded_until_permitted(agent, new_release())
    assert findings(belay, "-A") == []


def test_a_full_parameter_is_reported_and_costs_only_the_release_that_filled_it(new_agent, tenant, release, belay, kube):
    agent = new_agent()
    forge(tenant, claims=["data"], hooks=NAMES[:3000])
    eventually(lambda: agent.metrics()["belay_policy_entries_left_out"] > 0)

    assert [f"{tenant.ns}/forged" in each for each in findings(belay, "-A")] == [True]
    assert [tenant.ns in each for each in findings(belay, "-n", release.ns)] == [False]
    assert "r" in policy_entries(kube, tenant)

    release.install(pvc=True, hooks={"pre-delete": "Job"})
    agent.await_protected(release)
    agent.kill()
    assert_refused(release.uninstall(expect=1).output, release)
    assert kube.list("Job", release.ns) == []
    belay.permit(release)
    release.uninstall("--no-hooks")

    agent.start()
    spec = {"selector": {"namespaces": [tenant.ns]}, "level": "Observed"}
    kube.create("ReleasePolicy", None, tenant.ns, {"spec": spec})
    eventually(lambda: agent.metrics()["belay_policy_entries_left_out"] == 0)


def test_what_has_no_marks_is_guarded_through_the_index_of_a_long_parameter(new_agent, tenant, helm, belay, kube, ns):
    agent = new_agent()
    forge(tenant, claims=["data"], hooks=NAMES[:200])
    # Its namespace ends as the tenant's does, so their entries share an annotation.
    release = Release(helm, kube, kube.create("Namespace", None, f"{ns}-next")["metadata"]["name"], "db")
    release.install(pvc=True)
    agent.await_protected(release)
    eventually(lambda: f"\n{release.ns}:" in kube.get(*FLOOR)["metadata"]["annotations"].get("belay.dev/places.t", ""))
    agent.kill()

    assert_refused(kube.refusal("Namespace", None, release.ns, dryRun="All"), release)
    belay.permit(release)
    release.uninstall()
    assert_refused(kube.refusal("Namespace", None, tenant.ns, dryRun="All"), tenant)


def test_a_parameter_that_cannot_be_written_is_reported(new_agent, belay, kube):
    agent = new_agent()

    kube.patch(*FLOOR, {"immutable": True})

    eventually(lambda: agent.metrics()["belay_policy_write_failed"] == 1)
    assert ["immutable" in each for each in findings(belay, "-A")] == [True]
    kube.delete(*FLOOR)
    eventually(lambda: agent.metrics()["belay_policy_write_failed"] == 0)


def test_what_the_api_server_converts_at_each_request_does_not_grow_with_releases(new_agent, helm, kube, ns):
    """It pays for each key of the parameter, for each byte of its data, and for managed fields."""
    agent = new_agent()
    releases = [Release(helm, kube, ns, f"copy{number}") for number in range(100)]

    def converted():
        secret = kube.get(*FLOOR)
        return len(secret["metadata"].get("annotations", {})), secret["data"], secret["metadata"].get("managedFields")

    sizes = []
    for batch in (releases[:1], releases[1:]):
        for each in batch:
            forge(each, claims=[each.name], hooks=[each.name])
        for each in batch:
            eventually(lambda: "r" in policy_entries(kube, each))
        sizes.append(converted())

    assert sizes[0] == sizes[1]
    agent.kill()
    for each in releases:
        kube.delete(*each.secret(1), propagationPolicy="Background")


def test_an_upgrade_writes_nothing_of_the_guard(agent, release, belay, kube):
    release.install(pvc=True, crd=True, webhook=True, hooks={"pre-delete": "Job"})
    agent.await_protected(release)

    uid = kube.get(*release.claim)["metadata"]["uid"]
    last_to_come = {f"d{uid[:8]}", f"dValidatingWebhookConfiguration/{release.name}"}
    eventually(lambda: last_to_come <= set(policy_entries(kube, release)))

    def versions():
        """A permit returns once the guard is up to date. This one is for no release and no data, so it adds no entry."""
        belay.run("permit", "nothing", "-n", release.ns, "--object", f"Deployment/{release.name}", "--for", "10m", "--yes")
        policies = (kube.get(*each)["metadata"]["generation"] for each in (("ValidatingAdmissionPolicy", None, "belay"), WEBHOOK))
        return kube.get(*FLOOR)["metadata"]["resourceVersion"], *policies

    before = versions()
    release.upgrade(message="second")
    agent.await_protected(release)

    assert versions() == before


@pytest.mark.both_helms
def test_with_the_agent_dead_helm_says_why_until_the_glass_is_broken(new_agent, release, kube):
    agent = new_agent()
    release.install(pvc=True)
    agent.await_protected(release)
    agent.kill()

    assert f"belay refused to uninstall release {release.ns}/{release.name}" in release.uninstall(expect=1).output

    remove_binding(kube)
    release.uninstall()
    eventually(lambda: not kube.get(*WARNING_BINDING))


def test_a_permit_with_no_agent_needs_only_the_documented_rights(new_agent, release, belay, kube, cluster, tmp_path):
    agent = new_agent()
    release.install(pvc=True)
    agent.await_protected(release)
    agent.kill()
    user, token = service_account(kube, release.ns, "owner")
    grant(kube, release.ns, user, ["secrets"], ["get", "list"])
    for ns, rule in (
        (release.ns, {"apiGroups": ["belay.dev"], "resources": ["deletepermits"], "verbs": ["create"]}),
        (SYSTEM, {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [FLOOR[2]], "verbs": ["get", "update"]}),
    ):
        kube.create(f"{RBAC}/v1/Role", ns, release.name, {"rules": [rule]})
        binding = {"roleRef": {"kind": "Role", "name": release.name}, "subjects": [{"kind": "User", "name": user}]}
        kube.create(f"{RBAC}/v1/RoleBinding", ns, release.name, binding)

    belay.permit(release, "--kubeconfig", write_kubeconfig(cluster, tmp_path / "owner", {"token": token}))
    release.uninstall()

    assert release.snapshot() == {}


def test_an_older_command_line_cannot_wipe_the_parameter_but_an_older_agent_can_replace_it(new_agent, kube):
    new_agent().kill()

    with pytest.raises(ApiError, match="this command line is older than the agent"):
        write_keys(kube, [*kube.get(*FLOOR)["data"], "allow_1_prod_shop"])
    write_keys(kube, ["release_prod_shop"])


class TestFormat1:
    @pytest.fixture
    def shop(self, request, new_agent, agents, helm, kube, belay):
        """A release under the guard as an agent of format 1 left it, or as another field manager restored that."""
        new_agent()
        agents.clear()
        shop = Release(helm, kube, "format-1-guard", "shop")
        if not kube.get("Namespace", None, shop.ns):
            kube.create("Namespace", None, shop.ns)
        shop.install(pvc=True, hooks={"pre-delete": "Job"})
        manager = getattr(request, "param", "belay")
        stored = ROOT / "tests/e2e/stored/format-1/guard.yaml"
        run(["kubectl", "apply", "--server-side", "--field-manager", manager, "-f", stored], belay.env)
        eventually(lambda: kube.refusal(*PROBE, dryRun="All"))
        yield shop
        agents.clear()
        remove_guard(kube)
        shop.uninstall("--no-hooks", "--ignore-not-found", "--wait")

    @pytest.mark.parametrize(("shop", "forged_keys"), [("belay", 0), ("velero", 0), ("belay", 8500)], indirect=["shop"])
    def test_an_upgrade_leaves_no_moment_unguarded(self, shop, agents, kube, forged_keys):
        """The forged keys bring the parameter close to etcd's limit."""
        keys = [f"data_PersistentVolumeClaim_tenant_{name}_tenant_forged" for name in NAMES[:forged_keys]]
        write_keys(kube, [*kube.get(*FLOOR)["data"], *keys])
        answers, done = [], threading.Event()

        def delete_throughout():
            """Only the parameter guards the record, and the webhook lets its deletion pass."""
            while not done.is_set():
                answers.append(kube.refusal(*shop.secret(1), dryRun="All"))
                answers.append(kube.refusal("Namespace", None, shop.ns, dryRun="All"))

        thread = threading.Thread(target=delete_throughout)
        thread.start()
        try:
            eventually(lambda: answers)
            agents.make().start()
            eventually(lambda: list(kube.get(*FLOOR)["data"]) == ["format-2"])
            seen = len(answers)
            eventually(lambda: len(answers) > seen + 10)
        finally:
            done.set()
            thread.join()

        assert "" not in answers
        assert_refused(answers[-2], shop)
        assert {"r", "n", "hJob/shop-pre-delete"} <= set(policy_entries(kube, shop))

    def test_the_command_line_permits_before_the_agent_is_upgraded(self, shop, belay, kube):
        assert_refused(kube.refusal(*shop.claim), shop)

        belay.permit(shop)
        shop.uninstall("--no-hooks")

        assert shop.snapshot() == {}
        assert "format-2" not in kube.get(*FLOOR)["data"]


def test_requests_without_a_name_pass(protected, kube):
    """The namespace controller deletes whole collections, and the API server names a generated object late."""
    ns = f"{protected.ns}-other"
    kube.create("Namespace", None, ns)
    for where in (protected.ns, ns):
        kube.create("ConfigMap", where, "plain", {"metadata": {"labels": {"plain": "yes"}}})
        kube.create("Secret", where, "plain")
        hook = {"generateName": "test-", "annotations": {"helm.sh/hook": "test"}}
        pod = {"containers": [{"name": "main", "image": "none"}]}
        eventually(lambda: kube.create("Pod", where, None, {"metadata": hook, "spec": pod}, dryRun="All"))

    assert kube.refusal("ConfigMap", protected.ns, None, labelSelector="plain") == ""
    assert kube.refusal("Namespace", None, ns) == ""

    assert not kube.get("ConfigMap", protected.ns, "plain")
    eventually(lambda: not kube.get("Namespace", None, ns))
