"""The trash: what it catches, and when it lets go. Each disk is one that the controller manager really erases."""

import json
import re
import shutil
import time
from types import SimpleNamespace

import pytest

from harness.belay import HOLD, remove_binding
from harness.kube import ApiError
from harness.ledger import CLAIM, CLAIM_SPEC, KEEP, await_deletion, claim, new_kind, owned_by, stateful_set, unique
from harness.ledger_fixtures import *
from harness.process import ROOT, eventually, run
from harness.teardown import crd, create, pod_spec, thing
from harness.trash import *
from harness.users import grant, service_account, write_kubeconfig


def follow_manual(belay, words, volume="", expect=0):
    """Runs the block of commands in docs/trash.md that has these words."""
    (block,) = (each for each in re.findall(r"```sh\n(.*?)```", (ROOT / "docs/trash.md").read_text(), re.S) if words in each)
    return run(["bash", "-ec", block.replace("VOLUME", volume)], belay.env, expect).stdout


def test_with_the_trash_off_a_disk_is_erased_with_its_claim(new_agent, with_disk, kube):
    new_agent("--trash", "off")
    _, address, old = with_disk(label=None)
    break_glass(kube, address)
    old.await_erased()
    assert not kube.get(*HOLD)


def test_a_volume_is_kept_and_shown_until_the_trash_is_emptied(agent, with_disk, belay, kube, ns):
    release, address, old = with_disk()
    (row,) = json.loads(belay.run("coverage", "-n", ns, "-o", "json").stdout)["claims"]
    assert (row["trash"], row["keepFor"]) == (True, f"{3 * 24 * 3600}s")
    before = agent.metrics()

    break_glass(kube, address)

    (row,) = await_trash(belay, release, old)
    assert (row["size"], row["deletedBy"], row["permitted"], row["expiry"]) == ("1Gi", "admin", False, "counting")
    old.assert_kept()
    assert old.policy() == "Retain" and old.volume()["status"]["phase"] == "Released"
    assert old.name in belay.run("trash", "-A").stdout
    with pytest.raises(ApiError, match="it is in the trash"):
        kube.patch(*old.address, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    after = agent.metrics()
    for series, more in (('belay_trash_volumes{permitted="false"}', 1), ('belay_trash_bytes{permitted="false"}', 2**30)):
        assert after[series] == before[series] + more
    assert after["belay_trash_hold_in_force"] == 1 and after["belay_trash_held_volumes"] == 0
    assert time.time() - after["belay_trash_last_unpermitted_timestamp_seconds"] < 60
    assert after["belay_trash_next_unpermitted_expiry_timestamp_seconds"] > time.time()

    assert "erased for good" in empty(belay, release, "--dry-run").stdout
    assert old.label() == "trashed"
    empty(belay, release)
    old.await_erased()
    assert trash_of(belay, release) == []


def test_a_release_that_lacks_a_claim_finds_it_in_another_releases_trash(agent, new_release, disk, belay, kube):
    first, second = new_release(), new_release()
    first.install(pvc=True, deployment=False)
    second.install("--take-ownership", pvc=True, deployment=False, claimName=first.claim[2])
    first.upgrade("--take-ownership", pvc=True, deployment=False)
    agent.await_protected(first)
    old = disk(first.claim).await_label("marked")
    eventually(lambda: old.volume()["metadata"]["labels"]["belay.dev/release-name"] == first.name)

    break_glass(kube, first.claim)

    await_trash(belay, first, old)
    status = belay.await_status(second, state="degraded")
    assert f"in the trash of {first.ns}/{first.name}" in status["problem"]
    belay.follow(status["remedy"])
    old.assert_serves(first.claim)


def test_an_operators_delete_is_caught_and_other_volumes_are_not(agent, installed, belay, kube, disk, ns):
    kind = new_kind(kube)
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM_SPEC}}}
    release = installed(thing(kind, "db"), thing("Pod", "worker", spec=pod_spec("true", volumes=[scratch])))
    create(kube, claim("db-1", owned_by(kube.get(kind, ns, "db"))), ns)
    create(kube, claim("nobodys"), ns)
    others = [disk((CLAIM, ns, name)) for name in ("worker-scratch", "nobodys")]
    old = disk((CLAIM, ns, "db-1")).await_label("marked")

    for each in ((CLAIM, ns, "db-1"), (CLAIM, ns, "nobodys"), ("Pod", ns, "worker")):
        kube.delete(*each)

    for each in others:
        each.await_erased()
    await_trash(belay, release, old)
    old.assert_kept()


