"""Argo CD's real cmp-server, repo-server and application controller, with Redis and a Git repository."""

import base64
import copy
import hashlib
import io
import json
import shutil
import socket
import tarfile

import yaml

from harness.argocd import DEPLOY, HOME, OPTIONS, Application
from harness.belay import free_ports
from harness.engines import account_token, kubeconfig
from harness.process import BELAY, TOOLS, Background, environment, eventually, run

WAVE = "argocd.argoproj.io/sync-wave"


def kustomize_program(folder):
    """kubectl has Kustomize built in."""
    program = folder / "kustomize"
    program.write_text(f'#!/bin/sh\nshift\nexec "{TOOLS}/kubectl" kustomize "$@"\n')
    program.chmod(0o755)
    return program


def without_belays(item):
    """An object without the two annotations that the plugin may add."""
    item = copy.deepcopy(item)
    annotations = item["metadata"].pop("annotations", None) or {}
    if others := {key: value for key, value in annotations.items() if key not in (WAVE, OPTIONS)}:
        item["metadata"]["annotations"] = others
    return item


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Programs:
    """Runs `argocd` in its several roles."""

    def __init__(self, argocd, folder):
        self._argocd, self.folder = argocd, folder
        self.running = {}
        for name in ("bin", "plugins", "work"):
            (folder / name).mkdir()
        (folder / "bin/belay").symlink_to(BELAY)
        (folder / "bin/helm").symlink_to(TOOLS / "helm4")

    def start(self, role, *flags, key=None, **variables):
        env = environment(
            ARGOCD_BINARY_NAME=f"argocd-{role}",
            ARGOCD_PLUGINSOCKFILEPATH=self.folder / "plugins",
            HOME=self.folder,
            TMPDIR=self.folder / "work",
            **variables,
        )
        env["PATH"] = f"{self.folder / 'bin'}:{env['PATH']}"
        self.running[key or role] = Background([self._argocd, "--logformat=text", *flags], env)

    def start_plugin(self, name="belay", *flags, **variables):
        """deploy/argocd/plugin.yaml under another name and with more flags. Returns its socket."""
        plugin = yaml.safe_load((DEPLOY / "plugin.yaml").read_text())
        plugin["metadata"]["name"] = name
        plugin["spec"]["generate"]["args"] += flags
        home = self.folder / name
        home.mkdir()
        (home / "plugin.yaml").write_text(yaml.safe_dump(plugin))
        self.start("cmp-server", f"--config-dir-path={home}", key=name, ARGOCD_CMP_WORKDIR=home, **variables)
        path = self.folder / f"plugins/{name}.sock"
        eventually(path.exists, timeout=60)
        return path

    def stop(self):
        for name, process in self.running.items():
            process.kill()
            (self.folder / f"{name}.log").write_text(process.output)


# The fields of Argo CD's plugin service that the tests use.
PROTOCOL = """
syntax = "proto3";
package plugin;
service ConfigManagementPluginService { rpc GenerateManifest(stream Piece) returns (Manifests); }
message Piece { Metadata metadata = 1; File file = 2; }
message Metadata { string path = 2; string checksum = 3; int64 size = 4; repeated Variable env = 5; }
message Variable { string name = 1; string value = 2; }
message File { bytes chunk = 1; }
message Manifests { repeated string manifests = 1; }
"""


