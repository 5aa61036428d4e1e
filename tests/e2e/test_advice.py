"""A refusal lists the ways on from the safest to the most destructive. These tests run what it says."""

import pytest
from harness.ledger import CLAIM, KEEP, advice, await_guarded, claim, follow, kill_when_quiet, live_uids
from harness.ledger_fixtures import *  # noqa: F403
from harness.teardown import thing

SETTINGS = thing("ConfigMap", "settings")


@pytest.fixture
def two_claims(agent, installed):
    """A guarded release, and its claims `files` and `other`."""
    release = installed(claim("files"), claim("other"), SETTINGS)
    agent.await_protected(release)
    return release, *release.await_claims("files", "other")


def ways_on_for_files(text, release):
    """The first and the last command. Neither they nor those between them permit the whole release."""
    commands = advice(text)
    place = f"-n {release.ns}"
    assert commands[0].lower() == f"kubectl annotate {CLAIM.lower()} files {place} helm.sh/resource-policy=keep", text
    assert commands[-1] == f"belay permit {release.name} {place} --for 10m --object {CLAIM}/files", text
    assert all("--object" in each for each in commands if each.startswith("belay permit")), text
    return commands[0], commands[-1]


def test_the_first_advice_for_a_refused_delete_loses_nothing(two_claims, belay, kube):
    release, files, _ = two_claims
    refusal = kube.refusal(*files)

    follow(belay, advice(refusal)[0])

    assert "belay refused to" in kube.refusal(*files)
    assert "\n" not in refusal
    ways_on_for_files(refusal, release)


def test_the_last_advice_for_a_refused_delete_frees_only_that_object(two_claims, belay, kube):
    release, files, other = two_claims

    follow(belay, advice(kube.refusal(*files))[-1])

    assert "belay refused to" in kube.refusal(*other)
    release.uninstall(expect=1)
    assert kube.refusal(*files) == ""


def test_the_first_advice_for_a_refused_upgrade_lets_it_pass_and_loses_nothing(two_claims, belay, kube):
    release, files, other = two_claims
    uids = live_uids(kube, files, other)
    refusal = release.of(claim("other"), SETTINGS).upgrade(expect=1).output

    follow(belay, advice(refusal)[0])

    release.upgrade()
    assert live_uids(kube, files, other) == uids
    ways_on_for_files(refusal, release)


def test_the_last_advice_for_a_refused_upgrade_frees_only_what_it_drops(two_claims, belay, kube):
    release, files, other = two_claims

    follow(belay, advice(release.of(claim("other"), SETTINGS).upgrade(expect=1).output)[-1])

    assert "belay refused to" in kube.refusal(*other)
    release.upgrade()
    assert not kube.is_live(*files)


def test_the_first_advice_for_a_refused_uninstall_removes_the_release_and_no_object(two_claims, belay):
    release, *_ = two_claims
    uids = release.uids()
    commands = advice(release.uninstall(expect=1).output)

    assert commands[0] == f"belay let-go {release.name} -n {release.ns}"
    assert commands[-1] == f"belay permit {release.name} -n {release.ns} --for 10m"
    follow(belay, commands[0])

    assert release.statuses() == {}
    assert release.uids() == uids


@pytest.mark.both_helms
def test_a_permitted_uninstall_leaves_a_claim_that_is_marked_keep_only_in_the_cluster(two_claims, belay, kube):
    """helm/helm#10890: an uninstall looks for that mark in the manifest."""
    release, files, other = two_claims
    uids = live_uids(kube, files)
    kube.patch(*files, {"metadata": {"annotations": KEEP}})
    belay.permit(release)

    release.uninstall()

    assert live_uids(kube, files) == uids
    assert release.statuses() == {}
    assert not kube.is_live(*other)


def test_keep_yields_only_to_a_permit_that_names_the_object(two_claims, belay, kube):
    release, files, _ = two_claims
    kube.patch(*files, {"metadata": {"annotations": KEEP}})

    belay.permit(release)
    assert "belay refused to" in kube.refusal(*files)

    belay.permit(release, "--object", "pvc/files")
    assert kube.refusal(*files) == ""


def test_the_admission_policy_gives_the_same_advice(new_agent, installed, belay, kube):
    agent = new_agent()
    release = installed(claim("files"), claim("other"))
    files, other = release.await_claims("files", "other")
    agent.await_protected(release)
    kill_when_quiet(agent)

    _, permit = ways_on_for_files(await_guarded(kube, files), release)
    follow(belay, permit)

    assert "belay refused to" in kube.refusal(*other)
    assert kube.refusal(*files) == ""