def test_a_namespace_that_was_permitted_by_name_counts_as_permitted(agent, with_disk, belay, kube, ns):
    release, _, old = with_disk()
    belay.permit(release, "--object", f"Namespace/{ns}")

    kube.delete("Namespace", None, ns)

    (row,) = await_trash(belay, release, old)
    assert row["permitted"]


def test_the_hold_outlasts_the_agent_break_glass_and_the_namespace(new_agent, with_disk, belay, kube, ns):
    agent = new_agent()
    release, _, old = with_disk()
    agent.kill()
    remove_binding(kube)

    kube.delete("Namespace", None, ns)

    await_gone(kube, ("Namespace", None, ns))
    old.assert_kept()
    (row,) = await_trash(belay, release, old)
    assert row["held"] and old.policy() == "Delete"
    agent.start()
    old.await_label("trashed")
    (row,) = await_trash(belay, release, old)
    assert not row["held"] and not row["permitted"] and row["expiry"] == "counting"


def test_a_policy_sets_the_time_or_turns_the_trash_off(agent, with_disk, belay, kube):
    cache, cache_claim, cached = with_disk(name="cache")
    cache.set_policy(trash={"enabled": False})
    brief, brief_claim, old = with_disk(trash={"keepFor": "4s"})
    eventually(lambda: old.volume()["metadata"]["annotations"]["belay.dev/keep-for"] == "4s")
    cached.await_label(None)

    break_glass(kube, cache_claim, brief_claim)

    cached.await_erased()
    await_trash(belay, brief, old)
    old.assert_kept()
    old.await_erased()
    assert [event["why"] for event in belay.events(brief, "trash")] == ["no permit was seen", "its time was up"]


def test_what_a_person_has_taken_in_hand_never_expires(agent, with_disk, belay, kube, ns):
    def lose(name, reclaim="Delete"):
        release, address, old = with_disk(reclaim, name=name, trash={"keepFor": "3s"})
        eventually(lambda: old.volume()["metadata"]["annotations"]["belay.dev/keep-for"] == "3s")
        break_glass(kube, address)
        return release, old.await_label("trashed")

    retained_release, retained = lose("retained", "Retain")
    kept_release, kept = lose("kept")
    kube.patch(*kept.address, {"metadata": {"annotations": KEEP}})
    _, unlabelled = lose("unlabelled")
    kube.patch(*unlabelled.address, {"metadata": {"labels": {LABEL: None}}})
    _, claimed = lose("claimed")
    kube.patch(*claimed.address, {"spec": {"claimRef": {"name": "rescue", "uid": None, "resourceVersion": None}}})
    kube.create(CLAIM, ns, "rescue", {"spec": {**CLAIM_SPEC, "volumeName": claimed.name}})
    lengthened_release, lengthened = lose("lengthened")
    kube.create("ReleasePolicy", None, ns, {"spec": {"selector": {"names": [lengthened_release.name]}, "trash": {"keepFor": "1h"}}})
    eventually(lambda: '"retention":3600' in belay.run("journal", "export").stdout)
    kube.delete("ReleasePolicy", None, ns)
    _, control = lose("control")

    control.await_erased()

    assert [row["expiry"] for each in (retained_release, kept_release) for row in trash_of(belay, each)] == ["retained", "kept"]
    for release in (retained_release, kept_release):
        empty(belay, release)
    claimed.await_label(None)
    kube.delete(CLAIM, ns, "rescue")
    for each in (retained, kept, unlabelled, claimed, lengthened):
        each.assert_kept()
        assert each.policy() == "Retain"


def test_a_lost_journal_erases_nothing_and_an_export_brings_the_secrets_back(new_agent, installed, belay, kube, disk, ns, tmp_path):
    agent = new_agent()
    release = installed(claim("data"), stateful_set("db"), secret("login", "old"))
    release.set_policy(trash={"keepFor": "5s"})
    old, left = (disk((CLAIM, ns, name)).await_label("marked") for name in ("data", "data-db-0"))
    eventually(lambda: old.volume()["metadata"]["annotations"]["belay.dev/keep-for"] == "5s")
    belay.permit(release)
    release.uninstall()
    old.await_label("trashed")
    belay.run("journal", "export", "--output", tmp_path / "export")
    agent.stop()
    shutil.rmtree(agent.state_dir)

    agent.start()
    time.sleep(6)

    (row,) = await_trash(belay, release, old)
    assert row["expiry"] == "inherited" and agent.metrics()["belay_trash_stuck_volumes"] >= 1
    assert left.label() == "marked"
    belay.run("journal", "import", tmp_path / "export", "--yes")
    restore(belay, release)
    old.assert_serves((CLAIM, ns, "data"))
    assert password(kube, ns, "login") == "old"
    belay.run("journal", "verify")


