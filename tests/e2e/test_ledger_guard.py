"""The guard covers the data that no manifest lists, and lets routine work on it pass."""

import time

import pytest
from harness.ledger import (
    CLAIM,
    CLAIM_SPEC,
    await_deletion,
    await_guarded,
    bind,
    claim,
    kill_when_quiet,
    live_uids,
    marks_of,
    new_kind,
    new_namespace,
    owned_by,
    stateful_set,
    unique,
)
from harness.ledger_fixtures import *  # noqa: F403
from harness.process import eventually
from harness.teardown import HELD, address, crd, create, deployment, hook, thing

CEPH_CLUSTER = "ceph.rook.io/v1/CephCluster"
SETTINGS = thing("ConfigMap", "settings")


def scale(kube, ns, replicas):
    kube.patch("StatefulSet", ns, "db", {"spec": {"replicas": replicas}})
    eventually(lambda: len(kube.list("Pod", ns, labelSelector="database=db")) == replicas)


def affinity(key, value):
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}}


@pytest.fixture
def new_node(kube):
    """new_node(key) is the name of a Node that has it as the label `key`, and takes no Pod."""
    made = []

    def new_node(key):
        made.append(name := unique("node"))
        kube.create("Node", None, name, {"metadata": {"labels": {key: name}}, "spec": {"unschedulable": True}})
        return name

    yield new_node
    for name in made:
        if kube.get("Node", None, name):
            kube.patch("Node", None, name, {"metadata": {"finalizers": None}})
            kube.delete("Node", None, name)


