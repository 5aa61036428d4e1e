"""A permit's life: its state, its end, its return from a chart or Git, and who may do what."""

import json
import shutil
from datetime import datetime, timedelta, timezone

import pytest
import yaml
from harness.belay import SYSTEM, WEBHOOK, assert_refused, policy_entries
from harness.engines import ensure_namespace
from harness.kube import ApiError
from harness.process import ROOT, eventually, run
from harness.users import RBAC, service_account, write_kubeconfig

FAR = "2099-01-01T00:00:00Z"
BY_REVISION = "209{{ .Release.Revision }}-01-01T00:00:00Z"


def write(release, name="from-git", **spec):
    spec = {"release": release.name, "reason": "from Git", "expiresAt": FAR, **spec}
    return release.kube.create("DeletePermit", release.ns, name, {"spec": spec})


def write_again(release, name="from-git"):
    release.kube.delete("DeletePermit", release.ns, name)
    write(release, name)


def put_in_chart(release, folder, expiry):
    """Gives the release a chart that holds the permit "own"."""
    release.chart = shutil.copytree(release.chart, folder / "chart")
    spec = {"release": release.name, "expiresAt": expiry}
    permit = {"apiVersion": "belay.dev/v1alpha1", "kind": "DeletePermit", "metadata": {"name": "own"}, "spec": spec}
    (release.chart / "templates/permit.yaml").write_text(json.dumps(permit))


def await_state(release, name, state):
    def reached():
        status = release.kube.get("DeletePermit", release.ns, name).get("status", {})
        assert status.get("state") == state, status
        return status

    return eventually(reached)


def listed(belay, *flags):
    return {each["name"]: each for each in json.loads(belay.run("permits", "-o", "json", *flags).stdout)["permits"]}


def revoke(belay, release, name, *flags, **options):
    return belay.run("permits", "revoke", name, "-n", release.ns, "--yes", *flags, **options)


def story(belay, release):
    return [(each["who"], each["what"], each["why"]) for each in belay.events(release, "permit") for _ in range(each["count"])]


def findings(belay, check, *flags):
    report = json.loads(belay.run("doctor", "-o", "json", *flags, expect=None).stdout)
    return [each["message"] for each in report["findings"] if each["check"] == check]


def assert_stays(release):
    before = release.snapshot()
    assert_refused(release.uninstall(expect=1).output, release)
    assert release.snapshot() == before


def install_again(agent, release):
    eventually(lambda: release.kube.get(*release.claim) is None)
    release.install(pvc=True)
    agent.await_protected(release)


def own_name(kube):
    return kube.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"spec": {}})["status"]["userInfo"]["username"]


def test_a_revoked_permit_stays_revoked_when_git_puts_it_back(agent, protected, belay, kube):
    write(protected)
    await_state(protected, "from-git", "Active")
    row = belay.run("permits", "-A").stdout
    assert [protected.ns, "from-git", protected.name, "Active", "release", FAR] in [each.split()[:6] for each in row.splitlines()]
    (finding,) = findings(belay, "permit", "-n", protected.ns)
    assert FAR in finding

    assert "mark the DeletePermit as revoked" in revoke(belay, protected, "from-git", "--dry-run").stdout
    belay.run("permits", "revoke", "from-git", "-n", protected.ns, stdin="n\n", expect=3)
    assert listed(belay, "-n", protected.ns)["from-git"]["state"] == "Active"
    assert "no permit absent" in revoke(belay, protected, "absent", expect=1).stderr

    belay.follow(finding.split("run: ")[1] + " --reason 'not \"yet\"'")

    assert "r" in policy_entries(kube, protected)
    assert_stays(protected)
    assert "nothing to do" in revoke(belay, protected, "from-git").stdout
    assert findings(belay, "permit", "-n", protected.ns) == []
    write_again(protected)
    assert_stays(protected)
    await_state(protected, "from-git", "Revoked")
    me = own_name(kube)
    assert story(belay, protected) == [
        (me, f"permit from-git covers the release until {FAR}", "from Git"),
        (me, "permit from-git was revoked", 'not "yet"'),
        (me, "permit from-git was created again, and allows nothing", "from Git"),
    ]


