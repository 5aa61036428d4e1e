"""belay delete accounts for all that a release has, and doctor explains what it leaves stuck."""

import json

import pytest

from harness.ledger import CLAIM, KEEP, await_guarded, bind, claim, live_uids, new_kind, new_namespace, owned_by, stateful_set, unique
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import HELD, RBAC, address, crd, create, delete, deployment, hook, job, thing, write_chart
from harness.users import grant, service_account, write_kubeconfig

STORAGE = "storage.k8s.io/v1"
INVALID = {"labels": {"long": "x" * 64}}


def config(name, metadata=None):
    return thing("ConfigMap", name, metadata)


def new_crd():
    return crd(f"{unique('group')}.example.com/v1/Widget")


def name_of(kind, _ns, name):
    return f"{kind.rpartition('/')[2]}/{name}"


def fail_upgrade(release, *objects):
    """Helm creates Services after ConfigMaps."""
    release.of(*objects, thing("Service", "invalid", INVALID, spec={"ports": [{"port": 80}]})).upgrade(expect=1)


def test_what_failed_and_pruned_revisions_left_goes_or_is_named(agent, installed, belay, kube, ns):
    """helm/helm#11748"""
    old_crd = new_crd()
    release = installed(config("a"), hook("post-install", config("old-hook")), crds=[old_crd])
    fail_upgrade(release, config("b"), config("spared", {"annotations": KEEP}), config("adopted"))
    belay.await_status(release, revision=2)
    kube.patch("ConfigMap", ns, "spared", {"metadata": {"annotations": {"helm.sh/resource-policy": None}}})
    for _ in range(2):
        release.of(config("c")).upgrade("--history-max=2")
    fail_upgrade(release, config("d"))
    kube.patch("ConfigMap", ns, "adopted", {"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}})
    assert 2 not in release.secrets()

    outcome = delete(belay, release, "--crds")

    assert outcome.gone == {name_of(*address(old_crd)), *(f"ConfigMap/{name}" for name in ("b", "c", "d", "old-hook"))}
    assert set(outcome.kept) == set(release.uids()) == {"ConfigMap/spared", "ConfigMap/adopted"}
    assert outcome.kept["ConfigMap/adopted"] == f"it belongs to release {ns}/other"


def test_a_pruned_object_that_a_finalizer_holds_is_in_the_report(agent, installed, belay, kube, ns):
    release = installed(config("a"), config("held", HELD))
    belay.await_status(release, state="healthy")
    release.of(config("a")).upgrade()
    belay.await_status(release, revision=2, state="healthy")

    plan = belay.on(release, "delete", "--dry-run").output

    assert f"ConfigMap {ns}/held" in plan
    kube.patch("ConfigMap", ns, "held", {"metadata": {"finalizers": None}})


def test_what_an_earlier_install_left_is_in_the_report(agent, installed, belay, kube):
    release = installed(config("a"), claim("spared", {"annotations": KEEP}))
    fail_upgrade(release, config("left"), claim("spared", {"annotations": KEEP}))
    release.of(config("a"), claim("spared", {"annotations": KEEP})).upgrade()
    agent.await_protected(release)
    belay.permit(release)
    release.uninstall()
    belay.await_status(release, state="removed")
    release.of(config("b")).install()
    belay.await_status(release, revision=1, state="healthy")

    outcome = delete(belay, release)

    assert outcome.gone == {"ConfigMap/b", "ConfigMap/left"}
    assert set(outcome.kept) == {f"{CLAIM}/spared"}


def test_a_volume_stays_with_a_claim_that_stays(agent, installed, belay, kube, ns):
    name = unique("disk")
    fields = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}}
    volume = thing("PersistentVolume", name, spec={**fields, "claimRef": {"namespace": ns, "name": "data-db-0"}})
    release = installed(volume, stateful_set("db"))
    (data,) = release.await_claims("data-db-0")
    eventually(lambda: kube.get(*data)["status"]["phase"] == "Bound")
    agent.await_protected(release)

    outcome = delete(belay, release, "--timeout", "15s")

    assert "stays, and is bound to it" in outcome.kept[f"PersistentVolume/{name}"]
    assert kube.is_live(*address(volume))
    assert delete(belay, release, "--confirm", name_of(*data)).gone == {name_of(*data), f"PersistentVolume/{name}"}


