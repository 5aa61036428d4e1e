"""What particular kinds of cluster, and of network, ask of belay."""

import json
import socketserver
import threading

import pytest
import yaml

from harness.belay import SYSTEM, assert_refused, policy_entries
from harness.charts import copy_chart
from harness.installed import CHART
from harness.kube import ApiError, path_of
from harness.process import BELAY, TOOLS, environment, eventually, run
from harness.users import write_kubeconfig


def rendered(helm, tmp_path, **values):
    (tmp_path / "values.json").write_text(json.dumps({"journal": {"ephemeral": True}, **values}))
    text = helm.run("template", "belay", CHART, "-n", SYSTEM, "-f", tmp_path / "values.json").stdout
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def test_the_chart_fits_the_pod_to_its_network(helm, kube, ns, tmp_path):
    objects = rendered(
        helm,
        tmp_path,
        hostNetwork=True,
        ports={"webhook": 10250, "grpc": 7444},
        proxy={"https": "http://user:pa$(x)@proxy:3128", "noProxy": "10.0.0.0/8"},
        env=[{"name": "SSL_CERT_DIR", "value": "/trust"}],
        extraVolumes=[{"name": "trust", "configMap": {"name": "trust"}}],
        extraVolumeMounts=[{"name": "trust", "mountPath": "/trust"}],
        podLabels={"team": "1", "app.kubernetes.io/name": "other"},
    )
    del objects["Deployment"]["metadata"]["namespace"]
    template = kube.create("Deployment", ns, "belay", objects["Deployment"], dryRun="All")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert (template["spec"]["hostNetwork"], template["spec"]["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert {"team": "1", "app.kubernetes.io/name": "belay"}.items() <= template["metadata"]["labels"].items()
    assert {"--webhook-listen=:10250", "--grpc-listen=:7444", "--metrics-listen=:9464"} <= set(container["args"])
    assert [port["containerPort"] for port in container["ports"]] == [10250, 7444, 9464]
    assert 7444 in [port["port"] for port in objects["Service"]["spec"]["ports"]]
    assert {each["name"]: each["value"] for each in container["env"]} == {
        "HTTPS_PROXY": "http://user:pa$$(x)@proxy:3128",
        "NO_PROXY": "$(KUBERNETES_SERVICE_HOST),.svc,.cluster.local,10.0.0.0/8",
        "SSL_CERT_DIR": "/trust",
    }
    assert {"name": "trust", "mountPath": "/trust"} in container["volumeMounts"]
    for setting, message in (("ports.grpc=8443", "must differ"), ("autopilot=true,hostNetwork=true", "unset hostNetwork")):
        assert message in helm.run("template", "belay", CHART, "-n", SYSTEM, "--set=journal.ephemeral=true", "--set", setting, expect=1).stderr


def unfit_for_autopilot(kube):
    """Plays its check: no wildcard, and none of these resources."""
    barred = {"*", "persistentvolumes", "nodes", "certificatesigningrequests", "subjectaccessreviews", "tokenreviews"}
    configurations = [*kube.list("MutatingWebhookConfiguration"), *kube.list("ValidatingWebhookConfiguration")]
    own = [each for each in configurations if each["metadata"]["name"].startswith("belay")]
    rules = [rule for each in own for webhook in each.get("webhooks", []) for rule in webhook.get("rules", [])]
    return barred & {word for rule in rules for key in ("apiGroups", "apiVersions", "resources") for word in rule[key]}


def test_autopilot_mode_guards_with_webhooks_that_autopilot_takes(new_agent, release, kube, belay, helm, tmp_path):
    pod = rendered(helm, tmp_path, autopilot=True)["Deployment"]["spec"]["template"]["spec"]
    assert "--autopilot" in pod["containers"][0]["args"]
    release.install(pvc=True, crd=True, hooks={"pre-delete": "Job"})
    kube.bind_claim(*release.claim[1:])
    usual = new_agent()
    usual.await_protected(release)
    assert unfit_for_autopilot(kube)
    usual.stop()

    new_agent("--autopilot").await_protected(release)
    eventually(lambda: not unfit_for_autopilot(kube))
    before = release.snapshot()
    release.uninstall(expect=1)
    assert release.snapshot() == before and belay.events(release, "refusal")
    volume = eventually(lambda: kube.get(*release.claim)["spec"].get("volumeName"))
    eventually(lambda: "belay refused" in kube.refusal("PersistentVolume", None, volume, dryRun="All"))
    assert "in Autopilot mode it is not shown volumes" in belay.run("doctor", "-n", release.ns, expect=None).stdout


def test_a_namespace_that_has_gone_pins_no_secret_and_takes_a_permit(agent, release, kube, belay):
    release.install(crd=True, deployment=False)
    agent.await_protected(release)
    stray = ("Secret", release.ns, "stray")
    kube.create(*stray)
    namespace = kube.patch("Namespace", None, release.ns, {"metadata": {"annotations": {"belay.dev/allow-delete": "true"}}})
    # Without its finalizer it goes at once, and its objects stay.
    kube.request("PUT", path_of("Namespace", None, release.ns) + "/finalize", {**namespace, "spec": {"finalizers": []}})
    eventually(lambda: not kube.refusal("Namespace", None, release.ns))
    if terminating := kube.get("Namespace", None, release.ns):
        kube.request("PUT", path_of("Namespace", None, release.ns) + "/finalize", terminating)
    eventually(lambda: not kube.get("Namespace", None, release.ns))

    assert kube.delete(*stray) and not kube.get(*stray)
    assert_refused(kube.refusal(*release.crd), release)
    assert "in belay-system" in belay.permit(release).output
    eventually(lambda: not kube.refusal(*release.crd))


def test_a_rollback_takes_over_the_fields_of_fleet(no_agent, release, belay, cluster, tmp_path):
    helm4 = (TOOLS / "helm4").resolve()
    env = environment(KUBECONFIG=cluster.kubeconfig, HOME=tmp_path)

    def hand_over(old, new):
        for address in (("ConfigMap", release.ns, release.name), release.deployment):
            if found := release.kube.get(*address):
                entries = [{**each, "manager": each["manager"].replace(old, new)} for each in found["metadata"]["managedFields"]]
                release.kube.patch(*address, {"metadata": {"managedFields": entries}})

    def deploy(message):
        """As Fleet does, whose field manager is its own."""
        hand_over("fleetagent", "helm")
        run([helm4, "upgrade", "--install", release.name, release.chart, "-n", release.ns, f"--set=message={message}"], env)
        hand_over("helm", "fleetagent")

    deploy("first")
    deploy("second")
    assert "conflict" in run([helm4, "rollback", release.name, "1", "-n", release.ns], env, expect=1).stderr
    deploy("third")

    belay.on(release, "rollback", "1", "--helm", helm4, "--yes")
    assert release.is_deployed("first")
    entries = release.kube.get("ConfigMap", release.ns, release.name)["metadata"]["managedFields"]
    assert [each["manager"] for each in entries] == ["fleetagent"]


@pytest.mark.both_helms
def test_a_revision_with_its_own_description_counts_as_good(no_agent, release, belay):
    release.install("--description", "Nothing failed")
    release.upgrade(broken=True, expect=1)
    release.upgrade(message="third")
    history = belay.history(release)["revisions"]
    assert {each["revision"]: each.get("good", False) for each in history} == {1: True, 2: False, 3: True}
    belay.on(release, "rollback", "--yes")
    assert release.is_deployed("first")


def test_a_delete_hook_with_a_generated_name_is_stopped_while_the_agent_is_down(new_agent, release, kube, tmp_path):
    hook = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "wipe-", "annotations": {"helm.sh/hook": "pre-delete"}}}
    release.chart = copy_chart(tmp_path / "chart", files={"templates/wipe.yaml": json.dumps(hook)})
    release.install(pvc=True)
    agent = new_agent()
    agent.await_protected(release)
    eventually(lambda: "hConfigMap/wipe-*" in policy_entries(kube, release))
    agent.kill()

    def is_refused(**metadata):
        try:
            kube.request("POST", path_of("ConfigMap", release.ns), {"metadata": metadata}, dryRun="All")
        except ApiError as error:
            assert_refused(str(error), release)
            return True
        return False

    eventually(lambda: is_refused(**hook["metadata"]))
    assert not is_refused(generateName="wipe-")
    release.uninstall(expect=1)
    assert not [each for each in kube.list("ConfigMap", release.ns) if each["metadata"]["name"].startswith("wipe-")]


