"""An object has one owner, which its live marks and its origin decide, and not a record."""

import base64
import json
import time

import pytest
from harness.helm import encode_record
from harness.ledger import (
    CLAIM,
    advice,
    assert_advises_no_permit,
    await_guarded,
    await_quiet_policy,
    claim,
    follow,
    kill_when_quiet,
    live_uids,
    marks_of,
    new_namespace,
    unique,
)
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import address, crd, create, deployment, hook, thing, webhook, write_chart
from harness.users import grant, service_account, write_kubeconfig

SETTINGS = thing("ConfigMap", "settings")
MOVED = (claim("files"), deployment("web"))


def new_crd(kind="Gadget"):
    return crd(f"{unique('operator')}.example.com/v1/{kind}")


def kind_of(definition):
    return f"{definition['spec']['group']}/v1/{definition['spec']['names']['kind']}"


class Adoption:
    """helm/helm#32218: `new` has taken over the claim and the Deployment of `old`, whose manifest still lists them."""

    def __init__(self, agent, plain, *only_of_old):
        self.old, self.new = plain(*MOVED, *only_of_old), plain(*MOVED)
        self.old.install()
        agent.await_protected(self.old)
        self.new.install("--take-ownership")
        agent.await_protected(self.new)
        self._moved = [address(each, self.new.ns) for each in MOVED]
        self._uids = live_uids(agent.kube, *self._moved)

    def assert_new_is_untouched_by(self, result):
        assert live_uids(self.new.kube, *self._moved) == self._uids, result.output
        assert_advises_no_permit(result.output, self.new)


@pytest.mark.both_helms
def test_an_upgrade_leaves_what_another_release_has_adopted(agent, plain, kube, ns):
    adoption = Adoption(agent, plain, SETTINGS)

    result = adoption.old.of(SETTINGS).upgrade(expect=None)

    adoption.assert_new_is_untouched_by(result)
    assert adoption.old.statuses() == {1: "superseded", 2: "deployed"}
    assert "belay" in result.stderr, "no warning says that the objects stay"
    assert kube.refusal("Deployment", ns, "web") == ""


@pytest.mark.both_helms
def test_a_refused_uninstall_leaves_what_another_release_has_adopted(agent, plain):
    adoption = Adoption(agent, plain, claim("own"))

    adoption.assert_new_is_untouched_by(adoption.old.uninstall(expect=1))

    assert adoption.old.statuses() == {1: "deployed"}


@pytest.mark.both_helms
def test_a_permitted_uninstall_leaves_what_another_release_has_adopted(agent, plain, belay, kube, ns):
    adoption = Adoption(agent, plain, claim("own"))
    belay.permit(adoption.old)

    result = adoption.old.uninstall(expect=None)

    adoption.assert_new_is_untouched_by(result)
    assert result.returncode == 0, result.output
    assert adoption.old.statuses() == {}
    assert not kube.is_live(CLAIM, ns, "own")


def test_the_uninstall_of_a_release_whose_data_was_all_adopted_leaves_it(agent, plain):
    adoption = Adoption(agent, plain, SETTINGS)

    adoption.assert_new_is_untouched_by(adoption.old.uninstall(expect=None))


@pytest.fixture
def drill(agent, installed, kube):
    """velero-io/velero#1592: a release, and the namespace into which a restore has copied it."""
    prod, drill = installed(*MOVED), new_namespace(kube)
    agent.await_protected(prod)
    for kind, ns, name in (*(address(each, prod.ns) for each in MOVED), prod.secret(1)):
        original = kube.get(kind, ns, name)
        metadata = {field: original["metadata"].get(field) for field in ("labels", "annotations")}
        kube.create(kind, drill, name, {**original, "metadata": metadata, "status": None})
    await_quiet_policy(kube)
    return prod, drill


def test_a_claim_that_was_copied_to_another_namespace_can_go(drill, kube):
    prod, copy = drill

    assert kube.refusal(CLAIM, copy, "files") == ""

    await_guarded(kube, (CLAIM, prod.ns, "files"))


