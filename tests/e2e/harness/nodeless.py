"""Plays the provisioner and the kubelet, so that `helm install --wait` ends on a control plane with no nodes."""

import threading
from contextlib import contextmanager, suppress

from harness.belay import SYSTEM
from harness.kube import ApiError
from harness.provisioners import CLAIM, VOLUME, scratch_folder, storage_class
from harness.users import write_kubeconfig

STORAGE_CLASS = "standard"
# In a pod these name its volume, its ports and its Service. The harness gives its own.
POD_FLAGS = ("--state-dir", "--webhook-listen", "--grpc-listen", "--metrics-listen", "--webhook-service", "--tunnel")


class StandIns:
    """A claim gets a folder that the controller manager really erases. A Pod is reported ready once its claims are bound.

    Only belay's own Pod runs: as a process here, with the Pod's arguments and ServiceAccount.
    """

    def __init__(self, cluster, kube, agents, root):
        self._cluster, self._kube, self._agents, self._root = cluster, kube, agents, root
        self._agent = None

    def folder(self, ns, claim):
        """The disk to which this claim is bound."""
        return self._root / self._kube.get(CLAIM, ns, claim)["spec"]["volumeName"]

    def work(self):
        claims = {(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in self._kube.list(CLAIM)}
        for claim in claims.values():
            if claim["spec"].get("storageClassName") == STORAGE_CLASS and "volumeName" not in claim["spec"]:
                self._provision(claim)
        pods = self._kube.list("Pod")
        for pod in (each for each in pods if each["status"]["phase"] == "Pending"):
            ns = pod["metadata"]["namespace"]
            sources = filter(None, (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", [])))
            needed = [claims.get((ns, each["claimName"])) for each in sources]
            if all(each and each["status"]["phase"] == "Bound" for each in needed):
                self._start(pod)
        if self._agent and not any(each["metadata"]["namespace"] == SYSTEM for each in pods):
            self._agent.stop()
            self._agent = None

    def _provision(self, claim):
        reference = {field: claim["metadata"][field] for field in ("namespace", "name", "uid")}
        folder = self._root / f"pvc-{reference['uid']}"
        if folder.exists():
            return
        folder.mkdir()
        spec = {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "claimRef": reference,
            "hostPath": {"path": str(folder)},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": STORAGE_CLASS,
        }
        metadata = {"annotations": {"pv.kubernetes.io/provisioned-by": "kubernetes.io/host-path"}}
        self._kube.create(VOLUME, None, folder.name, {"metadata": metadata, "spec": spec})

    def _start(self, pod):
        ns, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        if ns == SYSTEM and not self._agent:
            self._agent = self._run_agent(pod)
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        # It may have been deleted meanwhile.
        with suppress(ApiError):
            self._kube.patch("Pod", ns, f"{name}/status", {"status": status})

    def _run_agent(self, pod):
        command, *flags = pod["spec"]["containers"][0]["args"]
        assert command == "agent"
        # Helm creates a chart's RBAC before its Deployment.
        path = f"/api/v1/namespaces/{SYSTEM}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
        token = self._kube.request("POST", path, {"spec": {}})["status"]["token"]
        agent = self._agents.make(*(each for each in flags if each.split("=")[0] not in POD_FLAGS))
        agent.cli.env["KUBECONFIG"] = write_kubeconfig(self._cluster, agent.state_dir.parent / "kubeconfig", {"token": token})
        return agent.start()


@contextmanager
def stand_ins(cluster, kube, agents):
    """Also makes a default StorageClass, so the control plane should be the module's own."""
    done, failures = threading.Event(), []

    def work(playing):
        try:
            while not done.wait(0.1):
                playing.work()
        except BaseException as error:
            failures.append(error)

    with scratch_folder() as root, storage_class(kube, STORAGE_CLASS, "kubernetes.io/no-provisioner", "Immediate", default=True):
        playing = StandIns(cluster, kube, agents, root)
        thread = threading.Thread(target=work, args=[playing])
        thread.start()
        try:
            yield playing
        finally:
            done.set()
            thread.join()
    if failures:
        raise failures[0]