def test_kubectl_alone_ends_a_permit_and_is_journaled(agent, protected, belay, kube):
    for name in ("annotated", "deleted"):
        write(protected, name)
        await_state(protected, name, "Active")

    kube.patch("DeletePermit", protected.ns, "annotated", {"metadata": {"annotations": {"belay.dev/revoked": "a slip"}}})
    await_state(protected, "annotated", "Revoked")
    kube.delete("DeletePermit", protected.ns, "deleted")

    assert_stays(protected)
    me = own_name(kube)
    eventually(lambda: [each[:2] for each in story(belay, protected)[2:]] == [(me, "permit annotated was revoked"), (me, "permit deleted was deleted")])
    # As a hook or `kubectl replace --force` does. It is still meant for this install.
    write(protected, "deleted")
    protected.uninstall()
    assert protected.snapshot() == {}


def test_revoking_calls_off_an_uninstall_that_has_not_finished(agent, release, belay, kube):
    release.install(pvc=True, hooks={"pre-delete": "Job"})
    agent.await_protected(release)
    write(release)
    release.start_uninstall().kill()
    await_state(release, "from-git", "Used")

    assert "call off the uninstall" in revoke(belay, release, "from-git").stdout

    assert_refused(kube.refusal(*release.claim), release)
    release.uninstall("--no-hooks", expect=None)
    assert kube.is_live(*release.claim) and release.secrets()


def test_a_permit_that_matches_nothing_or_expires_says_so(agent, protected, new_release, belay, kube):
    absent = new_release()
    write(absent, "typo")
    write(protected, "misplaced", namespace="default")
    write(protected, "past", expiresAt="2020-01-01T00:00:00Z")
    write(protected, "brief", expiresAt=(datetime.now(timezone.utc) + timedelta(seconds=4)).strftime("%FT%TZ"))

    assert "matches no release" in await_state(absent, "typo", "NoRelease")["message"]
    assert "only in belay-system" in await_state(protected, "misplaced", "NoRelease")["message"]
    await_state(protected, "past", "Expired")
    await_state(protected, "brief", "Expired")

    columns = run(["kubectl", "get", "deletepermits", "-n", protected.ns], belay.env).stdout
    states = {"brief": "Expired", "misplaced": "NoRelease", "past": "Expired", "typo": "NoRelease"}
    assert {each.split()[0]: each.split()[2] for each in columns.splitlines()[1:]} == states
    assert {name: each["state"] for name, each in listed(belay, "-n", protected.ns).items()} == states
    assert [each[:2] for each in story(belay, protected) if "brief has" in each[1]] == [("belay", "permit brief has expired")]
    assert absent.name not in belay.run("status", "-n", protected.ns, "--all").stdout
    assert_stays(protected)

    absent.install(pvc=True)
    await_state(absent, "typo", "OtherInstall")
    write_again(absent, "typo")
    assert_stays(absent)


def test_a_policy_caps_the_length_of_permits(agent, protected, belay, kube):
    write(protected)
    await_state(protected, "from-git", "Active")
    spec = {"selector": {"namespaces": [protected.ns]}, "permits": {"maxDuration": "3s"}}
    kube.create("ReleasePolicy", None, protected.name, {"spec": spec})
    with pytest.raises(ApiError, match="maxDuration"):
        kube.patch("ReleasePolicy", None, protected.name, {"spec": {"permits": {"maxDuration": "1 hour"}}})

    assert "limits this release's permits to 3s" in belay.permit(protected).output

    eventually(lambda: {each["state"] for each in listed(belay, "-n", protected.ns).values()} == {"Expired"})
    assert "ReleasePolicy" in await_state(protected, "from-git", "Expired")["message"]
    eventually(lambda: "r" in policy_entries(kube, protected))
    # Neither a new creation time nor the end of the policy brings it back.
    kube.delete("ReleasePolicy", None, protected.name)
    write_again(protected)
    assert_stays(protected)


@pytest.mark.parametrize("expiry", [FAR, "{{ now | dateModify `+1h` | date `2006-01-02T15:04:05Z07:00` }}"], ids=["fixed", "computed"])
def test_a_charts_own_permit_covers_only_its_first_install(agent, release, tmp_path, expiry):
    put_in_chart(release, tmp_path, expiry)
    release.install(pvc=True)
    await_state(release, "own", "Active")
    release.uninstall()

    install_again(agent, release)

    assert_stays(release)
    assert "repeats an earlier permit" in await_state(release, "own", "Used")["message"]