@pytest.mark.parametrize(
    ("host", "variables", "proxied"),
    [
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}"}, True),
        ("127.0.0.1", {"HTTPS_PROXY": "{proxy}"}, False),
        ("0.0.0.0", {"ALL_PROXY": "{proxy}", "all_proxy": "{proxy}"}, False),
        ("0.0.0.0", {"https_proxy": "{proxy}", "NO_PROXY": "a, 0.0.0.0:{port}"}, False),
        ("0.0.0.0", {"https_proxy": "{proxy}", "NO_PROXY": "0.0.0.0:1"}, True),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "0.0.0.0/8", "no_proxy": "a"}, False),
        ("0.0.0.0", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "a", "no_proxy": "*"}, True),
    ],
)
def test_the_client_chooses_a_proxy_as_kubectl_does(no_agent, cluster, tmp_path, host, variables, proxied):
    """0.0.0.0 is this machine too, but no loopback address."""
    calls = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda *_: calls.append(1)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        endpoint = config["clusters"][0]["cluster"]
        port = endpoint["server"].rsplit(":", 1)[1]
        authority = str(cluster.folder / endpoint["certificate-authority"])
        endpoint.update({"server": f"https://{host}:{port}", "tls-server-name": "kubernetes", "certificate-authority": authority})
        (tmp_path / "config").write_text(json.dumps(config))
        filled = {name: value.format(proxy=f"http://127.0.0.1:{server.server_address[1]}", port=port) for name, value in variables.items()}
        env = environment(KUBECONFIG=tmp_path / "config", HOME=tmp_path, **filled)
        for command in (["kubectl", "get", "--raw=/version"], [BELAY, "status", "-n", "default"]):
            calls.clear()
            result = run(command, env, expect=None)
            assert (bool(calls), result.returncode != 0) == (proxied, proxied), result.output
        server.shutdown()