def test_a_namespace_that_holds_only_a_copy_can_go(drill, kube, belay):
    prod, copy = drill

    assert kube.refusal("Namespace", None, copy) == ""

    eventually(lambda: not kube.get(CLAIM, copy, "files") and not kube.list("Secret", copy))
    await_guarded(kube, (CLAIM, prod.ns, "files"), ("Namespace", None, prod.ns))
    belay.await_status(prod, level="Protected", state="healthy")


def made_earlier(kube, *objects):
    """Creates the objects, and waits until a timestamp in whole seconds tells what comes next from them."""
    for each in objects:
        create(kube, each)
    time.sleep(1)
    return objects


def foreign_objects(kube):
    """Two CRDs and two webhook configurations that an administrator made."""
    webhooks = [webhook(unique("check"), ("default", "check"), "none.example.com") for _ in range(2)]
    return made_earlier(kube, new_crd(), new_crd(), *webhooks)


def forge(agent, plain, foreign):
    """Writes a record that has a claim of its own, and names `foreign` in its manifest, its crds/ and a hook."""
    listed_crd, crds_file, listed_webhook, hooked_webhook = foreign
    tenant = plain()
    create(agent.kube, claim("forged", marks_of(tenant)), tenant.ns)
    record = {
        "name": tenant.name,
        "namespace": tenant.ns,
        "version": 1,
        "info": {"status": "deployed", "first_deployed": "2025-01-01T00:00:00Z"},
        "chart": {
            "metadata": {"name": "forged", "version": "1.0.0"},
            "files": [{"name": "crds/a.yaml", "data": base64.b64encode(json.dumps(crds_file).encode()).decode()}],
        },
        "manifest": "".join(f"---\n{json.dumps(each)}\n" for each in (claim("forged"), listed_crd, listed_webhook)),
        "hooks": [{"name": "a", "manifest": json.dumps(hook("pre-install", hooked_webhook)), "events": ["pre-install"]}],
    }
    tenant.write_record(1, encode_record(record))
    agent.cli.await_status(tenant, level="Protected")


def install_without_crds(agent, plain, *crds):
    tenant = plain(claim("files"), crds=crds)
    tenant.install("--skip-crds")
    agent.await_protected(tenant)
    return tenant


def refusals(kube, objects):
    """Deletes each object, and returns the refusals."""
    return [refusal for each in objects if (refusal := kube.refusal(*address(each)))]


def test_a_forged_record_pins_no_crd_or_webhook(agent, plain, kube):
    foreign = foreign_objects(kube)

    forge(agent, plain, foreign)

    assert refusals(kube, foreign) == []


def test_a_skipped_crds_folder_pins_no_crd_that_an_administrator_made(agent, plain, kube):
    foreign = made_earlier(kube, new_crd())

    install_without_crds(agent, plain, *foreign)

    assert refusals(kube, foreign) == []


def test_a_crd_stays_with_the_release_whose_crds_folder_made_it(agent, plain, installed, kube, belay):
    definition = new_crd()
    owner = installed(SETTINGS, crds=[definition], ns=new_namespace(kube))
    agent.await_protected(owner)
    made_earlier(kube)

    tenant = install_without_crds(agent, plain, definition)

    assert_advises_no_permit(await_guarded(kube, address(definition)), tenant)
    belay.permit(owner)
    assert refusals(kube, [definition]) == []


def with_subchart(release, *crds):
    """Its chart gets a name of its own: other releases of one chart count as users of its subcharts' CRDs."""
    write_chart(release.chart / "charts/definitions", [], crds)
    chart = json.loads((release.chart / "Chart.yaml").read_text())
    dependencies = [{"name": "definitions", "version": "1.0.0"}]
    (release.chart / "Chart.yaml").write_text(json.dumps({**chart, "name": release.name, "dependencies": dependencies}))
    return release


def test_the_crds_folder_of_a_subchart_is_data(agent, plain, kube):
    """Helm's record leaves subcharts out, and Helm does not mark what it makes from crds/."""
    used, unused = new_crd(), new_crd()
    release = with_subchart(plain(thing(kind_of(used), "main")), used, unused)

    release.install()

    agent.await_protected(release)
    await_guarded(kube, address(used), address(unused))