def test_every_claim_and_volume_is_in_the_report(agent, installed, belay, kube, ns):
    database = thing(new_kind(kube), "main")
    release = installed(stateful_set("old"), database, claim("retained"), claim("erased"))
    owner = owned_by(kube.get(*address(database, ns)))
    create(kube, claim("owned", owner), ns)
    create(kube, stateful_set("operated", metadata=owner), ns)
    renamed, operated, retained, erased = release.await_claims("data-old-0", "data-operated-0", "retained", "erased")
    volumes = [bind(kube, renamed), bind(kube, retained), bind(kube, erased, persistentVolumeReclaimPolicy="Delete")]
    agent.await_protected(release)
    release.of(database, claim("retained"), claim("erased")).upgrade()

    outcome = delete(belay, release)

    assert outcome.gone == {"Database/main", f"{CLAIM}/owned", f"{CLAIM}/retained", f"{CLAIM}/erased"}
    reasons = ["only when confirmed", "only when confirmed", "stays, and is bound", "is Retain", "it is in the trash"]
    expected = dict(zip((name_of(*each) for each in (renamed, operated, *volumes)), reasons))
    assert set(outcome.kept) == set(expected) and all(why in outcome.kept[name] for name, why in expected.items())
    assert None not in live_uids(kube, renamed, operated, *volumes)

    outcome = delete(belay, release, "--confirm", name_of(*renamed), "--confirm", name_of(*operated))

    assert outcome.gone == {name_of(*renamed), name_of(*operated)}
    assert set(outcome.kept) == {name_of(*each) for each in volumes} and None not in live_uids(kube, *volumes)


