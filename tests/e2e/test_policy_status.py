"""What a ReleasePolicy's status, kubectl and doctor say that it matches."""

import json

import pytest
from harness.process import ROOT, eventually, run


@pytest.fixture(autouse=True)
def no_policies(kube):
    yield
    for policy in kube.list("ReleasePolicy"):
        kube.delete("ReleasePolicy", None, policy["metadata"]["name"])


def apply(belay, name, **spec):
    policy = {"apiVersion": "belay.dev/v1alpha1", "kind": "ReleasePolicy", "metadata": {"name": name}, "spec": spec}
    return run(["kubectl", "apply", "-f", "-"], belay.env, stdin=json.dumps(policy))


def await_status(kube, name, **fields):
    def reached():
        policy = kube.get("ReleasePolicy", None, name)
        status = policy.get("status", {})
        assert {"observedGeneration": policy["metadata"]["generation"], **fields}.items() <= status.items(), status
        return status

    return eventually(reached)


def findings(belay, *flags, expect=None):
    report = json.loads(belay.run("doctor", "-o", "json", *flags, expect=expect).stdout)
    return [(each["severity"], each["message"]) for each in report["findings"] if each["check"] == "policy"]


def test_each_slip_is_named_with_its_right_spelling(agent, protected, belay, kube):
    config_map, deployment = '{group: "", kind: "ConfigMap"}', '{group: "apps", kind: "Deployment"}'
    kinds = [
        ("", "configmaps", config_map),
        ("v1", "ConfigMap", config_map),
        ("core", "ConfigMap", config_map),
        ("", "cm", config_map),
        (" ", "ConfigMap ", config_map),
        ("apps/v1", "Deployment", deployment),
        ("", "Deployment", deployment),
    ]
    selector = {"namespaces": [f"{protected.ns},shop"], "names": [f"{protected.name} "], "charts": ["repo/app"]}
    hints = [f'["{protected.ns}", "shop"]', f'"{protected.name}"', '"app"', *(hint for _, _, hint in kinds)]

    applied = apply(belay, "slips", selector=selector, dataKinds=[{"group": group, "kind": kind} for group, kind, _ in kinds])

    problems = [each["message"] for each in await_status(kube, "slips", state="Invalid", matchedReleases=0)["problems"]]
    assert [each.split("Did you mean ")[1] for each in problems] == [hint + "?" for hint in hints]
    assert applied.stderr.splitlines() == [f"Warning: {each}" for each in problems]
    assert findings(belay, "-n", protected.ns, expect=3) == [("SEVERITY_PROBLEM", f"slips: {each}") for each in problems]
    assert "Invalid" in run(["kubectl", "get", "releasepolicies"], belay.env).stdout

    # One that is stored with a slip can still be changed, and then mended.
    kube.patch("ReleasePolicy", None, "slips", {"spec": {"level": "Protected"}})
    assert apply(belay, "slips", selector={"namespaces": [protected.ns]}, dataKinds=[{"kind": "ConfigMap"}]).stderr == ""
    status = await_status(kube, "slips", state="Valid", releases=[f"{protected.ns}/{protected.name}"])
    assert status["dataKinds"] == [{"group": "", "kind": "ConfigMap"}] and not {"problems", "message"} & status.keys()
    assert findings(belay, "-A") == [("SEVERITY_OK", "slips matches 1 release")]