def generate(path, folder, scratch, **variables):
    """Sends `folder` to the cmp-server whose socket is at `path`, as the repo-server does."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", dereference=True) as archive:
        archive.add(folder, "app")
    data = buffer.getvalue()
    env = [{"name": name, "value": value} for name, value in variables.items()]
    pieces = [{"metadata": {"path": "app", "checksum": hashlib.sha256(data).hexdigest(), "size": len(data), "env": env}}]
    pieces += [{"file": {"chunk": base64.b64encode(data[at : at + 65536]).decode()}} for at in range(0, len(data), 65536)]
    (scratch / "plugin.proto").write_text(PROTOCOL)
    command = ["grpcurl", "-plaintext", "-max-msg-sz", 100 << 20, "-import-path", scratch, "-proto", "plugin.proto", "-d", "@"]
    command += [f"unix://{path}", "plugin.ConfigManagementPluginService/GenerateManifest"]
    answer = run(command, environment(), stdin="\n".join(map(json.dumps, pieces)))
    return [json.loads(text) for text in json.loads(answer.stdout)["manifests"]]


def start_argocd(programs, redis, cluster, kube):
    redis_port, repo_port, repo_metrics, controller_metrics = free_ports(4)
    labels = {"metadata": {"labels": {"app.kubernetes.io/part-of": "argocd"}}}
    kube.create("ConfigMap", HOME, "argocd-cm", labels)
    kube.create("Secret", HOME, "argocd-secret", {**labels, "stringData": {"server.secretkey": "test"}})
    everywhere = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }
    kube.create("argoproj.io/v1alpha1/AppProject", HOME, "default", {"spec": everywhere})
    folder = programs.folder
    (folder / "controller").write_text(kubeconfig(cluster, account_token(kube, HOME, "argocd-application-controller"), HOME))

    programs.running["redis"] = Background([redis, "--bind", "127.0.0.1", "--port", redis_port, "--save", ""], environment(), cwd=folder)
    eventually(lambda: listens(redis_port))
    cache = f"--redis=127.0.0.1:{redis_port}"
    programs.start(
        "repo-server",
        *(cache, "--disable-tls", "--client-ca-path=", "--address=127.0.0.1", f"--port={repo_port}"),
        *("--metrics-address=127.0.0.1", f"--metrics-port={repo_metrics}"),
        ARGOCD_GPG_ENABLED="false",
        ARGOCD_ASK_PASS_SOCK=folder / "ask-pass.sock",
    )
    eventually(lambda: listens(repo_port), timeout=60)
    programs.start(
        "application-controller",
        *(cache, f"--repo-server=127.0.0.1:{repo_port}", "--repo-server-plaintext", f"--metrics-port={controller_metrics}"),
        "--repo-error-grace-period-seconds=0",
        KUBECONFIG=folder / "controller",
        ARGOCD_FAKE_IN_CLUSTER="true",
    )


class GitApplication(Application):
    """An Application that the real controller serves, from a repository of its own."""

    def __init__(self, kube, destination, folder, plugin=None):
        super().__init__(kube, destination)
        self.repository = folder / self.name
        self.source = {"repoURL": f"file://{self.repository}", "path": "app", "targetRevision": "main"}
        if plugin:
            self.source["plugin"] = {"name": plugin}
        self.repository.mkdir()
        self._git("init", "--initial-branch=main")

    def _git(self, *arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return run(["git", "-C", self.repository, *author, *arguments], environment()).stdout.strip()

    def commit(self, *objects):
        """As a chart for the plugin, and otherwise as plain manifests. Returns the commit."""
        folder = self.repository / "app"
        shutil.rmtree(folder, ignore_errors=True)
        manifests = folder / "templates" if "plugin" in self.source else folder
        manifests.mkdir(parents=True)
        (manifests / "all.yaml").write_text(yaml.safe_dump_all(objects))
        if "plugin" in self.source:
            (folder / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")
        self.objects = list(objects)
        self._git("add", "--all")
        self._git("commit", "--message=change")
        if self.get():
            self.refresh()
        return self._git("rev-parse", "HEAD")

    def refresh(self):
        self.patch(metadata={"annotations": {"argocd.argoproj.io/refresh": "hard"}})

    def await_status(self, check):
        def reached():
            status = self.get().get("status", {})
            assert check(status), json.dumps({**status, "resources": None}, indent=1)
            return status

        return eventually(reached, timeout=60)

    def await_synced(self, commit):
        return self.await_status(lambda status: [each["revision"] for each in status.get("history", [])][-1:] == [commit])

    def await_condition(self, kind, text):
        def has(status):
            return any(each["type"] == kind and text in each["message"] for each in status.get("conditions", []))

        return self.await_status(has)

    def await_gone(self):
        def gone():
            found = self.get()
            assert not found, (found["metadata"], found["status"].get("conditions"))
            return True

        eventually(gone, timeout=120)