def test_a_delete_says_what_goes_to_the_trash_and_purge_erases_it(agent, with_disk, belay):
    release, _, old = with_disk()
    output = belay.on(release, "delete", "--yes").stdout
    assert f"PersistentVolume {old.name} [data]: it goes to the trash, and is erased after 3d" in output
    assert f"{old.name}: it is in the trash" in output
    (row,) = await_trash(belay, release, old)
    assert row["permitted"]
    old.assert_kept()
    belay.on(release, "delete", "--purge", "--yes")
    old.await_erased()

    release, _, old = with_disk(name="other")
    assert "to the trash" not in belay.on(release, "delete", "--purge", "--yes").stdout
    old.await_erased()
    assert trash_of(belay, release) == []


def test_a_delete_promises_the_trash_to_no_claim_that_is_not_the_releases(agent, installed, belay, kube, disk, ns):
    kind = f"{unique('operator')}.example.com/v1/Database"
    release = installed(crd(kind))
    owner = eventually(lambda: kube.create(kind, ns, "by-hand"))
    create(kube, claim("db-1", owned_by(owner)), ns)
    other = disk((CLAIM, ns, "db-1"))
    agent.await_protected(release)

    plan = belay.on(release, "delete", "--crds", "--dry-run").stdout

    assert f"remove PersistentVolume {other.name} [data]: its claim goes, and its reclaim policy erases it" in plan


def test_a_tenants_delete_says_that_the_volume_is_in_the_trash(agent, with_disk, belay, kube, cluster, ns, tmp_path):
    release, _, old = with_disk()
    user, token = service_account(kube, ns, "owner")
    grant(kube, ns, user, ["*"], groups=["*"])
    owner = "--kubeconfig", write_kubeconfig(cluster, tmp_path / "owner", {"token": token})

    assert f"{old.name}: it is in the trash" in belay.on(release, "delete", "--yes", *owner).stdout


def copy_by_hand(kube, old):
    """A second PersistentVolume for the disk, as people write one to get at their data."""
    spec = {key: old.volume()["spec"][key] for key in ("accessModes", "capacity")}
    spec["hostPath"] = {"path": str(old.folder), "type": "Directory"}
    address = "PersistentVolume", None, unique("by-hand")
    kube.create(*address, {"spec": {**spec, "storageClassName": "by-hand"}})
    return address


def test_a_disk_does_not_expire_while_another_volume_has_it(agent, with_disk, belay, kube):
    release, address, old = with_disk(trash={"keepFor": "2s"})
    eventually(lambda: old.volume()["metadata"]["annotations"]["belay.dev/keep-for"] == "2s")
    second = copy_by_hand(kube, old)
    break_glass(kube, address)
    (row,) = await_trash(belay, release, old)
    time.sleep(3)

    old.assert_kept()
    assert (row["expiry"], row["why"]) == ("shared", f"the volume {second[2]} has the same disk")
    assert f"has the same disk as {second[2]}" in belay.on(release, "restore", "--dry-run").stdout
    kube.delete(*second)
    old.await_erased()


@pytest.mark.parametrize("story", ["alive", "dead", "dead at the loss", "deleted first"])
def test_emptying_the_trash_erases_no_disk_that_another_volume_has(story, new_agent, with_disk, belay, kube):
    agent = new_agent()
    release, address, old = with_disk()
    second = copy_by_hand(kube, old)
    if story == "deleted first":
        belay.permit(release)
        await_deletion(kube, old.address)
    if story == "dead at the loss":
        agent.stop()
    break_glass(kube, address)
    await_trash(belay, release, old)
    if story == "dead":
        agent.stop()

    assert f"only leaves the trash, since the volume {second[2]} has the same disk" in empty(belay, release).stdout

    await_trash(belay, release)
    old.assert_kept()


