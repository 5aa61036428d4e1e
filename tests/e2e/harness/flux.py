"""Flux's real helm-controller. The tests play its source-controller."""

import hashlib
import secrets

from harness.charts import copy_chart, package
from harness.engines import from_environment, stamp
from harness.process import Background, environment

HELM_RELEASE = "helm.toolkit.fluxcd.io/v2/HelmRelease"
SOURCES = ("source.toolkit.fluxcd.io/v1/HelmChart", "source.toolkit.fluxcd.io/v1/OCIRepository")


class Flux:
    """Serves the HelmReleases of `ns`."""

    def __init__(self, cluster, kube, ns, repository, home):
        self.kube, self.ns, self._repository, self._home = kube, ns, repository, home
        flags = ["--metrics-addr=0", "--health-addr=0", "--watch-all-namespaces=false", "--max-retry-delay=3s"]
        env = environment(KUBECONFIG=cluster.kubeconfig, HOME=home, RUNTIME_NAMESPACE=ns)
        self.controller = Background([from_environment("BELAY_TEST_FLUX_CONTROLLER"), *flags], env)
        self.source = self.publish("app")

    def publish(self, chart_name):
        """charts/app under this name. Returns a chartRef."""
        metadata = {"Chart.yaml": f"apiVersion: v2\nname: {chart_name}\nversion: 1.0.0\n"}
        chart = copy_chart(self._home / secrets.token_hex(4), files=metadata)
        package(self._repository.helm, chart, self._repository.folder)
        file = self._repository.folder / f"{chart_name}-1.0.0.tgz"
        artifact = {
            "url": f"{self._repository.url}/{file.name}",
            "digest": "sha256:" + hashlib.sha256(file.read_bytes()).hexdigest(),
            "path": file.name,
            "revision": "1.0.0",
            "lastUpdateTime": stamp(0),
        }
        self.kube.create(SOURCES[0], self.ns, chart_name, {"status": {"observedGeneration": 1, "artifact": artifact}})
        return {"kind": "HelmChart", "name": chart_name}

    def ask(self, name, values, **fields):
        """With no nodes, nothing becomes ready, so Flux must not wait."""
        actions = {each: {"disableWait": True, **fields.pop(each, {})} for each in ("install", "upgrade", "uninstall")}
        spec = {"interval": "5s", "chartRef": self.source, "values": {"broken": False, **values}, **actions, **fields}
        target = (HELM_RELEASE, self.ns, name)
        (self.kube.patch if self.kube.get(*target) else self.kube.create)(*target, {"spec": spec})

    def is_ready(self, name):
        found = self.kube.get(HELM_RELEASE, self.ns, name)
        conditions = found.get("status", {}).get("conditions", [])
        wanted = {"type": "Ready", "status": "True", "observedGeneration": found["metadata"]["generation"]}
        assert any(wanted.items() <= each.items() for each in conditions), conditions
        return True