def test_a_charts_permit_stays_revoked_whatever_expiry_it_computes(agent, release, belay, kube, tmp_path):
    put_in_chart(release, tmp_path, BY_REVISION)
    release.install(pvc=True)
    await_state(release, "own", "Active")
    revoke(belay, release, "own")

    kube.delete("DeletePermit", release.ns, "own")
    release.upgrade(pvc=True)

    await_state(release, "own", "Revoked")
    assert_stays(release)


def test_a_charts_permit_stays_used_in_the_install_that_a_restore_brings_back(agent, release, belay, kube, tmp_path):
    put_in_chart(release, tmp_path, BY_REVISION)
    release.install(statefulSet=True)
    await_state(release, "own", "Active")
    release.uninstall()
    belay.await_status(release, state="removed")
    belay.on(release, "restore", "--yes")

    kube.delete("DeletePermit", release.ns, "own")
    release.upgrade(statefulSet=True)

    await_state(release, "own", "Used")
    assert_stays(release)


def test_a_new_reason_does_not_revive_a_revoked_permit(protected, belay, kube):
    write(protected)
    await_state(protected, "from-git", "Active")
    revoke(belay, protected, "from-git")

    kube.delete("DeletePermit", protected.ns, "from-git")
    write(protected, reason="reworded")

    await_state(protected, "from-git", "Revoked")
    assert_stays(protected)


@pytest.mark.parametrize("verb", ["create", "apply", "apply --server-side"])
def test_an_objects_key_with_no_entries_permits_nothing(protected, belay, verb):
    spec = {"release": protected.name, "expiresAt": FAR, "objects": None}
    permit = {"apiVersion": "belay.dev/v1alpha1", "kind": "DeletePermit", "metadata": {"name": "blank"}, "spec": spec}
    run(["kubectl", *verb.split(), "-n", protected.ns, "-f", "-"], belay.env, stdin=json.dumps(permit))
    assert "spec.objects has no entries" in await_state(protected, "blank", "NoRelease")["message"]
    assert "<no entries>" in belay.run("permits", "-n", protected.ns).stdout

    # Each of these would take the key out.
    stored = json.dumps(protected.kube.get("DeletePermit", protected.ns, "blank"))
    for update in (["apply", "-f", "-"], ["patch", "deletepermit", "blank", "--type=merge", "-p", json.dumps(permit)]):
        run(["kubectl", *update, "-n", protected.ns], belay.env, expect=None, stdin=stored)
        assert_stays(protected)


def test_the_charts_roles(agent, protected, belay, kube, helm, cluster, tmp_path):
    rendered = helm.run("template", "belay", ROOT / "deploy/chart", "-n", SYSTEM, "--set=journal.ephemeral=true").stdout
    for each in yaml.safe_load_all(rendered):
        if each and each["metadata"]["name"] in ("belay-view", "belay-permit"):
            kube.create(f"{RBAC}/v1/ClusterRole", None, each["metadata"]["name"], each)
    eventually(lambda: all("deletepermits" in str(kube.get(f"{RBAC}/v1/ClusterRole", None, each)) for each in ("view", "edit", "admin")))
    flags = {}
    for role in ("view", "edit", "admin", "belay-permit"):
        user, token = service_account(kube, protected.ns, role)
        binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}]}
        kube.create(f"{RBAC}/v1/RoleBinding", protected.ns, role, binding)
        flags[role] = ("--kubeconfig", write_kubeconfig(cluster, tmp_path / role, {"token": token}))
    kube.create("DeletePermit", "default", protected.name, {"spec": {"release": "other", "expiresAt": "2020-01-01T00:00:00Z"}})

    assert "may not create deletepermits" in belay.on(protected, "permit", "--yes", *flags["edit"], expect=3).output
    eventually(lambda: belay.on(protected, "permit", "--yes", *flags["admin"], expect=None).returncode == 0)

    (name,) = listed(belay, "-A", *flags["view"])
    assert "may not list deletepermits" in belay.run("permits", "-n", "default", *flags["view"], expect=3).output
    for role in ("view", "edit"):
        assert "may not patch deletepermits" in revoke(belay, protected, name, *flags[role], expect=3).output
    revoke(belay, protected, name, *flags["belay-permit"])
    assert listed(belay, "-n", protected.ns, *flags["edit"])[name]["revokedBy"].endswith(":belay-permit")
    for role in ("belay-view", "belay-permit"):
        kube.delete(f"{RBAC}/v1/ClusterRole", None, role)