@pytest.fixture
def stranded(agent, installed, belay, kube, ns):
    """A deleted release, and its CRD. Only the conversion webhook that has gone could serve an instance as v2."""
    definition = new_crd()
    release = installed(thing("Service", "convert", spec={"ports": [{"port": 443}]}), crds=[definition])
    users = new_namespace(kube)
    create(kube, thing(f"{definition['spec']['group']}/v1/Widget", "users"), users)
    (stored,) = definition["spec"]["versions"]
    client = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": ns, "name": "convert"}}}
    spec = {
        "versions": [stored, {**stored, "name": "v2", "storage": False}],
        "conversion": {"strategy": "Webhook", "webhook": client},
    }
    kube.patch(*address(definition), {"spec": spec})
    agent.await_protected(release)
    assert name_of(*address(definition)) in delete(belay, release).kept
    yield release, address(definition), users
    # It would keep other tests' namespaces from going.
    if kube.get(*address(definition)):
        kube.patch(*address(definition), {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


def test_a_second_delete_removes_a_crd_whose_conversion_service_has_gone(stranded, belay, kube):
    """openservicemesh/osm#4466"""
    release, definition, users = stranded
    kube.delete("Namespace", None, users)

    outcome = delete(belay, release, "--crds")

    assert outcome.gone == {name_of(*definition), "Widget/users"} and not kube.get(*definition)


def test_doctor_reads_the_conditions_of_a_stuck_namespace(agent, belay, kube, ns):
    create(kube, config("held", HELD), ns)
    kube.delete("Namespace", None, ns)
    eventually(lambda: kube.get("Namespace", None, ns)["status"].get("conditions"), timeout=60)

    text = belay.run("doctor", "-n", ns, expect=3).stdout

    kube.patch("ConfigMap", ns, "held", {"metadata": {"finalizers": None}})
    assert f"namespace {ns} is Terminating: Some resources are remaining: configmaps" in text
    assert "example.com/cleanup in 1 resource instances. Their controllers must run to clear them" in text


@pytest.mark.parametrize("event", ["pre-delete", "post-delete"])
def test_a_hook_that_the_api_server_rejects_cannot_run(agent, installed, belay, event):
    rejected = job("j" * 64) if event == "pre-delete" else config("rejected", INVALID)
    release = installed(claim("data"), hook("pre-delete", config("first"), -1), hook(event, rejected))
    agent.await_protected(release)
    before = release.snapshot()

    stopped = delete(belay, release, expect=3)

    assert stopped.reason == "REASON_HOOK_UNRUNNABLE" and "no more than 63" in stopped.text
    assert release.snapshot() == before
    delete(belay, release, "--skip-unrunnable-hooks")
    assert release.uids() == release.secrets() == {}


def storage_class(driver):
    return thing(f"{STORAGE}/StorageClass", unique("class"), provisioner=driver)


def role_that_creates(group, resource):
    rules = [{"apiGroups": [group], "resources": [resource], "verbs": ["create"]}]
    return thing(f"{RBAC}/v1/ClusterRole", unique("role"), rules=rules)


def serve(kube, claim_address, driver):
    return bind(kube, claim_address, csi={"driver": driver, "volumeHandle": unique("disk")})


def test_a_storage_provider_stays_while_others_volumes_use_it(agent, installed, belay, kube, cluster, ns, tmp_path):
    driver = f"{unique('driver')}.example.com"
    provider = installed(thing(f"{STORAGE}/CSIDriver", driver, spec={}), claim("own"))
    user = installed(storage_class(driver), deployment("app"), claim("data"), ns=new_namespace(kube))
    serve(kube, (CLAIM, ns, "own"), driver)
    volume = serve(kube, (CLAIM, user.ns, "data"), driver)
    agent.await_protected(user)
    named = f"{CLAIM} {user.ns}/data of release {user.ns}/{user.name}"
    before = provider.snapshot()

    refused = delete(belay, provider, expect=3)

    assert refused.reason == "REASON_DATA_AT_RISK" and named in refused.text and f"{ns}/own" not in refused.text
    assert provider.snapshot() == before
    assert named in belay.on(provider, "status").stdout and named in belay.on(provider, "permit", "--dry-run").stdout
    # A class for someone else's driver makes no provider.
    assert belay.status(user)["dependentVolumes"] == []

    tenant, token = service_account(kube, ns, "tenant")
    grant(kube, ns, tenant, ["secrets"])
    kubeconfig = write_kubeconfig(cluster, tmp_path / "tenant.kubeconfig", {"token": token})
    seen = belay.on(provider, "status", "-o", "json", "--kubeconfig", kubeconfig).stdout
    assert [each["driver"] for each in json.loads(seen)["dependentVolumes"]] == [driver]
    assert not any(name in seen for name in (user.ns, user.name, volume[2]))

    delete(belay, user)
    assert f"the unclaimed PersistentVolume {volume[2]}" in eventually(
        lambda: kube.get(*volume)["status"]["phase"] == "Released" and delete(belay, provider, expect=3).text
    )
    kube.delete(*volume)
    eventually(lambda: not kube.get(*volume))
    assert f"CSIDriver/{driver}" in delete(belay, provider).gone


@pytest.mark.parametrize("style", ["run-time-driver", "provisioner"])
def test_with_no_agent_a_provider_is_known_by_its_workloads(no_agent, installed, belay, kube, ns, style):
    driver = f"{unique('driver')}.example.com"
    if style == "provisioner":
        provider = installed(storage_class(driver), deployment("provisioner", f"serve --name={driver}"))
    else:
        provider = installed(role_that_creates("storage.k8s.io", "csidrivers"), deployment("manager"))
        plugin = deployment("plugin", volumes=[{"name": "socket", "hostPath": {"path": f"/plugins/{driver}/"}}])
        kube.create("apps/v1/DaemonSet", ns, "plugin", {"spec": plugin["spec"]})
        create(kube, thing(f"{STORAGE}/CSIDriver", driver, spec={}))
    user = installed(stateful_set("db"), ns=new_namespace(kube))
    serve(kube, *user.await_claims("data-db-0"), driver)

    assert f"{user.ns}/data-db-0 of release {user.ns}/{user.name}" in delete(belay, provider, expect=3).text


def test_with_no_agent_a_subcharts_crds_and_a_failed_revisions_objects_go(no_agent, plain, belay, kube):
    # The CRDs that other tests have just left would pass for the subchart's too.
    for name in (each["metadata"]["name"] for each in kube.list("CustomResourceDefinition")):
        if name.endswith(".example.com"):
            kube.patch("CustomResourceDefinition", None, name, {"metadata": {"annotations": {"helm.sh/hook": "test"}}})
    definition = new_crd()
    release = plain(config("a"))

    def add_subchart():
        """Under a chart name of its own, since releases of one chart share its CRDs."""
        write_chart(release.chart / "charts/definitions", [], [definition])
        chart = json.loads((release.chart / "Chart.yaml").read_text())
        dependencies = [{"name": "definitions", "version": "1.0.0"}]
        (release.chart / "Chart.yaml").write_text(json.dumps({**chart, "name": release.name, "dependencies": dependencies}))

    add_subchart()
    release.install()
    fail_upgrade(release, config("b"))
    release.of(config("a"))
    add_subchart()
    release.upgrade()
    release.upgrade()

    outcome = delete(belay, release)

    assert outcome.gone == {"ConfigMap/a", "ConfigMap/b"}
    assert outcome.kept == {name_of(*address(definition)): "CRDs go only with --crds"}
    assert delete(belay, release, "--crds").gone == {name_of(*address(definition))}


def test_a_stateful_set_stays_if_it_would_take_a_kept_claim_along(agent, installed, belay, kube, ns):
    release = installed(stateful_set("db", whenDeleted="Delete"), config("a"))
    (data,) = release.await_claims("data-db-0")
    eventually(lambda: kube.get(*data)["metadata"].get("ownerReferences"))
    kube.patch(*data, {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})

    outcome = delete(belay, release)

    assert outcome.gone == {"ConfigMap/a"} and "would take" in outcome.kept["StatefulSet/db"]
    assert kube.is_live(*data) and kube.is_live("StatefulSet", ns, "db")


def test_a_claim_that_a_delete_kept_stays_guarded_until_it_is_confirmed(agent, installed, belay, kube, ns):
    release = installed(stateful_set("db"))
    (data,) = release.await_claims("data-db-0")
    await_guarded(kube, data)

    delete(belay, release)

    await_guarded(kube, data, ("Namespace", None, ns))
    assert delete(belay, release, "--confirm", "pvc/data-db-0").gone == {f"{CLAIM}/data-db-0"}
