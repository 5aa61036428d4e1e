"""Applications under the guard. The tests write Argo CD's objects; test_real_argocd.py has its programs."""

import json
import re

import pytest
import yaml

from harness.argocd import (
    APPLICATION,
    CASCADE,
    CLAIM,
    HOME,
    HOOK,
    OPTIONS,
    PRE_DELETE,
    TRACKING,
    Application,
    Platform,
    address,
    claim,
    config,
    deployment,
    forget_applications,
    job,
    manifest,
    olm_crds,
)
from harness.belay import assert_refused
from harness.engines import RBAC, Link, account_token, await_listed, ensure_namespace, installed, kubeconfig, loose_crd
from harness.process import BELAY, Background, environment, eventually, run


@pytest.fixture(scope="module", autouse=True)
def argocd(kube):
    ensure_namespace(kube, HOME)
    with installed(kube, [loose_crd(APPLICATION), *olm_crds()]):
        yield
        forget_applications(kube)


@pytest.fixture
def app(kube, ns):
    return Application(kube, ns)


@pytest.fixture
def shop(agent, app, belay, ns):
    """A synced Application that holds a claim."""
    app.create().sync(claim(ns), config(ns), deployment(ns))
    return app.await_guarded(belay, revision=1)


@pytest.fixture
def platform(kube, ns):
    with Platform(kube, ns).kinds() as platform:
        yield platform


def all_live(kube, app):
    return all(kube.is_live(*address(item)) for item in app.objects)


def test_a_revision_is_journaled_once_synced_and_good_once_healthy(agent, app, belay, ns):
    app.create().sync(claim(ns), config(ns, color="red"), phase="Failed")
    app.await_guarded(belay, state="failed", revision=0)

    app.sync(claim(ns), config(ns, color="red"), health="Progressing")
    belay.await_status(app, state="healthy", revision=1, lastGoodRevision=0, chart="shop")
    app.patch(status={"health": {"status": "Healthy"}})
    belay.await_status(app, lastGoodRevision=1)

    secret = manifest("Secret", ns, "key", stringData={"password": "hunter2"})
    app.sync(claim(ns), config(ns, color="blue"), secret, health="Degraded")
    belay.await_status(app, revision=2, lastGoodRevision=1)
    assert [each["good"] for each in belay.history(app)["revisions"]] == [True, False]
    diff = belay.on(app, "diff", "1", "2").stdout
    assert "-  color: red" in diff and "+  color: blue" in diff and "password" in diff and "hunter2" not in diff
    assert await_listed(belay, app, "wanted")["engine"]["name"] == "Argo CD"


def test_let_go_hands_no_applications_objects_to_a_helm_release(shop, belay):
    assert "rewrites only Helm's" in belay.on(shop, "let-go", "--to", "other", "--yes", expect=3).output


def test_listing_anothers_secret_does_not_copy_it(agent, belay, kube, ns):
    app = Application(kube, ns, ns=ns).create()
    app.sync(config(ns))
    app.await_guarded(belay, "Managed", revision=1)
    kube.create("Secret", ns, "not-mine", {"stringData": {"password": "hunter2"}})
    app.apply = lambda item: ""
    app.sync(config(ns), manifest("Secret", ns, "not-mine"))
    belay.await_status(app, revision=2)
    assert "not-mine" not in belay.on(app, "diff", "1", "2", "--show-secrets").stdout


def test_rollback_requests_a_sync_unless_auto_sync_would_undo_it(shop, belay, ns):
    shop.sync(claim(ns), config(ns, color="blue"), deployment(ns))
    belay.await_status(shop, revision=2)
    shop.patch(spec={"syncPolicy": {"automated": {}}})
    assert "syncs by itself" in belay.on(shop, "rollback", "--yes", expect=3).output
    assert "operation" not in shop.get()

    shop.patch(spec={"syncPolicy": {"automated": {"enabled": False}}})
    belay.on(shop, "rollback", "--yes")
    sync = shop.get()["operation"]["sync"]
    assert (sync["revision"], sync["source"]) == (shop.history[0]["revision"], shop.source)
    assert "middle of a sync" in belay.on(shop, "rollback", "--yes", expect=3).output

    shop.patch(operation=None)
    shop.sync(*shop.objects, claim(ns, "more"))
    belay.await_status(shop, revision=3)
    assert f"would delete {CLAIM} {ns}/more" in belay.on(shop, "rollback", "1", "--yes", expect=3).output