def install_overtaken(agent, owner, other):
    """Installs `other` after Helm has made the owner's CRDs, and before it writes the owner's record."""
    gate = owner.chart.parent / "gate"
    renderer = owner.chart.parent / "renderer"
    renderer.write_text(f"#!/bin/sh\ntouch {gate}\nwhile [ -e {gate} ]; do sleep 0.05; done\ncat\n")
    renderer.chmod(0o755)
    helm = owner.helm.spawn("install", owner.name, owner.chart, "-n", owner.ns, "--post-renderer", renderer)
    eventually(gate.exists)
    other.install()
    agent.await_protected(other)
    gate.unlink()
    assert helm.wait() == 0


@pytest.mark.parametrize("folder", ["its own", "a subchart's"])
def test_a_crd_does_not_go_to_an_install_that_ran_at_the_same_time(agent, plain, kube, belay, folder):
    definition, other = new_crd(), plain(thing("ConfigMap", "other"))
    owner = plain(SETTINGS, crds=[definition]) if folder == "its own" else with_subchart(plain(SETTINGS), definition)

    install_overtaken(agent, owner, other)

    agent.await_protected(owner)
    belay.await_status(other, level="Observed")
    assert owner.name in await_guarded(kube, address(definition))
    belay.on(other, "delete", "--crds", "--yes")
    assert kube.is_live(*address(definition))
    belay.on(owner, "delete", "--crds", "--yes")
    assert not kube.is_live(*address(definition))


@pytest.mark.parametrize("order", ["at once", "after a failed try"])
def test_delete_keeps_a_crd_that_either_of_two_installs_may_have_brought(agent, plain, kube, belay, ns, order):
    definition = new_crd()
    owner, other = with_subchart(plain(SETTINGS), definition), with_subchart(plain(thing("ConfigMap", "other")))
    if order == "at once":
        install_overtaken(agent, owner, other)
    else:
        owner.install("--post-renderer", "false", expect=1)
        other.install()
        agent.await_protected(other)
        time.sleep(11)  # Past the time within which two installs count as simultaneous.
        owner.install()
    create(kube, thing(kind_of(definition), "by-hand"), ns)
    belay.await_status(owner, state="healthy")

    report = belay.on(other, "delete", "--crds", "--yes").output

    assert kube.is_live(kind_of(definition), ns, "by-hand"), report
    assert f"{owner.name} may have" in report


def assert_kept_for(other, owner, shared, belay, kube):
    """The owner's permit does not reach `shared`, and the advice lets the owner go without it."""
    belay.permit(owner)
    uids = live_uids(kube, shared)

    by_hand = kube.refusal(*shared, dryRun="All")
    result = owner.uninstall(expect=None)

    assert live_uids(kube, shared) == uids
    assert "belay refused to" in by_hand
    assert_advises_no_permit(by_hand + result.output, other)
    first = advice(result.output)[0]
    assert first.startswith("kubectl annotate") and shared[2] in first, result.output
    follow(belay, first)
    owner.uninstall()
    assert owner.statuses() == {}
    assert live_uids(kube, shared) == uids


def test_a_namespace_stays_while_a_protected_release_lives_in_it(agent, installed, belay, kube):
    shared = thing("Namespace", unique("shared"))
    owner = installed(shared)
    other = installed(claim("files"), ns=shared["metadata"]["name"])
    agent.await_protected(owner)
    agent.await_protected(other)

    assert_kept_for(other, owner, address(shared), belay, kube)


def test_a_namespace_stays_while_a_managed_release_has_objects_in_it(agent, installed, belay, kube):
    shared = thing("Namespace", unique("shared"))
    owner = installed(shared)
    other = installed(thing("ConfigMap", "settings", {"namespace": shared["metadata"]["name"]}))
    other.set_policy(level="Managed")
    agent.await_protected(owner)
    belay.await_status(other, level="Managed", state="healthy")

    assert_kept_for(other, owner, address(shared), belay, kube)


def test_a_crd_stays_while_a_guarded_release_has_an_instance(agent, installed, belay, kube):
    shared = new_crd()
    owner = installed(shared)
    agent.await_protected(owner)
    other = installed(thing(kind_of(shared), "main"), claim("files"))
    agent.await_protected(other)

    assert_kept_for(other, owner, address(shared), belay, kube)


