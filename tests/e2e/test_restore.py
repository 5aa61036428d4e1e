"""belay restore, on disks that are really erased when they lose their claims."""

import json
import re

import pytest

from harness.helm import Helm
from harness.ledger import CLAIM, KEEP, PlainRelease, await_deletion, claim, new_kind, new_namespace, owned_by, stateful_set, unique
from harness.ledger_fixtures import *
from harness.process import BELAY, Background, eventually, run
from harness.teardown import crd, create, hook, job, thing
from harness.trash import *
from harness.users import grant, service_account, write_kubeconfig


def database(word="old", **retention):
    return [secret("login", word), thing("ConfigMap", "settings", data={"for": word}), stateful_set("db", **retention)]


def replica_claim(release, ordinal=0):
    return CLAIM, release.ns, f"data-db-{ordinal}"


def lose_namespace(belay, kube, release):
    belay.permit(release)
    release.uninstall()
    await_deletion(kube, ("Namespace", None, release.ns))
    await_gone(kube, ("Namespace", None, release.ns))


def await_claim_of(belay, release, name):
    def is_its_own():
        (row,) = json.loads(belay.run("coverage", "-n", release.ns, "-o", "json").stdout)["claims"]
        return row["name"] == name and row.get("release", {}).get("name") == release.name

    eventually(is_its_own)


@pytest.mark.both_helms
def test_a_release_comes_back_with_its_namespace_and_upgrades_in_place(agent, plain, belay, kube, disk, ns):
    kind = f"{unique('shop')}.example.com/v1/Order"
    kube.patch("Namespace", None, ns, {"metadata": {"labels": {"team": "shop"}}})
    made_once = hook("pre-install", secret("made-once", "hooked"))
    objects = [claim("uploads"), made_once, *database()]
    release = plain(*objects, crds=[crd(kind)])
    release.install()
    eventually(lambda: kube.create(kind, ns, "first", {"spec": {"total": 7}}))
    create(kube, secret("by-hand", "typed"), ns)
    kube.patch("Secret", ns, "login", {"data": secret("login", "rotated")["data"]})
    claims = [(CLAIM, ns, "uploads"), replica_claim(release)]
    disks = [disk(each).await_label("marked") for each in claims]

    belay.permit(release)
    await_deletion(kube, ("CustomResourceDefinition", None, crd(kind)["metadata"]["name"]))
    lose_namespace(belay, kube, release)
    assert all(row["permitted"] and row["deletedBy"] == "admin" for row in await_trash(belay, release, *disks))
    assert "takes cluster-wide rights" in restore(belay, release).stdout

    for each, address in zip(disks, claims):
        each.assert_serves(address)
        assert each.policy() == "Delete"
    assert kube.get("Namespace", None, ns)["metadata"]["labels"]["team"] == "shop"
    assert [password(kube, ns, name) for name in ("login", "made-once", "by-hand")] == ["rotated", "hooked", "typed"]
    assert kube.get(kind, ns, "first")["spec"] == {"total": 7}
    assert release.statuses() == {1: "superseded", 2: "deployed"}
    belay.await_status(release, state="healthy", level="Protected")
    assert trash_of(belay, release) == [] and "nothing to do" in restore(belay, release).stdout

    uids = release.uids()
    changed = [claim("uploads", {"labels": {"a": "b"}}), made_once, secret("login", "rotated")]
    release.of(*changed, thing("ConfigMap", "settings", data={"for": "new"}), stateful_set("db", 0)).upgrade()
    assert release.uids() == uids and kube.get("ConfigMap", ns, "settings")["data"] == {"for": "new"}
    assert "belay refused" in kube.refusal(*claims[0])


def test_no_install_hook_runs(agent, plain, belay, kube, disk, ns):
    release = plain(claim("data"), hook("post-install,post-rollback", job("initialise")))
    release.install("--no-hooks")
    old = disk((CLAIM, ns, "data")).await_label("marked")
    belay.permit(release)
    release.uninstall()
    await_trash(belay, release, old)

    restore(belay, release)

    old.assert_serves((CLAIM, ns, "data"))
    assert kube.list("Job", ns) == []


