"""Sveltos's side of a test: one managed cluster's objects in a management cluster."""

import secrets
from types import SimpleNamespace

from harness.engines import account_token, kubeconfig

CONFIG = "config.projectsveltos.io/v1beta1"
CLUSTER_PROFILE, PROFILE, SUMMARY = f"{CONFIG}/ClusterProfile", f"{CONFIG}/Profile", f"{CONFIG}/ClusterSummary"
SVELTOS_CLUSTER = "lib.projectsveltos.io/v1beta1/SveltosCluster"
CAPI_CLUSTER = "cluster.x-k8s.io/v1beta2/Cluster"


def release_of_profile(name):
    """What belay calls the objects of a ClusterProfile's policyRefs and kustomizationRefs."""
    return SimpleNamespace(ns="projectsveltos", name=f"clusterprofile-{name}")


class ManagedCluster:
    """Registers `cluster`, whose client is `kube`, in the cluster of `management`."""

    def __init__(self, management, cluster, kube, capi=False):
        self.management, self._cluster, self._kube = management, cluster, kube
        self.ns, self.name = f"tenant-{secrets.token_hex(4)}", "hosted"
        self.labels = {"tenant": self.ns}
        self.object = (CAPI_CLUSTER if capi else SVELTOS_CLUSTER, self.ns, self.name)
        self.flags = ["--sveltos-cluster", f"{'capi' if capi else 'sveltos'}/{self.ns}/{self.name}"]
        self._secret = ("Secret", self.ns, f"{self.name}-kubeconfig" if capi else f"{self.name}-sveltos-kubeconfig")
        self._key = "value" if capi else "kubeconfig"
        management.create("Namespace", None, self.ns)
        management.create(*self._secret)
        management.create(*self.object, {"metadata": {"labels": self.labels}, "spec": {}})
        self.account = None
        self.renew_credentials()

    def renew_credentials(self, server=None):
        """Puts a new account into the kubeconfig, and deletes the one that it had."""
        old, self.account = self.account, f"sveltos-{secrets.token_hex(4)}"
        text = kubeconfig(self._cluster, account_token(self._kube, "default", self.account), server=server)
        self.management.patch(*self._secret, {"stringData": {self._key: text}})
        if old:
            self._kube.delete("ServiceAccount", "default", old)
            self._kube.delete("rbac.authorization.k8s.io/v1/ClusterRoleBinding", None, f"default-{old}")

    def profile_spec(self, release, chart=None, **fields):
        entry = {"releaseNamespace": release.ns, "releaseName": release.name, "chartVersion": "1.0.0", **(chart or {})}
        return {"clusterSelector": {"matchLabels": self.labels}, "helmCharts": [entry], **fields}

    def summaries(self):
        return self.management.list(SUMMARY, self.ns)