def test_a_prune_passes_unless_it_is_of_data(shop, belay, kube, ns):
    assert shop.sync(claim(ns), deployment(ns)) == []
    eventually(lambda: not kube.get("ConfigMap", ns, "settings"))

    (refusal,) = shop.sync(deployment(ns))
    assert_refused(refusal, shop)
    assert_refused(kube.refusal("Namespace", None, ns), shop)
    assert kube.is_live(CLAIM, ns, "data")

    belay.permit(shop, "--object", f"{CLAIM}/data")
    assert shop.sync(deployment(ns)) == []
    eventually(lambda: not kube.get(CLAIM, ns, "data"))


def test_an_operators_claim_with_a_copied_tracking_id_is_its_own(shop, kube, ns):
    copied = kube.get("Deployment", ns, "web")["metadata"]["annotations"][TRACKING]
    kube.create(CLAIM, ns, "scratch", claim(ns, "scratch", {TRACKING: copied}))
    assert kube.refusal(CLAIM, ns, "scratch") == ""


def test_a_deleted_application_is_held_and_goes_by_itself_once_permitted(shop, belay, kube, ns):
    """Case 3: an ApplicationSet deletes its Applications, and no Helm record exists."""
    assert "still wants it" in belay.on(shop, "delete", "--yes", expect=3).output
    audit = kube.audit()
    shop.delete()
    refusals = shop.cascade()
    refusals.append(shop.apply(job(ns, "uninstall", {"helm.sh/hook": "pre-delete"})))
    assert len(refusals) == 4
    for refusal in refusals:
        assert_refused(refusal, shop)
    assert [write for write in audit.writes("e2e") if write[1] != "applications"] == []
    assert "belay holds it" in belay.status(shop)["problem"]

    belay.permit(shop)
    shop.cascade_to_the_end()
    deletes = [resource for verb, resource, _ in audit.writes("belay") if verb == "delete"]
    assert deletes[0] == "deployments" and set(deletes[1:]) == {"configmaps", "persistentvolumeclaims"}
    belay.await_status(shop, state="removed")


def test_without_belay_a_deleted_application_takes_its_claim(no_agent, app, kube, ns):
    app.create().sync(claim(ns), config(ns))
    app.delete()
    app.cascade_to_the_end()
    assert not kube.get(CLAIM, ns, "data")


def test_the_command_line_removes_an_application_with_no_agent(no_agent, app, belay, kube, ns):
    app.create().sync(claim(ns), config(ns))
    assert await_listed(belay, app, "wanted")["level"] == "Protected"
    app.delete()
    belay.on(app, "delete", "--yes")
    assert not any(kube.get(*address(item)) for item in app.objects)


def test_without_belay_an_operators_application_wedges(no_agent, app, platform, kube):
    app.create().sync(*platform.manifests())
    platform.start()
    app.delete()
    assert app.cascade() == []
    eventually(lambda: not kube.get("Namespace", None, platform.ns), timeout=60)
    app.cascade()
    assert app.get() and platform.finalized == []
    assert {"Platform", "Notebook", "ValidatingWebhookConfiguration"} <= platform.remains()


def test_an_operators_application_is_removed_in_order(agent, app, platform, belay, kube):
    app.create().sync(*platform.manifests())
    platform.start()
    app.await_guarded(belay, revision=1)
    platform.policy(app)
    app.delete()
    assert len(app.cascade()) == 4

    belay.permit(app)
    app.cascade_to_the_end()
    assert platform.finalized == ["Notebook", "Platform"]
    assert platform.remains() == set()


def test_a_permit_alone_deletes_no_users_resource(agent, app, platform, belay, kube):
    app.create().sync(*platform.manifests(), manifest("apiextensions.k8s.io/v1/CustomResourceDefinition", None, platform.crds[1]["metadata"]["name"]))
    platform.start()
    app.await_guarded(belay, revision=1)
    belay.permit(app)
    app.delete()
    eventually(lambda: any("Notebook" in event["why"] for event in belay.events(app, "refusal")))
    assert all("in order" in refusal for refusal in app.cascade()) and all_live(kube, app)

    assert "Notebook" in belay.on(app, "delete", "--yes", "--crds").stdout
    app.cascade_to_the_end()
    assert platform.remains() == set()