def test_a_credential_plugin_can_speak_to_the_user(no_agent, cluster, belay, tmp_path):
    version = "client.authentication.k8s.io/v1"
    token = yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    script = 'echo "Open the page and enter ABCD" >&2; echo "$0"'
    plugin = {"apiVersion": version, "command": "sh", "args": ["-c", script, answer], "interactiveMode": "Never"}
    belay.env["KUBECONFIG"] = write_kubeconfig(cluster, tmp_path / "config", {"exec": plugin})
    result = belay.run("status", "-n", "default")
    assert "enter ABCD" in result.stderr and token not in result.output


def test_what_belay_cannot_guard_is_named(agent, new_release, cluster, kube, belay, ns, tmp_path):
    in_config_maps, unreadable = new_release(), new_release()
    env = environment(KUBECONFIG=cluster.kubeconfig, HOME=tmp_path, HELM_DRIVER="configmap")
    run(["helm3", "install", in_config_maps.name, in_config_maps.chart, "-n", ns], env)
    unreadable.write_record(1, "AAAA")
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    labels = {"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux-system"}
    kube.create("PersistentVolumeClaim", ns, "plain", {"metadata": {"labels": labels}, "spec": spec})
    expected = {
        f"release {in_config_maps.name}": "configmaps",
        f"release {unreadable.name}": "unreadable",
        "Flux Kustomization flux-system/apps": "other-tool",
    }

    def listed():
        found = json.loads(belay.run("coverage", "-n", ns, "-o", "json", expect=None).stdout).get("unguarded", [])
        assert {each["name"]: each["reason"] for each in found} == expected
        return True

    eventually(listed)
    for command in ("coverage", "doctor"):
        text = belay.run(command, "-n", ns, expect=None).stdout
        assert all(name in text for name in expected), text
