"""`belay argocd generate` with real Helm and Kustomize, and what deploy/argocd has. No cluster is needed."""

import functools
import http.server
import json
import shutil
import subprocess
import threading

import pytest
import yaml

from harness.argocd import DEPLOY, OPTIONS, claim, config, deployment
from harness.argocd_programs import WAVE, kustomize_program, without_belays
from harness.belay import free_ports
from harness.engines import loose_crd
from harness.process import BELAY, TOOLS, environment, run

CHART = "apiVersion: v2\nname: shop\nversion: 1.0.0\n"
FACTS = """
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  release: {{ printf "%s/%s" .Release.Namespace .Release.Name }}
  kube: {{ .Capabilities.KubeVersion.Version | quote }}
  routes: {{ .Capabilities.APIVersions.Has "route.openshift.io/v1" | quote }}
  values: {{ toJson .Values | quote }}
"""


class Source:
    """The folder apps/shop of a repository."""

    def __init__(self, root):
        self.root, self.folder = root, root / "repository/apps/shop"
        self.folder.mkdir(parents=True)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def run(self, *flags, helm=4, **parameters):
        forms = {str: "string", list: "array", dict: "map"}
        env = environment(
            ARGOCD_APP_NAME="team_shop",
            ARGOCD_APP_NAMESPACE="store",
            ARGOCD_APP_SOURCE_PATH="apps/shop",
            ARGOCD_APP_PARAMETERS=json.dumps([{"name": k, forms[type(v)]: v} for k, v in parameters.items()] or None),
            KUBE_VERSION="v1.31.4-eks-2d5f260",
            KUBE_API_VERSIONS="v1,route.openshift.io/v1",
            SIDECAR_SECRET="hunter2",
            BELAY_HELM=TOOLS / f"helm{helm}",
            BELAY_KUSTOMIZE=kustomize_program(self.root),
        )
        command = [BELAY, "argocd", "generate", *flags]
        return subprocess.run(command, env=env, cwd=self.folder, capture_output=True, text=True, timeout=60)

    def objects(self, *flags, **options):
        result = self.run(*flags, **options)
        assert result.returncode == 0, result.stderr
        return list(yaml.safe_load_all(result.stdout))

    def error(self, *flags, **options):
        result = self.run(*flags, **options)
        assert result.returncode == 1 and result.stdout == "", result
        return result.stderr


@pytest.fixture
def source(tmp_path):
    return Source(tmp_path)


@pytest.fixture
def chart(source):
    source.write("Chart.yaml", CHART)
    source.write("templates/facts.yaml", FACTS)
    return source


@pytest.mark.parametrize("helm", [3, 4])
def test_a_chart_gets_what_argo_cds_helm_would_give_it(chart, helm):
    chart.write("values.yaml", "a: chart\nb: chart\nc: chart\n")
    chart.write("../../shared.yaml", "a: file\nb: file\nc: file\n")
    chart.write("banner.txt", "hello, world\n")
    (facts,) = chart.objects(
        helm=helm,
        valueFiles=["/shared.yaml", "absent.yaml"],
        ignoreMissingValueFiles="true",
        values="b: inline\nc: inline",
        set={"c": "x,y=z", "list": "{1,2}", "n": "1", "app": "$ARGOCD_APP_NAMESPACE $$ [${SIDECAR_SECRET}]"},
        setString={"s": "1"},
        setFile={"banner": "banner.txt"},
    )
    values = json.loads(facts["data"].pop("values"))
    assert facts["data"] == {"release": "store/shop", "kube": "v1.31.4", "routes": "true"}
    assert values == {
        **{"a": "file", "b": "inline", "c": "x,y=z", "list": [1, 2], "n": 1},
        **{"app": "store $ []", "s": "1", "banner": "hello, world\n"},
    }


def test_every_announced_parameter_is_taken_and_its_default_changes_nothing(chart):
    announced = yaml.safe_load((DEPLOY / "plugin.yaml").read_text())["spec"]["parameters"]["static"]
    empty = {"array": [], "map": {}, None: ""}
    defaults = {each["name"]: each.get("string", empty[each.get("collectionType")]) for each in announced}
    chart.write("templates/claim.yaml", yaml.safe_dump(claim(None)))
    chart.write("crds/crd.yaml", yaml.safe_dump({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", **loose_crd("a.io/v1/A")}))
    assert chart.run(**defaults).stdout == chart.run().stdout != ""
    assert chart.error(valuesFiles=["a"]).partition("it has ")[2].strip().split(", ") == sorted(defaults)
    assert len(chart.objects()) == len(chart.objects(skipCrds="true")) + 1


def test_locked_dependencies_are_fetched(chart, tmp_path):
    served, library = tmp_path / "served", tmp_path / "library"
    (library / "templates").mkdir(parents=True)
    (library / "Chart.yaml").write_text(CHART.replace("shop", "library"))
    (library / "templates/claim.yaml").write_text(yaml.safe_dump(claim(None)))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        chart.write("Chart.yaml", CHART + f"dependencies: [{{name: library, version: 1.0.0, repository: '{url}'}}]\n")
        for command in (["package", library, "-d", served], ["repo", "index", served], ["dependency", "update", chart.folder]):
            run(["helm4", *command], environment(HOME=tmp_path))
        shutil.rmtree(chart.folder / "charts")
        kinds = {item["kind"] for item in chart.objects()}
        server.shutdown()
    assert kinds == {"ConfigMap", "PersistentVolumeClaim"}


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"valueFiles": ["../../../outside.yaml"]}, "outside the repository"),
        ({"valueFiles": ["link.yaml"]}, "outside the repository"),
        ({"setFile": {"a": "../../../outside.yaml"}}, "outside the repository"),
        ({"setFile": {"a=outside.yaml,b": "Chart.yaml"}}, "has a comma"),
        ({"valueFiles": ["absent.yaml"]}, "no values file absent.yaml"),
        ({"valueFiles": "values.yaml"}, "give it as `array`"),
        ({"skipCrds": "yes"}, '"true" or "false"'),
        ({"values": "a: ["}, "template failed"),
    ],
)
def test_bad_parameters_fail_the_render(chart, tmp_path, parameters, cause):
    (tmp_path / "outside.yaml").write_text("a: secret\n")
    if "link.yaml" in str(parameters):
        (chart.folder / "link.yaml").symlink_to(tmp_path / "outside.yaml")
    assert cause in chart.error(**parameters)