def test_beside_an_agent_with_the_charts_rights_that_may_not_act_for_callers(new_agent, release, belay, kube, helm, cluster, tmp_path):
    flags = ("--set=journal.ephemeral=true,features.changes=false", "--show-only=templates/rbac.yaml")
    rbac = helm.run("template", "belay", ROOT / "deploy/chart", "-n", SYSTEM, *flags).stdout
    ensure_namespace(kube, SYSTEM)
    run(["kubectl", "apply", "-f", "-"], belay.env, stdin=rbac)
    token = kube.request("POST", f"/api/v1/namespaces/{SYSTEM}/serviceaccounts/belay/token", {"spec": {}})["status"]["token"]
    try:
        agent = new_agent("--kubeconfig", write_kubeconfig(cluster, tmp_path / "agent", {"token": token}))
        release.install(pvc=True)
        kube.create("ReleasePolicy", None, release.name, {"spec": {"selector": {"names": [release.name]}}})
        eventually(lambda: kube.get("ReleasePolicy", None, release.name).get("status", {}).get("matchedReleases") == 1)
        write(release)
        await_state(release, "from-git", "Active")

        assert "this process makes the change" in revoke(belay, release, "from-git").stderr

        agent.kill()
        assert_refused(kube.refusal(*release.claim), release)
    finally:
        run(["kubectl", "delete", "-f", "-"], belay.env, stdin=rbac)


def test_a_permit_that_comes_back_arms_no_later_install_across_restarts(new_agent, release, belay, kube):
    agent = new_agent()
    release.install(pvc=True)
    for name in ("used", "unused"):
        write(release, name)
        await_state(release, name, "Active")
    release.uninstall()
    eventually(lambda: {each["state"] for each in listed(belay, "-n", release.ns).values()} == {"Used", "NoRelease"})
    write_again(release, "used")
    kube.delete("DeletePermit", release.ns, "unused")
    eventually(lambda: len(story(belay, release)) >= 3)

    agent.restart()
    install_again(agent, release)
    write(release, "unused")
    assert_stays(release)
    write_again(release, "used")
    assert_stays(release)
    assert "Active" not in {each["state"] for each in listed(belay, "-n", release.ns).values()}
    assert len([each for each in story(belay, release) if "covers the release" in each[1]]) == 2

    kube.delete("DeletePermit", release.ns, "used")
    write(release, "used", expiresAt="2098-01-01T00:00:00Z")
    release.uninstall()
    assert release.snapshot() == {}


def test_with_no_agent_permits_are_listed_and_revoked(new_agent, release, belay, kube):
    agent = new_agent()
    release.install(pvc=True, statefulSet=True, hooks={"pre-delete": "Job"})
    agent.await_protected(release)
    guarded = eventually(lambda: len([each for each in policy_entries(kube, release) if each[0] == "d"]) >= 3 and policy_entries(kube, release))
    write(release)
    await_state(release, "from-git", "Active")
    eventually(lambda: "r" not in policy_entries(kube, release))
    agent.kill()
    kube.delete(*WEBHOOK)

    revoke(belay, release, "from-git")
    assert sorted(policy_entries(kube, release)) == sorted(guarded)
    assert_refused(kube.refusal(*release.claim), release)

    belay.permit(release)
    write(release, "unseen", reason="no agent saw it")
    permits = listed(belay, "-n", release.ns)
    (name,) = permits.keys() - {"from-git", "unseen"}
    assert [permits[each]["state"] for each in ("from-git", name, "unseen")] == ["Revoked", "Active", "Pending"]
    revoke(belay, release, name, "--reason", "second thoughts")
    assert_stays(release)

    kube.delete("DeletePermit", release.ns, "unseen")
    write_again(release)
    agent.start()
    assert_stays(release)
    await_state(release, "from-git", "Revoked")
    assert [each[2] for each in story(belay, release) if each[1] == f"permit {name} was revoked"] == ["second thoughts"]
