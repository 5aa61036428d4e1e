"""Fleet's side of a test: an upstream namespace, and either its agent or a stand-in for it."""

import base64
import gzip
import hashlib
import json
import secrets

import pytest
import yaml

from harness.engines import account_token, ensure_namespace, from_environment, installed, kubeconfig, read_crds
from harness.process import Background, environment, eventually

# The variables that name its real agents.
OLD, CURRENT = "BELAY_TEST_FLEET_AGENT_0_14_3", "BELAY_TEST_FLEET_AGENT"
BUNDLE_DEPLOYMENT = "fleet.cattle.io/v1alpha1/BundleDeployment"
BUNDLE = "fleet.cattle.io/v1alpha1/Bundle"
# What Fleet grants an agent in its upstream namespace.
AGENT_RULES = [
    {"apiGroups": ["fleet.cattle.io"], "resources": ["bundledeployments"], "verbs": ["get", "list", "watch"]},
    {"apiGroups": ["fleet.cattle.io"], "resources": ["bundledeployments/status"], "verbs": ["update", "patch"]},
]
ELECTION = {"CATTLE_ELECTION_LEASE_DURATION": "15s", "CATTLE_ELECTION_RENEW_DEADLINE": "12s", "CATTLE_ELECTION_RETRY_PERIOD": "1s"}


class Upstream:
    """One registration of the Fleet agent in `agent_ns`. One API server plays both clusters."""

    def __init__(self, cluster, kube, agent_ns, server=None, rules=AGENT_RULES):
        self.kube, self.agent_ns = kube, agent_ns
        self.ns = f"cluster-{secrets.token_hex(4)}"
        ensure_namespace(kube, agent_ns)
        kube.create("Namespace", None, self.ns)
        self._secret = {
            "kubeconfig": kubeconfig(cluster, account_token(kube, self.ns, "agent", rules), self.ns, server),
            "deploymentNamespace": self.ns,
            "clusterNamespace": self.ns,
            "clusterName": "test",
        }
        self.register()

    def register(self):
        self.unregister()
        self.kube.create("Secret", self.agent_ns, "fleet-agent", {"stringData": self._secret})

    def unregister(self):
        self.kube.delete("Secret", self.agent_ns, "fleet-agent")

    def get(self, name):
        return self.kube.get(BUNDLE_DEPLOYMENT, self.ns, name)

    def create(self, name, fields):
        self.kube.create(BUNDLE_DEPLOYMENT, self.ns, name, fields)

    def patch(self, name, **fields):
        self.kube.patch(BUNDLE_DEPLOYMENT, self.ns, name, fields)

    def delete(self, name):
        self.kube.delete(BUNDLE_DEPLOYMENT, self.ns, name)


def chart_files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in sorted(folder.rglob("*")) if path.is_file()}


class FleetAgent:
    """The real program."""

    def __init__(self, program, cluster, kube, upstream, home, sweep):
        self.kube, self.upstream = kube, upstream
        config = {"config": json.dumps({"garbageCollectionInterval": sweep})}
        kube.create("ConfigMap", upstream.agent_ns, "fleet-agent", {"data": config})
        self._command = [program, "--namespace", upstream.agent_ns]
        self._env = environment(
            KUBECONFIG=cluster.kubeconfig,
            HOME=home,
            FLEET_AGENT_METRICS_BIND_ADDRESS="0",
            FLEET_AGENT_PROBE_BIND_ADDRESS="0",
            FLEET_AGENT_PPROF_DISABLED="true",
            **ELECTION,
        )
        self.process = None

    def start(self, elect=False):
        self.process = Background([*self._command, f"--leader-elect={json.dumps(elect)}"], self._env)

    def stop(self):
        if self.process:
            self.process.kill()

    def deploy(self, release, name=None, options=None, edit=str, **values):
        """Asks for the release's chart with these values, as Fleet's controller would. `edit` rewrites each of its files."""
        name = name or release.name
        files = {path: edit(text) for path, text in chart_files(release.chart).items()}
        files["values.yaml"] = json.dumps({**yaml.safe_load(files["values.yaml"]), **values})
        manifest = json.dumps({"resources": [{"name": path, "content": text} for path, text in files.items()]}).encode()
        content = "s-" + hashlib.sha256(manifest).hexdigest()[:61]
        if not self.kube.get("fleet.cattle.io/v1alpha1/Content", None, content):
            packed = base64.b64encode(gzip.compress(manifest)).decode()
            self.kube.create("fleet.cattle.io/v1alpha1/Content", None, content, {"content": packed})
        options = {"defaultNamespace": release.ns, "helm": {}, **(options or {})}
        spec = {"deploymentID": f"{content}:{hashlib.sha256(json.dumps(options).encode()).hexdigest()}", "options": options}
        if self.upstream.get(name):
            self.upstream.patch(name, spec=spec)
        else:
            self.upstream.create(name, {"spec": spec})

    def await_applied(self, name):
        def applied():
            assert self.process.running, self.process.output[-4000:]
            found = self.upstream.get(name)
            status = found.get("status", {})
            assert status.get("appliedDeploymentID") == found["spec"]["deploymentID"], json.dumps(status.get("conditions"))
            return True

        eventually(applied, timeout=90)


