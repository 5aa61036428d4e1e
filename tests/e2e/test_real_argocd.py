"""Argo CD's real programs. docs/real-engines.md names the variables that turn these tests on."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import yaml

from harness.argocd import CLAIM, HOME, HOOK, OPTIONS, Platform, address, claim, config, deployment, forget_applications, job, manifest, olm_crds
from harness.argocd_programs import GitApplication, Programs, generate, start_argocd, without_belays
from harness.engines import RBAC, account_token, ensure_namespace, from_environment, installed, kubeconfig, read_crds
from harness.process import environment, eventually, run

AUTO = {"automated": {"prune": True}}
CHARTS = [Path(each) for each in os.environ.get("BELAY_TEST_ARGOCD_CHARTS", "").split(":") if each]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    program = from_environment("BELAY_TEST_ARGOCD")
    # A socket's path has at most 107 bytes.
    with tempfile.TemporaryDirectory() as folder:
        programs = Programs(program, Path(folder))
        programs.plugin = programs.start_plugin()
        yield programs
        programs.stop()
        logs = tmp_path_factory.mktemp("argocd")
        for log in programs.folder.glob("*.log"):
            shutil.copy(log, logs)


@pytest.fixture(scope="module")
def argocd(programs, request):
    redis, source = from_environment("BELAY_TEST_REDIS"), from_environment("BELAY_TEST_ARGOCD_SOURCE")
    crds = source / "manifests/crds"
    # Argo CD's image has this script, and the repo-server runs it for every commit.
    Path(shutil.copy(source / "hack/git-verify-wrapper.sh", programs.folder / "bin")).chmod(0o755)
    cluster, kube = request.getfixturevalue("cluster"), request.getfixturevalue("kube")
    ensure_namespace(kube, HOME)
    with installed(kube, [*read_crds(crds / "application-crd.yaml", crds / "appproject-crd.yaml", crds / "applicationset-crd.yaml"), *olm_crds()]):
        start_argocd(programs, redis, cluster, kube)
        yield programs
        programs.running["application-controller"].kill()
        forget_applications(kube)
        kube.delete("ConfigMap", HOME, "argocd-cm")


@pytest.fixture
def new_app(argocd, kube, ns, tmp_path):
    return lambda plugin=None: GitApplication(kube, ns, tmp_path, plugin)


@pytest.fixture
def platform(argocd, kube, ns):
    with Platform(kube, ns).kinds() as platform:
        yield platform


def start(app, *objects, **policy):
    commit = app.commit(*objects)
    app.create(syncPolicy=policy or AUTO).await_synced(commit)
    return app


@pytest.mark.parametrize("chart", CHARTS or [None], ids=lambda chart: chart and chart.name)
def test_the_cmp_server_gives_what_helm_template_does(programs, chart, tmp_path):
    from_environment("BELAY_TEST_ARGOCD_CHARTS")
    versions = ["policy/v1", "monitoring.coreos.com/v1"]
    variables = {"ARGOCD_APP_NAME": "it", "ARGOCD_APP_NAMESPACE": "there", "KUBE_VERSION": "1.31"}
    rendered = generate(programs.plugin, chart, tmp_path, **variables, KUBE_API_VERSIONS=",".join(versions))
    command = ["helm4", "template", "it", chart, "-n", "there", "--kube-version", "1.31", "--include-crds"]
    text = run([*command, "--api-versions", ",".join(versions)], environment(HOME=tmp_path)).stdout
    # Unlike PyYAML, Kubernetes reads a bare "=" as text.
    yaml.CSafeLoader.add_constructor("tag:yaml.org,2002:value", yaml.CSafeLoader.construct_yaml_str)
    expected = [item for item in yaml.load_all(text, yaml.CSafeLoader) if item]
    assert list(map(without_belays, rendered)) == list(map(without_belays, expected))
    crds = [item for item in rendered if item["kind"] == "CustomResourceDefinition"]
    assert all(crd["metadata"]["annotations"][OPTIONS] == "Prune=confirm,Delete=confirm" for crd in crds)
    print(f"{chart.name}: {len(rendered)} objects, {len(crds)} of them CRDs")


def test_without_belay_a_commit_or_a_deletion_takes_a_claim(new_app, no_agent, kube, ns):
    app = start(new_app(), claim(ns), claim(ns, "other"), config(ns))
    app.await_synced(app.commit(claim(ns, "other"), config(ns)))
    eventually(lambda: not kube.get(CLAIM, ns, "data"))
    app.delete()
    app.await_gone()
    assert not kube.get(CLAIM, ns, "other")


def test_without_belay_an_operators_application_wedges(new_app, no_agent, platform, kube):
    app = start(new_app(), *platform.manifests())
    platform.start()
    app.delete()
    eventually(lambda: not kube.get("Namespace", None, platform.ns), timeout=120)
    assert app.get() and "deletionTimestamp" in kube.get(*platform.top)["metadata"] and platform.finalized == []
    assert {"Platform", "Notebook", "ValidatingWebhookConfiguration"} <= platform.remains()


def test_an_application_lives_and_goes_through_the_plugin(argocd, new_app, agent, belay, cluster, kube, ns, tmp_path):
    rules = [{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["get"]}]
    (tmp_path / "sidecar").write_text(kubeconfig(cluster, account_token(kube, HOME, ns, rules)))
    argocd.start_plugin("checked", f"--agent=127.0.0.1:{agent.grpc_port}", KUBECONFIG=tmp_path / "sidecar")
    app = start(new_app("checked"), claim(ns), config(ns), deployment(ns))
    assert kube.get(CLAIM, ns, "data")["metadata"]["annotations"][OPTIONS] == "Prune=confirm,Delete=confirm"
    app.await_guarded(belay, revision=1, lastGoodRevision=0)
    kube.bind_claim(ns, "data")
    belay.await_status(app, lastGoodRevision=1)

    app.await_synced(app.commit(claim(ns), deployment(ns)))
    eventually(lambda: not kube.get("ConfigMap", ns, "settings"))
    belay.await_status(app, revision=2)
    assert "settings" in belay.on(app, "diff", "1", "2").stdout

    app.commit(deployment(ns))
    app.await_condition("ComparisonError", f"would delete {CLAIM} {ns}/data")
    app.await_status(lambda status: status["sync"]["status"] == "Unknown")
    commit = app.commit(claim(ns), deployment(ns))
    app.await_status(lambda status: status["sync"]["revision"] == commit and status["sync"]["status"] == "Synced")

    app.delete()
    eventually(lambda: "belay holds it" in belay.status(app)["problem"])
    eventually(lambda: "requires manual confirmation" in argocd.running["application-controller"].output)
    assert all(kube.is_live(*address(item)) for item in app.objects)
    belay.permit(app)
    app.await_gone()
    assert not any(kube.get(*address(item)) for item in app.objects)


def test_without_the_plugin_the_guard_stops_a_prune(new_app, agent, belay, kube, ns):
    app = start(new_app(), claim(ns), config(ns)).await_guarded(belay, revision=1)
    commit = app.commit(config(ns))
    app.await_status(lambda status: "belay refused to delete" in str(status.get("operationState")))
    assert kube.is_live(CLAIM, ns, "data")
    belay.permit(app, "--object", f"{CLAIM}/data")
    app.await_synced(commit)
    eventually(lambda: not kube.get(CLAIM, ns, "data"))


def test_a_refused_prune_ends_by_the_advised_command(new_app, agent, belay, kube, ns):
    app = start(new_app(), claim(ns), config(ns)).await_guarded(belay, revision=1)
    app.patch(spec={"syncPolicy": {"retry": {"limit": -1, "backoff": {"duration": "2s", "factor": 1}}}})
    commit = app.commit(config(ns, color="blue"))
    app.await_status(lambda status: "belay refused to delete" in str(status.get("operationState")))
    belay.follow(belay.await_hold(app, "Argo CD")["remedy"])
    app.await_synced(commit)
    assert kube.is_live(CLAIM, ns, "data") and kube.get("ConfigMap", ns, "settings")["data"] == {"color": "blue"}


def test_delete_hooks_wait_for_a_permit_and_the_teardown_for_them(new_app, agent, belay, kube, ns):
    """Cases 3 and 15."""
    post = {HOOK: "PostDelete", f"{HOOK}-delete-policy": "HookSucceeded"}
    objects = [claim(ns), config(ns), deployment(ns)]
    hooks = [job(ns, "uninstall", {"helm.sh/hook": "pre-delete"}), job(ns, "sweep", post)]
    hooks += [manifest("ServiceAccount", ns, "sweep", post), manifest(f"{RBAC}/Role", ns, "sweep", post)]
    app = start(new_app(), *objects, *hooks).await_guarded(belay, revision=1)
    app.delete()
    app.await_condition("DeletionError", "nobody has permitted its removal")
    assert not kube.get("Job", ns, "uninstall")

    belay.permit(app)
    eventually(lambda: kube.get("Job", ns, "uninstall"), timeout=60)
    assert all(kube.is_live(*address(item)) for item in objects)
    kube.end_job(ns, "uninstall", succeeded=True)
    eventually(lambda: kube.get("Job", ns, "sweep"), timeout=120)
    kube.end_job(ns, "sweep", succeeded=True)
    app.await_gone()
    eventually(lambda: not any(kube.get(*address(item)) for item in app.objects))


def test_the_hook_removes_an_application_that_holds_no_data(new_app, agent, belay, cluster, kube, ns, tmp_path):
    app = new_app()
    objects, hook = [config(ns), deployment(ns)], app.belays_hook()
    start(app, *objects, *hook).await_guarded(belay, "Managed", revision=1)
    app.delete()
    eventually(lambda: all(kube.get(*address(item)) for item in hook))
    command = app.run_belays_hook(cluster, tmp_path)
    assert command.finish() == 0, command.output
    assert not any(kube.get(*address(item)) for item in objects) and app.get()
    kube.end_job(ns, hook[1]["metadata"]["name"], succeeded=True)
    app.await_gone()
    assert not any(kube.get(*address(item)) for item in hook)


def test_rollback(new_app, agent, belay, kube, ns):
    app = start(new_app(), config(ns, color="red")).await_guarded(belay, "Managed", lastGoodRevision=1)
    app.await_synced(app.commit(config(ns, color="blue")))
    belay.await_status(app, revision=2)
    assert "syncs by itself" in belay.on(app, "rollback", "--yes", expect=3).output
    app.patch(spec={"syncPolicy": None})
    belay.on(app, "rollback", "--yes", "--wait", "--timeout", "60s")
    assert kube.get("ConfigMap", ns, "settings")["data"] == {"color": "red"}


def test_an_operators_application_is_removed_in_order(new_app, agent, platform, belay, kube):
    app = start(new_app(), *platform.manifests())
    platform.start()
    app.await_guarded(belay, revision=1)
    platform.policy(app)
    everything = platform.remains()
    audit = kube.audit()
    app.delete()
    app.await_condition("DeletionError", "nobody has permitted its removal")
    assert platform.remains() == everything
    assert [write for write in audit.writes() if write[0] == "delete" and write[1] not in ("configmaps", "applications")] == []

    belay.permit(app)
    app.await_gone()
    assert platform.finalized == ["Notebook", "Platform"]
    assert platform.remains() == set()


@pytest.fixture
def generated(argocd, new_app, kube, ns):
    """An Application that an ApplicationSet makes for a cluster's label. `set_label` takes that input away."""
    app = new_app()
    commit = app.commit(claim(ns), config(ns))
    labels = {"argocd.argoproj.io/secret-type": "cluster", "tenant": ns}
    secret = ("Secret", HOME, ns)
    kube.create(*secret, {"metadata": {"labels": labels}, "stringData": {"name": "in-cluster", **app.cluster}})
    spec = {"project": "default", "source": app.source, "destination": {**app.cluster, "namespace": ns}, "syncPolicy": AUTO}
    generators = [{"clusters": {"selector": {"matchLabels": {"tenant": ns}}}}]
    template = {"metadata": {"name": app.name}, "spec": spec}
    kube.create("argoproj.io/v1alpha1/ApplicationSet", HOME, ns, {"spec": {"generators": generators, "template": template}})
    addresses = ["--metrics-addr=0", "--probe-addr=0", "--webhook-addr=127.0.0.1:0", "--argocd-repo-server=127.0.0.1:1"]
    argocd.start("applicationset-controller", *addresses, "--enable-scm-providers=false", KUBECONFIG=argocd.folder / "controller")
    app.set_label = lambda value: kube.patch(*secret, {"metadata": {"labels": {"tenant": value}}})
    eventually(app.get, timeout=60)
    app.await_synced(commit)
    yield app
    argocd.running["applicationset-controller"].kill()
    kube.delete("argoproj.io/v1alpha1/ApplicationSet", HOME, ns, propagationPolicy="Orphan")
    kube.delete(*secret)


def test_without_belay_a_generator_that_loses_its_input_takes_a_claim(no_agent, generated, kube, ns):
    generated.set_label(None)
    generated.await_gone()
    assert not kube.get(CLAIM, ns, "data")


def test_a_generator_that_loses_its_input_loses_no_data(agent, generated, belay, kube, ns):
    app = generated.await_guarded(belay, revision=1)
    uids = [kube.get(*address(item))["metadata"]["uid"] for item in app.objects]
    first = app.get()["metadata"]["uid"]
    app.set_label(None)
    eventually(lambda: belay.refusals(app), timeout=60)
    app.set_label(ns)

    print(belay.on(app, "status").stdout)
    belay.follow(belay.await_hold(app, "Argo CD")["remedy"])
    eventually(lambda: (app.get() or {}).get("metadata", {}).get("uid", first) != first, timeout=60)
    app.await_status(lambda status: status.get("sync", {}).get("status") == "Synced")
    assert [kube.get(*address(item))["metadata"]["uid"] for item in app.objects] == uids
    app.await_guarded(belay)
    assert kube.refusal(CLAIM, ns, "data")