def test_a_volume_that_was_deleted_first_stays_with_the_hold_until_it_expires(agent, with_disk, belay, kube):
    release, address, old = with_disk(trash={"keepFor": "5s"})
    eventually(lambda: old.volume()["metadata"]["annotations"]["belay.dev/keep-for"] == "5s")
    belay.permit(release)
    await_deletion(kube, old.address, address)

    (row,) = await_trash(belay, release, old)

    assert row["held"] and agent.metrics()["belay_trash_held_volumes"] == 1
    old.assert_kept()
    assert old.policy() == "Delete"
    await_gone(kube, old.address)
    # Before HonorPVReclaimPolicy, Kubernetes never erased the disk of a volume that was being deleted.
    old.await_erased() if int(kube.request("GET", "/version")["minor"]) > 30 else old.assert_kept()


def test_unjudged_volumes_are_held_by_option(new_agent, installed, belay, kube, disk, ns):
    agent = new_agent("--hold-unjudged")
    create(kube, claim("nobodys"), ns)
    judged = disk((CLAIM, ns, "nobodys")).await_label("exempt")
    agent.kill()
    installed(stateful_set("db"))
    unseen = disk((CLAIM, ns, "data-db-0"))

    kube.delete("Namespace", None, ns)

    judged.await_erased()
    await_gone(kube, ("Namespace", None, ns))
    unseen.assert_kept()
    # What the option has kept must outlast its being turned off.
    agent.flags = []
    agent.start()
    unjudged = SimpleNamespace(name="unjudged", ns=ns)
    await_trash(belay, unjudged, unseen)
    restore(belay, unjudged)
    assert kube.get(CLAIM, ns, "data-db-0")["spec"]["volumeName"] == unseen.name
    unseen.assert_kept()


def test_turning_the_trash_off_keeps_what_it_held_and_removes_the_hold(new_agent, with_disk, kube):
    agent = new_agent()
    _, address, held = with_disk()
    _, _, bound = with_disk(name="bound")
    agent.kill()
    break_glass(kube, address)

    agent.flags = ["--trash", "off"]
    agent.start()

    eventually(lambda: not kube.get(*HOLD))
    assert (held.label(), held.policy(), bound.label()) == ("trashed", "Retain", None)
    held.assert_kept()


def test_with_the_pod_dead_kubectl_alone_removes_the_hold_and_gets_the_data(new_agent, with_disk, belay, kube, ns):
    agent = new_agent()
    (_, wanted_claim, wanted), (_, unwanted_claim, unwanted), (_, _, bound) = (with_disk(name=name) for name in "abc")
    _, deleted_claim, deleted = with_disk()
    agent.kill()
    remove_binding(kube)
    await_deletion(kube, deleted.address, deleted_claim, wanted_claim, unwanted_claim)
    await_gone(kube, deleted_claim, wanted_claim, unwanted_claim)

    assert "The hold stays" in follow_manual(belay, "set -e", expect=1)
    deleted.assert_kept()
    for volume in kube.list("PersistentVolume"):
        if "deletionTimestamp" in volume["metadata"]:
            kube.patch("PersistentVolume", None, volume["metadata"]["name"], {"metadata": {"finalizers": None}})
    follow_manual(belay, "set -e")

    assert not kube.get(*HOLD) and (bound.label(), bound.policy()) == (None, "Delete")
    unwanted.assert_kept()
    follow_manual(belay, '"belay.dev/trash": null', unwanted.name)
    unwanted.await_erased()
    assert wanted.name in follow_manual(belay, '"uid": null', wanted.name)
    kube.create(*wanted_claim, {"spec": {**CLAIM_SPEC, "volumeName": wanted.name}})
    eventually(lambda: kube.get(*wanted_claim)["status"]["phase"] == "Bound")
    wanted.assert_kept()


def test_a_policy_guards_belay_system_only_by_its_name(agent, plain, belay, kube):
    assert "protectSelf is off" in belay.run("doctor", "-n", "default").stdout
    release = plain(thing("ConfigMap", "own"), ns="belay-system")
    release.install()
    selector = {"namespaces": ["belay-*"], "names": [release.name]}
    kube.create("ReleasePolicy", None, release.name, {"spec": {"selector": selector, "level": "Protected"}})
    assert belay.status(release)["level"] == "Observed"

    kube.patch("ReleasePolicy", None, release.name, {"spec": {"selector": {"namespaces": ["belay-system"]}}})

    agent.await_protected(release)
    assert "belay refused" in release.uninstall(expect=1).output
    assert "belay refused" in kube.refusal("Namespace", None, "belay-system", dryRun="All")
    belay.on(release, "delete", "--yes")