@pytest.mark.parametrize("key", ["namespaces", "names", "charts"])
def test_a_selector_key_with_no_entries_lowers_nothing(protected, belay, kube, key):
    policy = {"apiVersion": "belay.dev/v1alpha1", "kind": "ReleasePolicy", "metadata": {"name": "dev"}}
    policy["spec"] = {"selector": {key: None}, "level": "Observed", "trash": {"enabled": False}}
    created = run(["kubectl", "create", "-f", "-"], belay.env, stdin=json.dumps(policy))
    assert f"spec.selector.{key}[0]" in created.stderr and "<no entries>" in created.stderr
    await_status(kube, "dev", state="Invalid", matchedReleases=0)
    protected.uninstall(expect=1)

    emptied = ["kubectl", "patch", "releasepolicy", "dev", "--type=merge", "--dry-run=server", "-p", json.dumps(policy)]
    assert "lowers the protection of every release" in run(emptied, belay.env).stderr


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_an_update_that_empties_a_selector_key_lowers_nothing(protected, belay, kube, flags):
    def apply_selector(**selector):
        policy = {"apiVersion": "belay.dev/v1alpha1", "kind": "ReleasePolicy", "metadata": {"name": "dev"}}
        policy["spec"] = {"selector": selector, "level": "Observed"}
        return run(["kubectl", "apply", *flags, "-f", "-"], belay.env, stdin=json.dumps(policy))

    apply_selector(namespaces=[protected.ns], names=["scratch"])
    await_status(kube, "dev", state="Unmatched")
    assert "spec.selector.names[0]" in apply_selector(namespaces=[protected.ns], names=None).stderr
    await_status(kube, "dev", state="Invalid", matchedReleases=0)
    protected.uninstall(expect=1)

    apply_selector(namespaces=[protected.ns])
    await_status(kube, "dev", state="Valid", matchedReleases=1)
    protected.uninstall()


@pytest.mark.parametrize("selector", [{}, {"namespaces": ["*"]}, {"namespaces": ["dev", "**"], "charts": ["*"]}], ids=str)
def test_a_policy_that_lowers_every_release_is_warned_of(protected, belay, kube, selector):
    assert "lowers the protection of every release" in apply(belay, "wide", selector=selector, trash={"keepFor": "1h"}).stderr
    assert "wide lowers the protection of every release" in belay.run("doctor", expect=None).stdout


def test_an_update_that_drops_a_selector_key_of_a_lowering_policy_is_warned_of(agent, belay, kube, ns):
    kube.create("ReleasePolicy", None, "dev", {"spec": {"selector": {"namespaces": [ns], "names": ["db"]}, "level": "Observed"}})
    patch = ["kubectl", "patch", "releasepolicy", "dev", "--type=merge", "--dry-run=server", "-p"]

    def warnings(**spec):
        return run([*patch, json.dumps({"spec": spec})], belay.env).stderr

    assert "removes spec.selector.namespaces" in warnings(selector={"namespaces": None})
    assert warnings(selector={"namespaces": None}, level="Protected") == warnings(autoRepair=False) == ""


def test_the_status_follows_releases_and_crds(agent, release, belay, kube):
    widget = {"group": f"{release.name}.example.com", "kind": "Widget"}
    apply(belay, "early", selector={"names": [release.name]}, level="Observed", dataKinds=[widget])

    def assert_unmatched():
        def both():
            return [each["reason"] for each in await_status(kube, "early", state="Unmatched")["problems"]] == ["NoRelease", "UnknownKind"]

        eventually(both)

    assert_unmatched()
    assert [severity for severity, _ in findings(belay, "-A")] == ["SEVERITY_WARNING"] * 2
    release.install(crd=True)
    await_status(kube, "early", state="Valid", matchedReleases=1, dataKinds=[widget])
    release.uninstall()
    assert_unmatched()


def test_the_shipped_policies_have_no_slip(agent, protected, belay, kube):
    assert run(["kubectl", "apply", "-f", ROOT / "deploy/policies"], belay.env).stderr == ""

    await_status(kube, "belay-default", state="Valid")
    for policy in kube.list("ReleasePolicy"):
        assert await_status(kube, policy["metadata"]["name"])["state"] != "Invalid"


def test_doctor_finds_a_slip_with_no_agent(new_agent, belay, ns):
    new_agent().kill()
    apply(belay, "slip", selector={"namespaces": ["elsewhere"]}, dataKinds=[{"kind": "secrets"}])

    ((severity, message),) = findings(belay, "-n", ns)

    assert severity == "SEVERITY_PROBLEM" and 'kind: "Secret"' in message