@pytest.mark.both_helms
def test_an_empty_reinstall_goes_to_the_trash_and_can_be_had_back(agent, helm, installed, belay, kube, disk, ns):
    release = installed(*database(whenScaled="Delete"))
    address = replica_claim(release)
    old = disk(address).await_label("marked")
    belay.on(release, "delete", "--yes", "--confirm", "pvc/data-db-0")
    release.of(*database("new", whenScaled="Delete")).install()
    new = disk(address).await_label("marked")

    plan = restore(belay, release).stdout

    assert f"stop StatefulSet {ns}/db" in plan and f"its volume {new.name} goes to the trash" in plan
    old.assert_serves(address)
    assert password(kube, ns, "login") == "old" and kube.get("ConfigMap", ns, "settings")["data"] == {"for": "old"}
    spec = kube.get("StatefulSet", ns, "db")["spec"]
    assert (spec["replicas"], spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"]) == (1, "Delete")
    await_trash(belay, release, new)
    assert "nothing to do" in restore(belay, release).stdout

    restore(belay, release, *(["--undo"] if helm.major == 3 else ["--from", new.name]))

    new.assert_serves(address)
    assert password(kube, ns, "login") == "new"
    await_trash(belay, release, old)
    release.of(secret("login", "new"), stateful_set("db", 2)).upgrade()
    new.assert_serves(address)


def test_an_engine_that_applies_server_side_keeps_its_fields(agent, cluster, belay, kube, disk, ns, tmp_path):
    def apply_as_engine(word):
        settings = kube.get("ConfigMap", ns, "settings")
        marks = {field: settings["metadata"][field] for field in ("labels", "annotations")}
        flags = ["--server-side", "--field-manager=fleetagent", "-n", ns, "-f", "-"]
        run(["kubectl", "apply", *flags], belay.env, stdin=json.dumps(thing("ConfigMap", "settings", marks, data={"for": word})))

    helm4 = Helm(4, cluster, tmp_path / "helm4")
    release = PlainRelease(helm4, kube, ns, unique("app"), tmp_path).of(*database()[1:])
    release.install()
    disk(replica_claim(release)).await_label("marked")
    (entry,) = kube.get("ConfigMap", ns, "settings")["metadata"]["managedFields"]
    kube.patch("ConfigMap", ns, "settings", {"metadata": {"managedFields": [{**entry, "manager": "fleetagent"}]}})
    lose_namespace(belay, kube, release)

    restore(belay, release)

    apply_as_engine("new")
    assert kube.get("ConfigMap", ns, "settings")["data"] == {"for": "new"}


@pytest.mark.parametrize("marked", ["claim", "volume"])
def test_what_is_marked_keep_and_in_the_way_never_expires(marked, agent, with_disk, disk, belay, kube):
    release, address, old = with_disk()
    belay.on(release, "delete", "--yes")
    release.install()
    new = disk(address).await_label("marked")
    kube.patch(*(address if marked == "claim" else new.address), {"metadata": {"annotations": KEEP}})

    assert "stays there, marked helm.sh/resource-policy=keep" in restore(belay, release).stdout

    old.assert_serves(address)
    assert [row["expiry"] for row in await_trash(belay, release, new)] == ["kept"]


@pytest.mark.parametrize("policy", [{"trash": {"enabled": False}}, {"level": "Observed"}], ids=["off", "observed"])
def test_a_restore_can_be_undone_whatever_the_policy(policy, agent, installed, belay, kube, disk, ns):
    release = installed(claim("data"), secret("login", "old"))
    address = (CLAIM, ns, "data")
    old = disk(address).await_label("marked")
    belay.on(release, "delete", "--yes")
    await_trash(belay, release, old)
    release.set_policy(**policy)
    release.of(claim("data"), secret("login", "new")).install()
    new = disk(address)
    kube.patch("Secret", ns, "login", {"data": secret("login", "rotated")["data"]})
    assert "is erased after 3d" in restore(belay, release).stdout
    assert password(kube, ns, "login") == "old" and kube.get(*address)["spec"]["volumeName"] == old.name

    restore(belay, release, "--undo")

    assert password(kube, ns, "login") == "rotated" and kube.get(*address)["spec"]["volumeName"] == new.name
    await_trash(belay, release, old)


def test_a_claim_that_comes_back_alone_is_guarded_and_the_release_can_follow(agent, installed, belay, kube, disk, ns):
    release = installed(claim("data"), secret("login", "old"))
    old = disk((CLAIM, ns, "data")).await_label("marked")
    belay.permit(release)
    release.uninstall()
    await_trash(belay, release, old)

    restore(belay, release, "--object", "pvc/data")

    for each in ((CLAIM, ns, "data"), ("Namespace", None, ns)):
        assert "belay refused" in kube.refusal(*each, dryRun="All")
    belay.run(*belay.status(release)["remedy"].split()[1:], "--yes")
    belay.await_status(release, state="healthy")
    old.assert_serves((CLAIM, ns, "data"))
    assert password(kube, ns, "login") == "old"


def test_a_disk_that_may_have_been_erased_displaces_none_unless_it_is_named(new_agent, with_disk, disk, belay, kube):
    agent = new_agent()
    release, address, old = with_disk()
    belay.on(release, "delete", "--yes")
    await_trash(belay, release, old)
    agent.stop()
    empty(belay, release)
    await_gone(kube, old.address)
    agent.start()
    release.install()
    new = disk(address).await_label("marked")

    assert f"--from {old.name}" in restore(belay, release, expect=3).output

    new.assert_serves(address)
    assert "Changes" in restore(belay, release, "--from", old.name, "--dry-run").stdout
    empty(belay, release)
    assert trash_of(belay, release) == []


def test_one_claim_comes_back_while_the_other_replicas_keep_theirs(agent, installed, belay, kube, disk, ns):
    release = installed(secret("login", "old"), stateful_set("db", 2, whenScaled="Delete"))
    first, second = (disk(replica_claim(release, n)).await_label("marked") for n in (0, 1))
    await_copied(belay, release)
    kube.patch("StatefulSet", ns, "db", {"spec": {"replicas": 1}})
    await_trash(belay, release, second)
    kube.patch("Secret", ns, "login", {"data": secret("login", "rotated")["data"]})
    kube.patch("StatefulSet", ns, "db", {"spec": {"replicas": 2}})
    empty = disk(replica_claim(release, 1))

    assert "login has changed since" in restore(belay, release, "--object", "pvc/data-db-1").stdout

    first.assert_serves(replica_claim(release, 0))
    second.assert_serves(replica_claim(release, 1))
    await_trash(belay, release, empty)
    assert password(kube, ns, "login") == "rotated" and release.statuses() == {1: "deployed"}


def test_a_secret_that_was_left_changed_comes_back_by_the_advised_command(agent, installed, belay, kube, disk, ns):
    release = installed(claim("data"), claim("logs"), secret("login", "old"))
    old, _ = (disk((CLAIM, ns, name)).await_label("marked") for name in ("data", "logs"))
    await_copied(belay, release)
    break_glass(kube, (CLAIM, ns, "data"))
    await_trash(belay, release, old)
    restore(belay, release, "--dry-run")
    kube.patch("Secret", ns, "login", {"data": secret("login", "new")["data"]})

    (advice,) = re.findall(r"run afterwards: belay (.*)", restore(belay, release).stdout)

    assert password(kube, ns, "login") == "new"
    belay.run(*advice.split(), "--yes")
    assert password(kube, ns, "login") == "old"


def test_a_secret_that_was_made_anew_just_before_the_claim_went_is_part_of_the_loss(agent, installed, belay, kube, disk, ns):
    release = installed(claim("data"), secret("login", "old"))
    old = disk((CLAIM, ns, "data")).await_label("marked")
    await_copied(belay, release)
    metadata = {field: kube.get("Secret", ns, "login")["metadata"][field] for field in ("labels", "annotations")}
    kube.delete("Secret", ns, "login")
    create(kube, secret("login", "random", metadata), ns)
    break_glass(kube, (CLAIM, ns, "data"))
    await_trash(belay, release, old)

    restore(belay, release)

    assert password(kube, ns, "login") == "old"


def test_with_the_agent_dead_through_the_loss_and_the_reinstall(new_agent, installed, belay, kube, disk, ns):
    agent = new_agent()
    release = installed(claim("data"), secret("login", "old"))
    old = disk((CLAIM, ns, "data")).await_label("marked")
    belay.permit(release)
    agent.kill()
    release.uninstall()
    await_gone(kube, (CLAIM, ns, "data"))
    release.of(claim("data"), secret("login", "new")).install()
    new = disk((CLAIM, ns, "data"))
    assert "needs a running agent" in restore(belay, release, expect=3).output

    agent.start()
    restore(belay, release)

    old.assert_serves((CLAIM, ns, "data"))
    assert password(kube, ns, "login") == "old"
    await_trash(belay, release, new)


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_local_journal_that_missed_the_uninstall_brings_no_record_back(how, new_agent, installed, belay, kube, disk, ns):
    agent = new_agent()
    objects = claim("data"), claim("logs", {"annotations": KEEP})
    release = installed(*objects, secret("login", "old"))
    old = disk((CLAIM, ns, "data")).await_label("marked")
    getattr(agent, how)()
    belay.on(release, "recover", "--yes")
    agent.start()
    belay.permit(release)
    release.uninstall()
    await_trash(belay, release, old)
    getattr(agent, how)()

    assert "Once the agent is back" in belay.on(release, "recover", "--yes", expect=3).output

    assert release.statuses() == {}
    agent.start()
    assert re.search(f"State: +removed.*{old.name}", belay.on(release, "status").stdout, re.DOTALL)
    release.of(*objects, secret("login", "new")).upgrade("--install")
    disk((CLAIM, ns, "data"))
    restore(belay, release)
    old.assert_serves((CLAIM, ns, "data"))
    assert password(kube, ns, "login") == "old"


def test_an_operators_claim_comes_before_its_resource(agent, installed, belay, kube, disk, ns):
    kind = new_kind(kube)
    release = installed(thing(kind, "db"))

    def operate(word):
        owner = owned_by(kube.get(kind, ns, "db"))
        create(kube, claim("db-1", {**owner, "labels": {"cluster": "db"}}), ns)
        create(kube, secret("db-app", word, owner), ns)
        return disk((CLAIM, ns, "db-1")).await_label("marked")

    old = operate("old")
    belay.permit(release)
    release.uninstall()
    await_trash(belay, release, old)
    await_gone(kube, ("Secret", ns, "db-app"))
    release.install()
    new = operate("new")
    audit = kube.audit()

    restore(belay, release)

    created = [resource for verb, resource, _ in audit.writes("belay") if verb == "create"]
    assert created.index("persistentvolumeclaims") < created.index("databases")
    old.assert_serves((CLAIM, ns, "db-1"))
    metadata = kube.get(CLAIM, ns, "db-1")["metadata"]
    assert metadata["labels"] == {"cluster": "db"} and "ownerReferences" not in metadata
    (owner,) = kube.get("Secret", ns, "db-app")["metadata"]["ownerReferences"]
    assert password(kube, ns, "db-app") == "old" and owner["uid"] == kube.get(kind, ns, "db")["metadata"]["uid"]
    await_trash(belay, release, new)

    # No operator adopts the claim.
    await_claim_of(belay, release, "db-1")
    lose_namespace(belay, kube, release)
    restore(belay, release)
    old.assert_serves((CLAIM, ns, "db-1"))
    assert password(kube, ns, "db-app") == "old"


def test_a_claim_that_the_garbage_collector_has_yet_to_take_is_kept(agent, installed, belay, kube, disk, ns):
    kind = new_kind(kube)
    release = installed(thing(kind, "db"))
    address = (CLAIM, ns, "db-1")
    create(kube, claim("db-1", owned_by(kube.get(kind, ns, "db"))), ns)
    old = disk(address).await_label("marked")
    await_copied(belay, release)
    # The collector waits for ever on an owner whose kind is not served.
    kube.patch(*address, {"metadata": {"ownerReferences": [{"apiVersion": "gone.example.com/v1", "kind": "Database", "name": "db", "uid": "gone"}]}})
    belay.permit(release)
    release.uninstall()

    assert "remove the owner references" in restore(belay, release).stdout

    old.assert_serves(address)
    assert "ownerReferences" not in kube.get(*address)["metadata"]
    await_claim_of(belay, release, "db-1")


def test_an_undo_leaves_no_restored_volume_without_its_password(agent, installed, belay, kube, disk, ns):
    release = installed(claim("data"), secret("login", "old"))
    old = disk((CLAIM, ns, "data")).await_label("marked")
    belay.on(release, "delete", "--yes")
    release.of(claim("data"), secret("login", "new")).install()
    restore(belay, release)

    assert "had no volume before the restore" in restore(belay, release, "--undo", expect=1).output

    old.assert_serves((CLAIM, ns, "data"))
    assert password(kube, ns, "login") == "old"


def test_an_instance_goes_to_a_new_namespace_of_the_name_only_when_it_is_named(agent, installed, belay, kube):
    kind = f"{unique('shop')}.example.com/v1/Order"
    team, listed = new_namespace(kube), unique("listed")
    release = installed(crd(kind), thing("Namespace", listed))
    for place in (team, listed):
        eventually(lambda: kube.create(kind, place, "private"))
    agent.await_protected(release)
    belay.permit(release)
    release.uninstall()
    kube.delete("Namespace", None, team)
    await_gone(kube, ("Namespace", None, team), ("Namespace", None, listed))
    new_namespace(kube, team)

    (advice,) = re.findall(r"run afterwards: belay (.*)", restore(belay, release).stdout)

    assert kube.list(kind, team) == [] and kube.get(kind, listed, "private")
    belay.run(*advice.split(), "--yes")
    assert kube.get(kind, team, "private")


def test_a_crd_comes_back_with_the_instances_that_it_had(agent, installed, belay, kube, ns):
    kind = f"{unique('shop')}.example.com/v1/Order"
    definition = ("CustomResourceDefinition", None, crd(kind)["metadata"]["name"])
    release = installed(crd(kind))
    elsewhere = new_namespace(kube)
    for name in ("cancelled", "kept"):
        eventually(lambda: kube.create(kind, elsewhere, name))
    agent.await_protected(release)
    belay.permit(release, "--object", f"crd/{definition[2]}")
    kube.delete(kind, elsewhere, "cancelled")
    kube.create(kind, elsewhere, "latest")
    await_deletion(kube, definition)
    await_gone(kube, definition)

    restore(belay, release, "--object", f"crd/{definition[2]}")

    assert [each["metadata"]["name"] for each in kube.list(kind, elsewhere)] == ["kept", "latest"]
    assert "belay refused" in kube.refusal(*definition)


@pytest.mark.parametrize("policy, first", [("Delete", True), ("Delete", False), ("Retain", True)])
def test_a_deleted_volume_is_made_again(policy, first, agent, installed, belay, kube, disk, ns):
    release = installed(claim("data"))
    old = disk((CLAIM, ns, "data"), policy).await_label("marked")
    belay.permit(release)
    if first:
        await_deletion(kube, old.address)
    release.uninstall()
    await_gone(kube, (CLAIM, ns, "data"))
    if not first:
        old.await_label("trashed")
        eventually(lambda: old.volume()["status"]["phase"] == "Released")
        kube.delete(*old.address)
    old.assert_kept()

    restore(belay, release)

    old.assert_kept()
    old.assert_serves((CLAIM, ns, "data"))
    volume = kube.get("PersistentVolume", None, kube.get(CLAIM, ns, "data")["spec"]["volumeName"])
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == policy
    assert [row for row in trash_of(belay, release) if row["expiry"] != "deleted"] == []


def test_a_keep_mark_outlasts_a_volume_that_is_deleted_in_the_trash(agent, with_disk, belay, kube):
    release, address, old = with_disk()
    break_glass(kube, address)
    await_trash(belay, release, old)
    kube.patch(*old.address, {"metadata": {"annotations": KEEP}})
    eventually(lambda: re.search(f'"keep":true,"name":"{old.name}"', belay.run("journal", "export").stdout))
    eventually(lambda: old.volume()["status"]["phase"] == "Released")
    kube.delete(*old.address)
    await_gone(kube, old.address)

    restore(belay, release)

    assert KEEP.items() <= old.volume()["metadata"]["annotations"].items()


@pytest.mark.parametrize("command", [("trash", "empty"), ("delete", "--purge")], ids=" ".join)
def test_a_tenant_drops_no_copy_of_its_predecessors(command, agent, installed, belay, kube, ns, cluster, tmp_path):
    kind = new_kind(kube)
    release = installed(thing(kind, "db"), secret("login", "old"))
    release.set_policy(dataKinds=[{"group": kind.split("/")[0], "kind": "Database"}])
    agent.await_protected(release)
    await_copied(belay, release)
    lose_namespace(belay, kube, release)
    new_namespace(kube, ns)
    user, token = service_account(kube, ns, "successor")
    grant(kube, ns, user, ["*"], groups=["*"])
    successor = "--kubeconfig", write_kubeconfig(cluster, tmp_path / "successor", {"token": token})
    release.of(secret("login", "new")).install()
    belay.await_status(release, state="healthy")

    assert "cluster-wide rights" in belay.run(*command, release.name, "-n", ns, "--yes", *successor, expect=None).output

    restore(belay, release, "--object", "Database/db", "--object", "Secret/login")
    assert kube.get(kind, ns, "db") and password(kube, ns, "login") == "old"


def test_a_tenant_restores_its_own_and_not_its_predecessors(agent, installed, belay, kube, disk, ns, cluster, tmp_path):
    def tenant(name):
        user, token = service_account(kube, ns, name)
        grant(kube, ns, user, ["secrets", "persistentvolumeclaims"])
        return "--kubeconfig", write_kubeconfig(cluster, tmp_path / name, {"token": token})

    release = installed(claim("data"))
    old = disk((CLAIM, ns, "data")).await_label("marked")
    owner = tenant("owner")
    break_glass(kube, (CLAIM, ns, "data"))
    await_trash(belay, release, old)
    assert "may not create deletepermits" in belay.run("trash", "empty", release.name, "-n", ns, "-y", *owner, expect=3).output
    restore(belay, release, *owner)
    old.assert_serves((CLAIM, ns, "data"))

    lose_namespace(belay, kube, release)
    new_namespace(kube, ns)
    successor = tenant("successor")
    release.install()
    belay.await_status(release, state="healthy")
    for flags in ([], ["--from", old.name], ["--object", f"pv/{old.name}"]):
        refused = restore(belay, release, *successor, *flags, expect=3).output
        assert "cluster-wide rights" in refused and "Changes" not in refused
    assert json.loads(belay.run("trash", "-n", ns, "-o", "json", *successor).stdout).get("volumes", []) == []
    assert old.label() == "trashed"
    assert "Make sure that it has the same owner" in restore(belay, release).stdout
    old.assert_serves((CLAIM, ns, "data"))


@pytest.mark.parametrize("by", ["restart", "command"])
def test_a_restore_that_was_cut_short_goes_on(by, new_agent, installed, belay, kube, disk, ns):
    agent = new_agent()
    release = installed(*database())
    address = replica_claim(release)
    old = disk(address).await_label("marked")
    belay.on(release, "delete", "--yes", "--confirm", "pvc/data-db-0")
    release.of(*database("new")).install()
    new = disk(address).await_label("marked")
    kube.patch(*address, {"metadata": {"finalizers": ["example.com/slow"]}})

    if by == "command":
        assert "example.com/slow" in belay.on(release, "restore", "--yes", "--timeout=3s", expect=1).output
        assert belay.status(release)["remedy"] == f"belay restore {release.name} -n {ns}"
        release.upgrade(expect=1)
        assert "is still being deleted" in restore(belay, release, "--undo", expect=3).output
    else:
        command = Background([BELAY, "restore", release.name, "-n", ns, "--yes"], belay.env)
        eventually(lambda: not kube.is_live(*address))
        agent.kill()
    kube.patch(*address, {"metadata": {"finalizers": None}})
    if by == "command":
        restore(belay, release)
    else:
        agent.start()
        assert command.finish() == 0, command.output

    old.assert_serves(address)
    assert password(kube, ns, "login") == "old" and kube.get("StatefulSet", ns, "db")["spec"]["replicas"] == 1
    assert release.statuses() == {1: "superseded", 2: "deployed"}
    await_trash(belay, release, new)
    new.assert_kept()


def test_a_restore_that_has_not_finished_can_be_undone(agent, installed, belay, kube, disk, ns):
    release = installed(*database())
    address = replica_claim(release)
    old = disk(address).await_label("marked")
    belay.on(release, "delete", "--yes", "--confirm", "pvc/data-db-0")
    release.of(*database("new"), claim("extra")).install()
    new = disk(address).await_label("marked")
    kube.patch("Pod", ns, "db-0", {"metadata": {"finalizers": ["example.com/slow"]}})
    output = belay.on(release, "restore", "--yes", "--timeout=2s", expect=1).output
    assert f"lacks PersistentVolumeClaim {ns}/extra" in output and "--undo" in output
    belay.recover(release, "--writer-gone")
    assert "--undo" in belay.on(release, "rollback", "--yes", expect=3).output
    kube.patch("Pod", ns, "db-0", {"metadata": {"finalizers": None}})

    restore(belay, release, "--undo")

    new.assert_serves(address)
    assert password(kube, ns, "login") == "new" and kube.get("StatefulSet", ns, "db")["spec"]["replicas"] == 1
    belay.await_status(release, state="healthy")
    restore(belay, release)
    old.assert_serves(address)
    assert password(kube, ns, "login") == "old" and kube.is_live(CLAIM, ns, "extra")


def test_an_install_over_the_old_claim_gets_the_old_password_and_keeps_its_revision(agent, installed, belay, kube, disk, ns):
    release = installed(*database())
    disk(replica_claim(release)).await_label("marked")
    belay.permit(release)
    release.uninstall()
    release.of(*database("new")).install()

    restore(belay, release)

    assert password(kube, ns, "login") == "old" and kube.get("ConfigMap", ns, "settings")["data"] == {"for": "new"}
    assert release.statuses() == {1: "deployed"}
    restore(belay, release, "--undo")
    assert password(kube, ns, "login") == "new"
    empty(belay, release)
    restore(belay, release)
    assert password(kube, ns, "login") == "old"


def test_status_and_rollback_point_to_the_trash(agent, installed, belay, kube, disk, ns):
    release = installed(claim("data"))
    old = disk((CLAIM, ns, "data")).await_label("marked")
    break_glass(kube, (CLAIM, ns, "data"))
    await_trash(belay, release, old)
    command = f"belay restore {release.name} -n {ns}"

    status = belay.await_status(release, state="degraded", remedy=command)
    assert [row["volume"] for row in status["trash"]] == [old.name]
    assert f"while its volume is in the trash. To have its data back, run instead: {command}" in (
        belay.on(release, "rollback", "--dry-run").stdout
    )
    belay.run(*command.split()[1:], "--yes")
    belay.await_status(release, state="healthy")
    assert "belay.dev/allow-delete" not in kube.get(CLAIM, ns, "data")["metadata"]["annotations"]