def test_a_kustomization(source):
    source.write("claim.yaml", yaml.safe_dump(claim(None)))
    source.write("kustomization.yaml", "namePrefix: big-\nresources: [claim.yaml]\n")
    (rendered,) = source.objects()
    assert rendered["metadata"] == {"name": "big-data", "annotations": {OPTIONS: "Prune=confirm,Delete=confirm"}}


def test_plain_files_keep_every_value(source):
    odd = {"on": "yes", "octal": "0755", "text": "naïve\u2028😀\x7f\n", "big": 2**63 - 1, "half": 0.5, "none": None}
    resource = {"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a", "annotations": {WAVE: "0"}}, "spec": odd}
    kept = claim("store", annotations={OPTIONS: "Prune=false", "team": "blue"})
    source.write("a.yaml", b"\xef\xbb\xbf# A comment\r\n" + yaml.safe_dump_all([resource, kept]).replace("\n", "\r\n").encode())
    source.write("b.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": [deployment("store")]}))
    source.write("notes.yaml", "owner: [not, a, manifest]\n")
    source.write("more/c.yml", yaml.safe_dump(config("store")))
    rendered = source.objects()
    assert rendered[0] == resource and rendered[2] == deployment("store") and len(rendered) == 3
    assert rendered[1]["metadata"]["annotations"] == {OPTIONS: "Prune=false,Delete=confirm", "team": "blue"}
    assert without_belays(source.objects(recurse="true")[3]) == config("store")
    assert source.run().stdout == source.run().stdout


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"# Nothing here\n", "the render is empty"),
        (b"apiVersion: v1\nkind: [\n", "a.yaml"),
        (b"apiVersion: v1\nKind: Namespace\nmetadata: {name: a}\n", "no object with a kind"),
        ("apiVersion: v1\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_render_that_would_lose_objects_is_an_error(source, text, cause):
    source.write("a.yaml", text)
    assert cause in source.error()


def test_an_unreachable_agent_fails_the_render_unless_set_otherwise(source, tmp_path):
    source.write("a.yaml", yaml.safe_dump(config("store")))
    server, agent = free_ports(2)
    fields = {"clusters": {"cluster": {"server": f"https://127.0.0.1:{server}"}}, "users": {"user": {"token": "t"}}}
    lists = {key: [{"name": "it", **value}] for key, value in fields.items()}
    lists["contexts"] = [{"name": "it", "context": {"cluster": "it", "user": "it"}}]
    (tmp_path / "config").write_text(json.dumps({"current-context": "it", **lists}))
    flags = [f"--agent=127.0.0.1:{agent}", f"--kubeconfig={tmp_path / 'config'}"]
    assert "cannot check the render" in source.error(*flags)
    assert source.objects(*flags, "--if-unreachable=render") == [config("store")]


def test_the_component_adds_a_sidecar_whose_mounts_exist(tmp_path):
    repo_server = deployment(None, "argocd-repo-server")
    repo_server["spec"]["template"]["spec"] = {
        "containers": [{"name": "argocd-repo-server", "image": "argocd:v3"}],
        "volumes": [{"name": name, "emptyDir": {}} for name in ("var-files", "plugins")],
    }
    (tmp_path / "argocd.yaml").write_text(yaml.safe_dump(repo_server))
    shutil.copytree(DEPLOY, tmp_path / "belay")
    (tmp_path / "kustomization.yaml").write_text("namespace: argocd\nresources: [argocd.yaml]\ncomponents: [belay]\n")
    built = {item["kind"]: item for item in yaml.safe_load_all(run(["kubectl", "kustomize", tmp_path], environment()).stdout)}
    pod = built["Deployment"]["spec"]["template"]["spec"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounts = [mount["name"] for each in pod["containers"] + pod["initContainers"] for mount in each.get("volumeMounts", [])]
    assert set(mounts) == set(volumes)
    assert volumes["belay-plugin"]["configMap"]["name"] == built["ConfigMap"]["metadata"]["name"]
    assert pod["initContainers"][0]["image"] == "argocd:v3"