class FleetController:
    """The real program, with one Cluster that stands for `upstream`."""

    def __init__(self, cluster, kube, upstream, home):
        self.kube, self.ns = kube, f"{upstream.ns}-workspace"
        self.cluster = ("fleet.cattle.io/v1alpha1/Cluster", self.ns, "test")
        kube.create("Namespace", None, self.ns)
        kube.create("ConfigMap", self.ns, "fleet-controller", {"data": {"config": "{}"}})
        kube.create(*self.cluster, {"metadata": {"labels": {"tier": "gold"}}, "spec": {}})
        kube.patch(*self.cluster[:2], "test/status", {"status": {"namespace": upstream.ns}})
        env = environment(KUBECONFIG=cluster.kubeconfig, HOME=home, FLEET_HEALTHPROBE_BIND_ADDRESS="0", **ELECTION)
        flags = ["--namespace", self.ns, "--disable-metrics", "--leader-elect=false"]
        self.process = Background([from_environment("BELAY_TEST_FLEET_CONTROLLER"), *flags], env)
        self.bundle = (BUNDLE, self.ns, "shop")

    def stop(self):
        self.process.kill()
        print(self.process.output[-3000:])
        for kind in (self.cluster[0], BUNDLE, BUNDLE_DEPLOYMENT, "fleet.cattle.io/v1alpha1/Content"):
            for each in self.kube.list(kind):
                self.kube.patch(kind, each["metadata"].get("namespace"), each["metadata"]["name"], {"metadata": {"finalizers": []}})

    def ask(self, release, tier="gold", **values):
        spec = {
            "resources": [{"name": path, "content": text} for path, text in chart_files(release.chart).items()],
            "defaultNamespace": release.ns,
            "helm": {"releaseName": release.name, "values": values},
            "targets": [{"clusterSelector": {"matchLabels": {"tier": tier}}}],
        }
        (self.kube.patch if self.kube.get(*self.bundle) else self.kube.create)(*self.bundle, {"spec": spec})


@pytest.fixture(scope="module")
def fleet_crds(kube):
    with installed(kube, read_crds(from_environment("BELAY_TEST_FLEET_CRDS"))):
        yield


@pytest.fixture
def new_fleet(fleet_crds, cluster, kube, ns, tmp_path, agents):
    """new_fleet(variable) starts that agent in a namespace of its own, so that it sees this test's releases alone."""
    agents.clear()
    started = []

    def start(variable, elect=False, sweep="2s"):
        upstream = Upstream(cluster, kube, f"{ns}-fleet", rules=None)
        started.append(FleetAgent(from_environment(variable), cluster, kube, upstream, tmp_path, sweep))
        started[-1].start(elect)
        return started[-1]

    yield start
    for fleet in started:
        fleet.stop()
        print(fleet.process.output[-6000:])


@pytest.fixture
def start_belay(new_agent, ns):
    return lambda: new_agent("--fleet-namespace", f"{ns}-fleet")