@pytest.fixture
def ceph_cluster(kube, ns):
    """Arguments for Kube's methods, for a resource whose CRD is in no release."""
    new_kind(kube, CEPH_CLUSTER)
    yield CEPH_CLUSTER, ns, "storage"
    definition = address(crd(CEPH_CLUSTER))
    for each in ((CEPH_CLUSTER, ns, "storage"), definition):
        if kube.get(*each):
            kube.patch(*each, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
            kube.delete(*each)
    eventually(lambda: not kube.get(*definition))


def test_the_claim_of_a_stateful_set_is_guarded_and_outlasts_it(agent, installed, kube, ns):
    release = installed(stateful_set("deleted"), stateful_set("dropped"))
    claims = release.await_claims("data-deleted-0", "data-dropped-0")
    await_guarded(kube, *claims)

    release.of(stateful_set("deleted")).upgrade()
    assert kube.refusal("StatefulSet", ns, "deleted") == ""
    eventually(lambda: not kube.list("Pod", ns))

    await_guarded(kube, *claims)


def test_the_volume_of_a_guarded_claim_is_guarded_until_it_is_released(agent, installed, kube, belay):
    release = installed(claim("files"), stateful_set("db"))
    files, data = release.await_claims("files", "data-db-0")
    volumes = [bind(kube, files), bind(kube, data)]

    await_guarded(kube, *volumes)

    belay.permit(release, "--object", "pvc/files")
    assert kube.refusal(*files) == ""
    eventually(lambda: kube.get(*volumes[0])["status"]["phase"] == "Released")
    await_deletion(kube, volumes[0])


def test_the_claim_of_a_replica_that_was_scaled_away_can_go_unless_none_is_left(agent, installed, kube, ns):
    claims = installed(stateful_set("db", 3)).await_claims("data-db-0", "data-db-1", "data-db-2")
    await_guarded(kube, claims[2])

    scale(kube, ns, 2)
    await_deletion(kube, claims[2])
    await_guarded(kube, claims[1])

    scale(kube, ns, 0)
    await_guarded(kube, *claims[:2])


def test_scaling_down_deletes_the_claim_where_the_stateful_set_says_so(agent, installed, kube, ns):
    first, second = installed(stateful_set("db", 2, whenScaled="Delete")).await_claims("data-db-0", "data-db-1")
    await_guarded(kube, first, second)

    scale(kube, ns, 1)

    eventually(lambda: not kube.get(*second))
    await_guarded(kube, first)


def test_a_local_claim_can_go_once_its_node_is_gone_or_going(agent, installed, kube, new_node):
    claims = installed(stateful_set("db", 3)).await_claims("data-db-0", "data-db-1", "data-db-2")
    keys = ["kubernetes.io/hostname", "topology.topolvm.io/node", "kubernetes.io/hostname"]
    nodes = [new_node(key) for key in keys]
    kube.patch("Node", None, nodes[2], {"metadata": HELD})
    for each, key, node in zip(claims, keys, nodes):
        bind(kube, each, nodeAffinity=affinity(key, node))

    for each, node in zip(claims, nodes):
        await_guarded(kube, each)
        kube.delete("Node", None, node)
        await_deletion(kube, each)


def test_a_zonal_claim_stays_guarded_when_its_first_node_has_gone(agent, installed, kube, new_node):
    (data,) = installed(stateful_set("db")).await_claims("data-db-0")
    node = new_node("kubernetes.io/hostname")
    volume = bind(kube, data, nodeAffinity=affinity("topology.kubernetes.io/zone", "east"))
    kube.patch(*data, {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": node}}})

    kube.delete("Node", None, node)

    await_guarded(kube, data, volume)


def test_an_ephemeral_claim_can_go_and_protects_nothing(agent, installed, kube, ns, belay):
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}
    release = installed(deployment("web", volumes=[scratch]))
    (made,) = eventually(lambda: kube.list(CLAIM, ns))
    belay.await_status(release, state="healthy", level="Observed")

    assert kube.refusal(CLAIM, ns, made["metadata"]["name"]) == ""
    release.uninstall()


def test_an_operator_replaces_the_claim_that_its_resource_owns(agent, installed, kube, ns):
    database = (new_kind(kube), ns, "db")
    release = installed(thing(database[0], "db"))
    create(kube, claim("db-1", owned_by(kube.get(*database))), ns)
    agent.await_protected(release)

    await_guarded(kube, database)
    assert kube.refusal(CLAIM, ns, "db-1") == ""


def test_a_resource_whose_stateful_set_makes_claims_is_data_and_its_operator_may_replace_them(agent, installed, kube, ns):
    database = (new_kind(kube), ns, "db")
    release = installed(thing(database[0], "db"))
    create(kube, stateful_set("db", metadata=owned_by(kube.get(*database))), ns)
    (data,) = release.await_claims("data-db-0")
    assert "ownerReferences" not in kube.get(*data)["metadata"]

    agent.await_protected(release)

    await_guarded(kube, database)
    assert kube.refusal(*data) == ""
    release.uninstall(expect=1)
    assert kube.is_live(*database)


def test_a_resource_of_the_default_policy_is_data(agent, ceph_cluster, installed, kube):
    release = installed(thing(CEPH_CLUSTER, "storage"))

    agent.await_protected(release)

    await_guarded(kube, ceph_cluster)
    release.uninstall(expect=1)
    assert kube.is_live(*ceph_cluster)


@pytest.mark.parametrize("agent_is", ["up", "dead"])
def test_an_orphaning_delete_frees_a_stateful_set_and_no_operators_resource(new_agent, ceph_cluster, installed, kube, ns, agent_is):
    agent = new_agent()
    release = installed(thing(CEPH_CLUSTER, "storage"), stateful_set("db", whenDeleted="Delete"))
    release.await_claims("data-db-0")
    await_guarded(kube, ceph_cluster, ("StatefulSet", ns, "db"))
    if agent_is == "dead":
        kill_when_quiet(agent)

    assert "belay refused to" in kube.refusal(*ceph_cluster, propagationPolicy="Orphan")
    assert kube.refusal("StatefulSet", ns, "db", propagationPolicy="Orphan") == ""


def test_a_namespace_with_the_releases_marks_and_claims_is_no_copy(agent, installed, kube):
    elsewhere = new_namespace(kube)
    release = installed(claim("files", {"namespace": elsewhere}))
    await_guarded(kube, ("Namespace", None, elsewhere))

    kube.patch("Namespace", None, elsewhere, {"metadata": marks_of(release)})

    await_guarded(kube, ("Namespace", None, elsewhere))


def test_undoing_a_failed_upgrade_does_not_take_older_claims_along(agent, installed, kube):
    release = installed(stateful_set("db"), SETTINGS)
    (data,) = release.await_claims("data-db-0")
    agent.await_protected(release)
    release.of(SETTINGS).upgrade()
    time.sleep(1)  # Timestamps have whole seconds.
    invalid = hook("post-upgrade", thing("ConfigMap", "invalid", {"labels": {"long": "x" * 64}}))
    release.of(stateful_set("db", whenDeleted="Delete"), SETTINGS, invalid).upgrade(expect=1)
    eventually(lambda: kube.get(*data)["metadata"].get("ownerReferences"))

    assert "belay refused to" in release.rollback(2, expect=1).output

    assert kube.is_live(*data) and kube.is_live("StatefulSet", release.ns, "db")


def test_data_that_a_permitted_uninstall_deleted_does_not_protect_the_next_install(agent, installed, belay):
    release = installed(crd(f"{unique('operator')}.example.com/v1/Gadget"))
    agent.await_protected(release)
    belay.permit(release)
    release.uninstall()
    belay.await_status(release, state="removed")

    invalid = thing("ConfigMap", "invalid", {"labels": {"long": "x" * 64}})
    release.of(SETTINGS, invalid).install(expect=1)

    belay.await_status(release, state="failed", level="Observed")


def test_a_resource_is_no_longer_data_at_the_revision_after_its_claims_went(agent, installed, belay, kube, ns):
    database = (new_kind(kube), ns, "db")
    release = installed(thing(database[0], "db"))
    create(kube, claim("db-1", owned_by(kube.get(*database))), ns)
    await_guarded(kube, database)
    kube.delete(CLAIM, ns, "db-1")
    eventually(lambda: not kube.get(CLAIM, ns, "db-1"))
    await_guarded(kube, database)

    release.upgrade()

    belay.await_status(release, level="Observed")


def test_a_policy_named_default_replaces_the_shipped_one(agent, ceph_cluster, installed, kube, belay, request):
    release = installed(thing(CEPH_CLUSTER, "storage"))
    agent.await_protected(release)

    spec = {"selector": {}, "dataKinds": [{"group": "example.com", "kind": "Other"}]}
    kube.create("ReleasePolicy", None, "belay-default", {"spec": spec})
    request.addfinalizer(lambda: kube.delete("ReleasePolicy", None, "belay-default"))

    belay.await_status(release, level="Observed")
    await_deletion(kube, ceph_cluster)


def test_a_stateful_set_that_takes_its_claims_along_is_deleted_only_once_it_retains_them(agent, installed, kube, ns):
    release = installed(stateful_set("db", whenDeleted="Delete"))
    (data,) = release.await_claims("data-db-0")
    uids = live_uids(kube, data)

    await_guarded(kube, ("StatefulSet", ns, "db"))

    release.of(stateful_set("db")).upgrade()
    eventually(lambda: not kube.get(*data)["metadata"].get("ownerReferences"))
    assert kube.refusal("StatefulSet", ns, "db") == ""
    eventually(lambda: not kube.list("Pod", ns))
    assert live_uids(kube, data) == uids


def test_a_stateful_set_that_takes_its_claims_along_is_pruned_only_once_it_retains_them(agent, installed, kube, ns):
    release = installed(stateful_set("db", whenDeleted="Delete"))
    (data,) = release.await_claims("data-db-0")
    agent.await_protected(release)
    uids, audit = live_uids(kube, data), kube.audit()

    assert "belay refused to" in release.of(SETTINGS).upgrade(expect=1).output
    assert audit.writes("Helm") == []

    release.of(stateful_set("db")).upgrade()
    eventually(lambda: not kube.get(*data)["metadata"].get("ownerReferences"))
    release.of(SETTINGS).upgrade()
    eventually(lambda: not kube.list("StatefulSet", ns) and not kube.list("Pod", ns))
    assert live_uids(kube, data) == uids


@pytest.mark.parametrize(("helm", "keep"), [(3, False), (4, True)], indirect=["helm"], ids=["helm3", "helm4 with keep"])
def test_an_upgrade_that_would_recycle_a_hook_claim_is_refused_until_the_chart_is_mended(agent, installed, kube, keep):
    """helm/helm#12799. Helm deletes a hook before making it again, whatever its resource policy."""
    recycled = hook("pre-install,pre-upgrade", claim("files"))
    if keep:
        recycled["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep"
    release = installed(recycled, SETTINGS)
    (files,) = release.await_claims("files")
    agent.await_protected(release)
    uids, audit = live_uids(kube, files), kube.audit()

    refusal = release.upgrade(expect=1).output

    assert "belay refused to" in refusal and "files" in refusal and "pre-install" in refusal, refusal
    assert audit.writes("Helm") == []
    release.of(hook("pre-install", claim("files")), SETTINGS).upgrade()
    assert live_uids(kube, files) == uids


def test_a_rollback_that_would_recycle_a_hook_claim_is_refused(agent, installed, kube):
    release = installed(hook("pre-install,pre-rollback", claim("files")), SETTINGS)
    release.upgrade()
    agent.await_protected(release)
    audit = kube.audit()

    assert "belay refused to" in release.rollback(1, expect=1).output

    assert audit.writes("Helm") == []


@pytest.mark.both_helms
def test_a_scratch_hook_claim_comes_and_goes(agent, installed, kube, ns):
    scratch = hook("pre-install,pre-upgrade", claim("scratch"), policy="before-hook-creation,hook-succeeded")
    release = installed(scratch, claim("files"))
    agent.await_protected(release)

    release.upgrade()

    assert release.statuses() == {1: "superseded", 2: "deployed"}
    assert not kube.is_live(CLAIM, ns, "scratch")


def test_the_claims_of_stateful_sets_are_guarded_with_the_agent_dead(new_agent, installed, kube, ns):
    agent = new_agent()
    release = installed(*map(stateful_set, ("running", "deleted", "dropped")))
    claims = release.await_claims("data-running-0", "data-deleted-0", "data-dropped-0")
    agent.await_protected(release)
    release.of(stateful_set("running"), stateful_set("deleted")).upgrade()
    kube.delete("StatefulSet", ns, "deleted")

    kill_when_quiet(agent)

    await_guarded(kube, *claims)


def test_volumes_and_what_takes_claims_along_are_guarded_with_the_agent_dead(new_agent, installed, kube, ns):
    agent = new_agent()
    release = installed(claim("files"), stateful_set("db", whenDeleted="Delete"))
    volumes = [bind(kube, each) for each in release.await_claims("files", "data-db-0")]
    agent.await_protected(release)

    kill_when_quiet(agent)

    await_guarded(kube, *volumes, ("StatefulSet", ns, "db"))


def test_a_hook_claim_survives_an_upgrade_with_the_agent_dead(new_agent, installed, kube):
    agent = new_agent()
    release = installed(hook("pre-install,pre-upgrade", claim("files")), SETTINGS)
    (files,) = release.await_claims("files")
    agent.await_protected(release)
    uids = live_uids(kube, files)
    kill_when_quiet(agent)

    result = release.upgrade("--timeout=20s", expect=None)

    assert live_uids(kube, files) == uids
    assert "belay refused to" in result.output
