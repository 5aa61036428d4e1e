"""k3s's real helm-controller, and a kubelet that runs its Jobs' real script."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from harness.engines import from_environment, kubeconfig
from harness.kube import ApiError, path_of
from harness.process import TOOLS, Background, environment, run

HELM_CHART = "helm.cattle.io/v1/HelmChart"


class K3s:
    """Serves the HelmCharts of `ns`."""

    def __init__(self, cluster, kube, ns, repository, home):
        self._cluster, self.kube, self.ns, self._repository, self._home = cluster, kube, ns, repository, home
        self._script = from_environment("BELAY_TEST_K3S_SCRIPT").read_text()
        self._plugins = from_environment("BELAY_TEST_K3S_PLUGINS")
        program = from_environment("BELAY_TEST_K3S_CONTROLLER")
        (home / "bin").mkdir(parents=True)
        (home / "bin/helm").symlink_to(TOOLS / "helm4")
        self.controller = Background([program, "--namespace", ns], environment(KUBECONFIG=cluster.kubeconfig, HOME=home))
        self.runs = []
        self._done = threading.Event()
        self._kubelet = ThreadPoolExecutor(1).submit(self._run_pods)

    def stop(self):
        self._done.set()
        self.controller.kill()
        self._kubelet.result()

    def ask(self, release, **values):
        spec = {"repo": self._repository.url, "chart": "app", "targetNamespace": release.ns, "valuesContent": json.dumps(values)}
        target = (HELM_CHART, self.ns, release.name)
        (self.kube.patch if self.kube.get(*target) else self.kube.create)(*target, {"spec": spec})

    def _run_pods(self):
        pending = {"labelSelector": "helmcharts.helm.cattle.io/chart", "fieldSelector": "status.phase=Pending"}
        while not self._done.wait(1):
            for pod in self.kube.list("Pod", self.ns, **pending):
                try:
                    # After a failure it stays, and its container is started again.
                    if "deletionTimestamp" not in pod["metadata"] and self._run_container(pod["spec"]):
                        self.kube.end_job(self.ns, pod["metadata"]["labels"]["job-name"], True, pod)
                except ApiError as error:
                    if error.code != 404:
                        raise

    def _run_container(self, spec):
        root = self._home / f"run-{len(self.runs)}"
        for folder in ("config", "tmp", "dev"):
            (root / folder).mkdir(parents=True, exist_ok=True)
        volumes = [each for each in spec["volumes"] if each["name"] == "values"]
        for source in (each["secret"] for volume in volumes for each in volume["projected"]["sources"]):
            data = self.kube.request("GET", path_of("Secret", self.ns, source["name"])).get("data", {})
            for item in source.get("items", []):
                (root / "config" / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
        account = path_of("ServiceAccount", self.ns, spec["serviceAccountName"])
        token = self.kube.request("POST", account + "/token", {"spec": {}})["status"]["token"]
        (root / "kubeconfig").write_text(kubeconfig(self._cluster, token, self.ns))
        script = self._script
        for path in ("/tmp/", "/config/", "/dev/termination-log"):
            script = script.replace(path, f"{root}{path}")
        (root / "entry").write_text(script)
        (container,) = spec["containers"]
        variables = {each["name"]: each.get("value", "") for each in container["env"]}
        env = environment(**variables, KUBECONFIG=root / "kubeconfig", HOME=root, HELM_PLUGINS=self._plugins)
        env["PATH"] = f"{self._home / 'bin'}:{env['PATH']}"
        self.runs.append(run(["bash", root / "entry", *container["args"]], env, expect=None))
        return self.runs[-1].returncode == 0
