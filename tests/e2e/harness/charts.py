"""Chart folders made for one test, and local servers that publish them."""

import base64
import functools
import http.server
import json
import shutil
import socket
import threading

from harness.belay import free_ports
from harness.process import CHARTS, TOOLS, Background, environment, eventually


def copy_chart(folder, version="1.0.0", app_version="1", files=None):
    """charts/app at another version, with more files."""
    shutil.copytree(CHARTS / "app", folder)
    metadata = {"apiVersion": "v2", "name": "app", "version": version, "appVersion": app_version}
    for path, text in {"Chart.yaml": json.dumps(metadata), **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def crd_of(group, kind, **schema):
    """The text of a CRD whose instances may have any fields."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, **schema}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return json.dumps({**header, "metadata": {"name": f"{names['plural']}.{group}"}, "spec": spec})


def package(helm, chart, destination):
    return helm.run("package", chart, "-d", destination).stdout.split(": ")[-1].strip()


class Repository:
    """Serves `folder` over HTTP. With a `login` of "user:password", it insists on that."""

    def __init__(self, helm, folder, login=None):
        wanted = login and "Basic " + base64.b64encode(login.encode()).decode()

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                if wanted and self.headers["Authorization"] != wanted:
                    self.send_error(401)
                else:
                    super().do_GET()

            def log_message(self, *_):
                pass

        folder.mkdir()
        self.helm, self.folder = helm, folder
        handler = functools.partial(Handler, directory=folder)
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.arguments = ["app", "--repo", self.url]
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def publish(self, chart):
        package(self.helm, chart, self.folder)
        self.helm.run("repo", "index", self.folder)

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Registry:
    """An OCI registry with no TLS."""

    def __init__(self, helm, folder):
        folder.mkdir()
        self.helm, self.folder = helm, folder
        (port,) = free_ports(1)
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
            "http": {"addr": f"127.0.0.1:{port}"},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        self._process = Background([TOOLS / "docker-registry", "serve", folder / "config.yaml"], environment())
        self.url = f"oci://127.0.0.1:{port}/charts"
        self.arguments = [f"{self.url}/app", "--plain-http"]

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        eventually(listening)

    def publish(self, chart):
        self.helm.run("push", package(self.helm, chart, self.folder), self.url, "--plain-http")

    def close(self):
        self._process.kill()
