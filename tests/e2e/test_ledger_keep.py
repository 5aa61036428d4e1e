"""A keep mark holds against whatever would take the marked object along."""

import pytest
from harness.ledger import (
    CLAIM,
    KEEP,
    advice,
    await_guarded,
    follow,
    kill_when_quiet,
    live_uids,
    new_namespace,
    stateful_set,
    unique,
)
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import address, crd, create, hook, thing

SETTINGS = thing("ConfigMap", "settings")


@pytest.fixture
def database(kube, ns):
    """A CRD that is not installed yet, and its kind, which a policy makes data for the releases of `ns`."""
    group = f"{unique('operator')}.example.com"
    policy = {"selector": {"namespaces": [ns]}, "dataKinds": [{"group": group, "kind": "Database"}]}
    kube.create("ReleasePolicy", None, ns, {"spec": policy})
    yield crd(f"{group}/v1/Database"), f"{group}/v1/Database"
    kube.delete("ReleasePolicy", None, ns)


def serve(kube, definition, kind):
    create(kube, definition)
    eventually(lambda: kube.create(kind, "default", "served", dryRun="All"))


def keep(kube, each):
    kube.patch(*each, {"metadata": {"annotations": KEEP}})


@pytest.mark.parametrize("holder", ["StatefulSet", "Namespace"])
def test_a_permit_for_its_holder_reaches_a_kept_claim_only_by_naming_it(agent, installed, belay, kube, ns, holder):
    release = installed(stateful_set("db", whenDeleted="Delete"))
    (data,) = release.await_claims("data-db-0")
    target = ("StatefulSet", ns, "db") if holder == "StatefulSet" else ("Namespace", None, ns)
    keep(kube, data)
    agent.await_protected(release)
    belay.permit(release, "--object", f"{holder}/{target[2]}")

    refusal = await_guarded(kube, target)

    assert kube.is_live(*data) and f"the kept {CLAIM} {ns}/data-db-0" in refusal
    follow(belay, advice(refusal)[-1])
    assert kube.refusal(*target) == ""
    eventually(lambda: not kube.is_live(*data))


@pytest.mark.parametrize("made_as", ["a dropped object", "a hook"])
def test_a_resource_that_no_manifest_lists_holds_its_crd_and_namespace(agent, installed, kube, database, made_as):
    definition, kind = database
    serve(kube, definition, kind)
    elsewhere = new_namespace(kube)
    resource = thing(kind, "main", {"namespace": elsewhere} if made_as == "a dropped object" else None)
    release = installed(SETTINGS, resource if made_as == "a dropped object" else hook("pre-install", resource))
    agent.await_protected(release)
    if made_as == "a dropped object":
        keep(kube, (kind, elsewhere, "main"))
        release.of(SETTINGS).upgrade()
    agent.cli.await_status(release, state="healthy")

    await_guarded(kube, address(definition), *([("Namespace", None, elsewhere)] if made_as == "a dropped object" else []))


@pytest.mark.parametrize("agent_is", ["up", "dead"])
def test_a_permitted_uninstall_leaves_the_crd_and_namespace_of_a_kept_resource(
    new_agent, installed, belay, kube, database, agent_is
):
    agent = new_agent()
    definition, kind = database
    space = thing("Namespace", unique("data"))
    resource = (kind, space["metadata"]["name"], "main")
    release = installed(definition, space)
    eventually(lambda: kube.create(kind, "default", "served", dryRun="All"))
    release.of(definition, space, thing(kind, "main", {"namespace": resource[1]})).upgrade()
    await_guarded(kube, resource)
    keep(kube, resource)
    uids = live_uids(kube, resource, address(definition), address(space))
    belay.permit(release)
    if agent_is == "dead":
        kill_when_quiet(agent)

    result = release.uninstall(expect=0 if agent_is == "up" else 1)

    assert live_uids(kube, resource, address(definition), address(space)) == uids, result.output
    await_guarded(kube, address(definition), address(space))
