"""Users with fewer rights than the administrator, and their credentials."""

import base64
import json

import yaml

from harness.process import run

RBAC = "rbac.authorization.k8s.io"


def grant(kube, ns, subject, resources, verbs=("*",), groups=("",)):
    """Gives a user, or a ServiceAccount by its user name, rights on resources of `ns`."""
    name = subject.replace(":", "-")
    rules = [{"apiGroups": list(groups), "resources": list(resources), "verbs": list(verbs)}]
    kube.create(f"{RBAC}/v1/Role", ns, name, {"rules": rules})
    role = {"apiGroup": RBAC, "kind": "Role", "name": name}
    kube.create(f"{RBAC}/v1/RoleBinding", ns, name, {"roleRef": role, "subjects": [{"kind": "User", "name": subject}]})


def service_account(kube, ns, name):
    """(user name, token) of a new ServiceAccount."""
    kube.create("ServiceAccount", ns, name)
    answer = kube.request("POST", f"/api/v1/namespaces/{ns}/serviceaccounts/{name}/token", {"spec": {}})
    return f"system:serviceaccount:{ns}:{name}", answer["status"]["token"]


def client_certificate(ca_folder, folder, user, *groups):
    """A kubeconfig's fields for a certificate that `ca_folder` signs; with None, it signs itself."""
    key, certificate = folder / f"{user}.key", folder / f"{user}.crt"
    signer = ["-CA", ca_folder / "ca.crt", "-CAkey", ca_folder / "ca.key"] if ca_folder else []
    run(
        [
            *("openssl", "req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-subj", f"/CN={user}" + "".join(f"/O={group}" for group in groups), "-addext", "extendedKeyUsage=clientAuth", *signer),
            *("-keyout", key, "-out", certificate),
        ]
    )
    return {"client-certificate": str(certificate), "client-key": str(key)}


def write_kubeconfig(cluster, path, user):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = user
    endpoint = config["clusters"][0]["cluster"]
    endpoint["certificate-authority"] = str(cluster.folder / endpoint["certificate-authority"])
    path.write_text(json.dumps(config))
    return str(path)


def write_contexts(cluster, path, contexts, aliases=False):
    """`contexts` has for each name what differs from the administrator's: "namespace", "server" or "user".

    Unless they are `aliases`, each has a CA text of its own, so that belay takes it for another cluster.
    """
    own = json.loads(run(["kubectl", "config", "view", "--flatten", "-o", "json", "--kubeconfig", cluster.kubeconfig]).stdout)
    endpoint, user = own["clusters"][0]["cluster"], own["users"][0]["user"]
    config = {"clusters": [], "users": [], "contexts": []}
    for name, changes in contexts.items():
        ca = base64.b64decode(endpoint["certificate-authority-data"]) + (b"" if aliases else name.encode())
        fields = {"server": changes.get("server", endpoint["server"]), "certificate-authority-data": base64.b64encode(ca).decode()}
        config["clusters"].append({"name": name, "cluster": fields})
        config["users"].append({"name": name, "user": changes.get("user", user)})
        config["contexts"].append({"name": name, "context": {"cluster": name, "user": name, "namespace": changes.get("namespace", "")}})
    path.write_text(yaml.safe_dump(config))
    return str(path)
