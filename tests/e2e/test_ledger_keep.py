"""A keep mark holds against whatever would take the marked object along."""

import pytest
from harness.ledger import (
    CLAIM,
    KEEP,
    advice,
    await_guarded,
    bind,
    claim,
    follow,
    kill_when_quiet,
    live_uids,
    new_kind,
    new_namespace,
    owned_by,
    stateful_set,
    unique,
)
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import address, crd, create, delete, hook, thing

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


def test_what_a_delete_kept_stays_guarded_through_a_new_install(agent, installed, belay, kube, ns, database):
    definition, kind = database
    serve(kube, definition, kind)
    release = installed(stateful_set("db"), thing(kind, "main"))
    (data,) = release.await_claims("data-db-0")
    await_guarded(kube, data, (kind, ns, "main"))
    keep(kube, (kind, ns, "main"))
    delete(belay, release)

    release.of(SETTINGS).install()

    belay.await_status(release, revision=1, state="healthy", level="Protected")
    await_guarded(kube, data, (kind, ns, "main"), address(definition), ("Namespace", None, ns))
    assert set(delete(belay, release).kept) == {f"{CLAIM}/data-db-0", "Database/main"}


@pytest.mark.parametrize("heir", ["heir", "elsewhere/heir"])
def test_a_stateful_set_that_was_handed_over_does_not_take_a_kept_claim(agent, installed, belay, kube, ns, heir):
    release = installed(stateful_set("db", whenDeleted="Delete"))
    (data,) = release.await_claims("data-db-0")
    target = ("StatefulSet", ns, "db")
    await_guarded(kube, target)
    belay.on(release, "let-go", "--to", heir, "--yes")
    keep(kube, data)
    for name in (release.name, "heir"):
        belay.run("permit", name, "-n", ns, "--for", "10m", "--object", "StatefulSet/db", "--yes", expect=None)

    assert "data-db-0" in await_guarded(kube, target)


def test_a_permit_does_not_reach_a_kept_claim_through_its_owners_crd(agent, installed, belay, kube, ns):
    kind = new_kind(kube)
    release = installed(thing(kind, "main"))
    create(kube, claim("owned", {**owned_by(kube.get(kind, ns, "main")), "annotations": KEEP}), ns)
    await_guarded(kube, (kind, ns, "main"))

    belay.permit(release)

    assert f"{CLAIM} {ns}/owned" in await_guarded(kube, address(crd(kind)))
    delete(belay, release)
    await_guarded(kube, address(crd(kind)))


@pytest.mark.parametrize("remover", ["helm", "belay"])
def test_a_claim_stays_if_its_kept_volume_would_be_erased(agent, installed, belay, kube, remover):
    release = installed(claim("erased"), claim("retained"))
    erased, retained = release.await_claims("erased", "retained")
    volumes = bind(kube, erased, persistentVolumeReclaimPolicy="Delete"), bind(kube, retained)
    for each in volumes:
        keep(kube, each)
    await_guarded(kube, *volumes)

    if remover == "helm":
        belay.permit(release)
        said = release.uninstall().output
    else:
        said = delete(belay, release).kept[f"{CLAIM}/erased"]

    assert (kube.is_live(*erased), kube.is_live(*retained)) == (True, False)
    assert volumes[0][2] in said


def test_delete_keeps_a_users_resource_that_owns_a_kept_claim(agent, installed, belay, kube, ns, database):
    definition, kind = database
    operator = installed(definition)
    eventually(lambda: kube.create(kind, ns, "mine"))
    create(kube, claim("owned", {**owned_by(kube.get(kind, ns, "mine")), "annotations": KEEP}), ns)
    agent.await_protected(operator)

    outcome = delete(belay, operator, "--crds")

    assert f"{CLAIM} {ns}/owned" in outcome.kept["Database/mine"]
    assert kube.is_live(CLAIM, ns, "owned")


def test_delete_removes_a_stateful_set_that_does_not_own_its_kept_claim(agent, installed, belay, kube, ns):
    release = installed(stateful_set("db", 2))
    _, spare = release.await_claims("data-db-0", "data-db-1")
    keep(kube, spare)
    release.of(stateful_set("db", 1)).upgrade()
    eventually(lambda: not kube.get("Pod", ns, "db-1"))
    release.of(stateful_set("db", 1, whenDeleted="Delete")).upgrade()
    await_guarded(kube, ("StatefulSet", ns, "db"))

    assert "StatefulSet/db" in delete(belay, release).gone
    assert kube.is_live(*spare)