def test_the_teardown_waits_for_pre_delete_hooks_and_keeps_what_is_marked(agent, app, belay, kube, ns):
    kept = claim(ns, "kept", {OPTIONS: "Delete=false"})
    app.create([CASCADE, PRE_DELETE]).sync(claim(ns), kept, config(ns))
    app.await_guarded(belay, revision=1)
    app.delete()
    belay.permit(app)
    annotations = eventually(lambda: app.get()["metadata"].get("annotations"))
    assert annotations["argocd.argoproj.io/deletion-approved"] >= app.get()["metadata"]["deletionTimestamp"]
    assert app.apply(job(ns, "uninstall", {HOOK: "PreDelete"})) == ""
    assert "PreDelete hooks" in belay.await_status(app, state="removing")["problem"]
    assert all_live(kube, app)

    kube.end_job(ns, "uninstall", succeeded=True)
    app.drop_finalizer(PRE_DELETE)
    app.cascade_to_the_end()
    assert not kube.get(CLAIM, ns, "data") and kube.is_live(*address(kept))


@pytest.mark.parametrize("succeeds", [True, False])
def test_the_teardown_waits_for_a_hook_that_argo_cd_has_lost_sight_of(agent, app, belay, kube, ns, succeeds):
    """Argo CD drops its finalizer when it looks again before its cache has the hook that it has just made."""
    app.create([CASCADE, PRE_DELETE]).sync(claim(ns), config(ns))
    app.await_guarded(belay, revision=1)
    app.delete()
    belay.permit(app)
    assert app.apply(job(ns, "backup", {HOOK: "PreDelete"})) == ""
    if not succeeds:
        kube.end_job(ns, "backup", succeeded=False)
    app.drop_finalizer(PRE_DELETE)

    def progress():
        operations = json.loads(belay.run("operations", "list", app.name, "-n", app.ns, "-o", "json").stdout)["operations"]
        return belay.run("operations", "get", operations[0]["id"]).output

    eventually(lambda: f"Job {ns}/backup has not succeeded" in progress() or not all_live(kube, app))
    assert all_live(kube, app) and app.cascade()
    if succeeds:
        kube.end_job(ns, "backup", succeeded=True)
    else:
        assert "annotate it belay.dev/allow-delete=true" in progress()
        kube.patch("Job", ns, "backup", {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
    app.cascade_to_the_end()
    assert not kube.get(CLAIM, ns, "data")


def test_post_delete_hooks_with_rbac_run_and_go(shop, belay, kube, ns):
    """Case 15: belay waits for none of them, and is in the way of none."""
    finalizer = "post-delete-finalizer.argocd.argoproj.io"
    shop.patch(metadata={"finalizers": [CASCADE, finalizer]})
    hook = {HOOK: "PostDelete"}
    hooks = [manifest("ServiceAccount", ns, "sweep", hook), manifest(f"{RBAC}/Role", ns, "sweep", hook), job(ns, "sweep", hook)]
    shop.delete()
    belay.permit(shop)
    eventually(lambda: shop.cascade() == [] and shop.get()["metadata"]["finalizers"] == [finalizer], timeout=60)
    assert [shop.apply(item) for item in hooks] == ["", "", ""]
    kube.end_job(ns, "sweep", succeeded=True)
    assert [shop.remove(item) for item in reversed(hooks)] == ["", "", ""]
    shop.drop_finalizer(finalizer)
    belay.await_status(shop, state="removed")


def test_an_application_without_data_goes_as_argo_cd_deletes_it(agent, app, belay, kube, ns):
    app.create().sync(config(ns), deployment(ns))
    app.await_guarded(belay, "Managed", revision=1)
    app.delete()
    assert app.apply(job(ns, "uninstall", {HOOK: "PreDelete"})) == ""
    assert app.cascade() == []
    app.cascade_to_the_end()
    belay.await_status(app, state="removed")


def test_data_outlives_an_application_that_is_deleted_without_cascade(shop, belay, kube, ns):
    belay.permit(shop, "--object", "ConfigMap/settings")
    shop.drop_finalizer(CASCADE)
    shop.delete()
    eventually(lambda: "is gone" in belay.status(shop)["problem"])
    assert_refused(kube.refusal(CLAIM, ns, "data"), shop)

    shop.create().sync(*shop.objects)
    shop.await_guarded(belay, revision=2, problem="")
    assert_refused(kube.refusal(CLAIM, ns, "data"), shop)
    shop.drop_finalizer(CASCADE)
    shop.delete()
    belay.on(shop, "delete", "--yes")
    assert not any(kube.get(*address(item)) for item in shop.objects)


def run_hook(app, cluster, kube, tmp_path):
    for item in app.belays_hook():
        app.apply(item)
    return app.run_belays_hook(cluster, tmp_path)


def test_the_hook_is_no_consent(shop, cluster, kube, tmp_path):
    hook = run_hook(shop, cluster, kube, tmp_path)
    assert hook.finish() == 3 and "still wants it" in hook.output
    shop.delete()
    hook = run_hook(shop, cluster, kube, tmp_path)
    assert hook.finish() == 3 and "nobody has permitted" in hook.output
    assert all_live(kube, shop)


def test_the_hook_has_the_agent_tear_down_after_the_other_hooks(agent, app, belay, cluster, kube, ns, tmp_path):
    app.create([CASCADE, PRE_DELETE]).sync(config(ns), deployment(ns))
    app.await_guarded(belay, "Managed", revision=1)
    app.delete()
    (tmp_path / "stranger").write_text(kubeconfig(cluster, account_token(kube, ns, "stranger")))
    stranger = belay.run("argocd", "pre-delete", app.name, "--kubeconfig", tmp_path / "stranger", expect=3)
    assert "no ServiceAccount of" in stranger.output

    app.apply(job(ns, "backup", {HOOK: "PreDelete"}))
    hook = run_hook(app, cluster, kube, tmp_path)
    eventually(lambda: f"Job {ns}/backup has not succeeded" in hook.output)
    assert all_live(kube, app)
    kube.end_job(ns, "backup", succeeded=True)
    assert hook.finish() == 0, hook.output
    assert not any(kube.get(*address(item)) for item in app.objects)


def test_the_plugin_fails_a_render_that_drops_data(agent, shop, belay, cluster, kube, ns, tmp_path):
    rules = [{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["get"]}]
    (tmp_path / "sidecar").write_text(kubeconfig(cluster, account_token(kube, HOME, ns, rules)))
    folder = tmp_path / "source"
    folder.mkdir()

    def generate(*objects, name=shop.name):
        (folder / "all.yaml").write_text(yaml.safe_dump_all(objects))
        env = environment(KUBECONFIG=tmp_path / "sidecar", ARGOCD_APP_NAME=name, ARGOCD_APP_NAMESPACE=ns)
        plugin = Background([BELAY, "argocd", "generate", f"--agent=127.0.0.1:{agent.grpc_port}"], env, cwd=folder)
        return plugin.finish(), plugin.output

    assert generate(claim(None))[0] == 0
    assert generate(config(ns), name="not-synced-yet")[0] == 0
    status, output = generate(config(ns))
    assert status == 3 and f"would delete {CLAIM} {ns}/data" in output and "ConfigMap" not in output
    assert "may not get applications" in generate(config(ns), name=f"{ns}_other")[1]

    keep, permit = re.findall(r"run: (.*?)(?:\. To |$)", output, re.MULTILINE)
    belay.follow(keep)
    assert generate(config(ns))[0] == 0
    run(["kubectl", "annotate", "pvc", "data", "-n", ns, f"{OPTIONS}-"], belay.env)
    assert generate(config(ns))[0] == 3
    assert permit.endswith(f"--object {CLAIM}/{ns}/data")
    belay.follow(permit)
    assert generate(config(ns))[0] == 0
    assert kube.is_live(CLAIM, ns, "data")


def test_label_tracking_and_the_floor(new_agent, belay, kube, ns, request):
    """With the agent dead, data objects stay and no delete hook starts, under either way of tracking."""
    annotated = Application(kube, ns, ns=ns).create()
    annotated.sync(claim(ns, "annotated"))
    agent = new_agent()
    annotated.await_guarded(belay)

    def assert_held(app):
        app.delete()
        assert_refused(app.cascade()[0], app)
        assert_refused(app.apply(job(ns, "uninstall", {HOOK: "PreDelete"})), app)
        assert_refused(app.apply(job(ns, "uninstall", {"helm.sh/hook": "pre-delete, post-delete"})), app)
        assert app.apply(job(ns, f"migrate-{app.name}", {HOOK: "PreSync"})) == ""

    agent.kill()
    assert_held(annotated)

    kube.create("ConfigMap", HOME, "argocd-cm", {"data": {"application.resourceTrackingMethod": "label"}})
    request.addfinalizer(lambda: kube.delete("ConfigMap", HOME, "argocd-cm"))
    labelled = Application(kube, ns, label="app.kubernetes.io/instance").create()
    labelled.sync(claim(ns, "labelled"), config(ns))
    agent.start()
    labelled.await_guarded(belay, revision=1)
    labelled.delete()
    assert len(labelled.cascade()) == 2
    agent.kill()
    assert_held(labelled)


def test_an_agent_that_may_not_delete(new_agent, platform, belay, cluster, kube, ns, tmp_path):
    """It lets Argo CD go ahead only where no order is needed."""
    token = account_token(kube, ns, "agent", [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}])
    verbs = ["get", "list", "watch", "create", "update", "patch", "impersonate"]
    rules = [
        {"apiGroups": ["*"], "resources": ["*"], "verbs": verbs},
        {"apiGroups": ["*"], "resources": ["*"], "resourceNames": ["belay", "belay-probe", "belay-provenance"], "verbs": ["delete"]},
    ]
    kube.create(f"{RBAC}/ClusterRole", None, ns, {"rules": rules})
    binding = {"subjects": [{"kind": "ServiceAccount", "namespace": ns, "name": "agent"}], "roleRef": {"kind": "ClusterRole", "name": ns}}
    kube.create(f"{RBAC}/ClusterRoleBinding", None, ns, binding)
    (tmp_path / "agent").write_text(kubeconfig(cluster, token))
    plain, operated = Application(kube, ns).create(), Application(kube, ns).create()
    plain.sync(claim(ns), deployment(ns))
    operated.sync(*platform.manifests())
    platform.start()
    new_agent("--kubeconfig", tmp_path / "agent")

    for app in (plain, operated):
        app.delete()
        belay.permit(app)
    plain.cascade_to_the_end()
    eventually(lambda: any("may not delete" in event["why"] for event in belay.events(operated, "refusal")))
    assert len(operated.cascade()) == 4
    belay.on(operated, "delete", "--yes")
    operated.cascade_to_the_end()
    assert platform.finalized == ["Platform"]


def test_with_the_hub_unreachable_data_stays(new_agent, belay, cluster, kube, ns, tmp_path, request):
    link = Link(cluster)
    request.addfinalizer(link.close)
    (tmp_path / "hub").write_text(kubeconfig(cluster, account_token(kube, ns, "hub"), server=link.url))
    agent = new_agent("--argocd-kubeconfig", tmp_path / "hub", "--argocd-cluster", "edge")
    elsewhere = Application(kube, ns, cluster="core").create()
    app, held = Application(kube, ns, cluster="edge").create(), Application(kube, ns, cluster="edge").create()
    app.sync(claim(ns), config(ns))
    held.sync(claim(ns, "held"), config(ns, "held"))
    held.await_guarded(belay, revision=1)
    held.delete()
    await_listed(belay, held, "unwanted")
    listed = json.loads(belay.run("status", "-n", HOME, "-o", "json").stdout)["releases"]
    assert {each["name"] for each in listed} == {app.name, held.name} and elsewhere.get()

    link.cut()
    agent.restart()
    await_listed(belay, app, "unknown")
    assert_refused(app.remove(claim(ns)), app)
    assert app.remove(config(ns)) == ""
    assert len(held.cascade()) == 2

    unseen = Application(kube, ns, cluster="edge").create()
    unseen.sync(claim(ns, "unseen"))
    assert_refused(unseen.remove(claim(ns, "unseen")), unseen)
    belay.permit(unseen)
    assert unseen.remove(claim(ns, "unseen")) == ""