def test_the_next_tenant_of_a_namespace_gets_nothing_of_the_former_one(agent, installed, belay, kube, cluster, ns, tmp_path):
    passwords = ["former-first", "former-second"]
    encoded = [base64.b64encode(each.encode()).decode() for each in passwords]
    former = installed(thing("Secret", "former-login", data={"password": encoded[0]}))
    former.of(thing("Secret", "former-login", data={"password": encoded[1]})).upgrade()
    belay.await_status(former, revision=2, state="healthy")
    belay.permit(former)
    kube.delete("Namespace", None, ns)
    eventually(lambda: not kube.get("Namespace", None, ns), timeout=90)
    new_namespace(kube, ns)
    user, token = service_account(kube, ns, "tenant")
    grant(kube, ns, user, ["secrets", "configmaps"])
    as_tenant = ("--kubeconfig", write_kubeconfig(cluster, tmp_path / "tenant.kubeconfig", {"token": token}))
    eventually(lambda: belay.run("status", "-n", ns, *as_tenant))

    def revisions_shown():
        result = belay.on(former, "history", "-o", "json", *as_tenant, expect=None)
        return [each["revision"] for each in json.loads(result.stdout or "{}").get("revisions", [])]

    def assert_nothing_shows_or_returns():
        before = former.secrets()
        for command in (["diff", "1", "2", "--show-secrets"], ["rollback", "2", "--yes"], ["recover", "--yes"]):
            output = belay.on(former, *command, *as_tenant, expect=None).output
            assert [each for each in (*passwords, *encoded, "former-login") if each in output] == [], output
        assert former.secrets() == before
        assert not kube.get("Secret", ns, "former-login")

    assert_nothing_shows_or_returns()
    assert revisions_shown() == []
    assert former.name in belay.run("operations", "-n", ns).stdout
    for command in ("operations", "doctor", "status"):
        assert former.name not in belay.run(command, "-n", ns, *as_tenant, expect=None).output
    for_administrator = belay.on(former, "diff", "1", "2", "--show-secrets").stdout
    assert encoded[1] in for_administrator or passwords[1] in for_administrator

    belay.await_status(installed(SETTINGS, name=former.name), revision=1, state="healthy")
    assert_nothing_shows_or_returns()
    assert revisions_shown() == [1]


def test_a_tenant_pins_no_crd_or_webhook_with_the_agent_dead(new_agent, plain, installed, kube, belay):
    agent = new_agent()
    of_a_release, by_hand = new_crd(), create(kube, new_crd())
    owner = installed(SETTINGS, crds=[of_a_release], ns=new_namespace(kube))
    agent.await_protected(owner)
    foreign = foreign_objects(kube)
    forge(agent, plain, foreign)
    install_without_crds(agent, plain, of_a_release, crd(kind_of(by_hand)))
    belay.permit(owner)

    kill_when_quiet(agent)

    assert refusals(kube, [*foreign, of_a_release, by_hand]) == []


def test_a_resource_that_was_let_go_keeps_its_namespace_and_its_crd(agent, installed, kube, belay):
    definition = create(kube, new_crd())
    ns = new_namespace(kube)
    resource = (kind_of(definition), ns, "main")
    release = installed(thing(kind_of(definition), "main"), ns=ns)
    kind = {"group": definition["spec"]["group"], "kind": definition["spec"]["names"]["kind"]}
    policy = {"selector": {"namespaces": [ns]}, "dataKinds": [kind]}
    kube.create("ReleasePolicy", None, ns, {"spec": policy})
    agent.await_protected(release)
    await_guarded(kube, address(definition))

    belay.on(release, "let-go", "--yes")

    await_guarded(kube, address(definition), ("Namespace", None, ns))
    belay.permit(release, "--object", f"{kind['kind']}/main")
    kube.delete(*resource)
    assert [kube.refusal(*each) for each in (address(definition), ("Namespace", None, ns))] == ["", ""]
    kube.delete("ReleasePolicy", None, ns)
