"""Stands between a client and the API server, to throttle requests, hold answers back and expire watches.

It also plays an access proxy, which knows tokens that the cluster does not.
"""

import copy
import http.client
import json
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import yaml

RELAYED = ("Content-Encoding", "Content-Type", "Retry-After", "Warning")
TOO_MANY = json.dumps({"kind": "Status", "code": 429, "reason": "TooManyRequests", "message": "too many requests"})
EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}})


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.upstream = http.client.HTTPSConnection(self.server.upstream, context=self.server.trust)
        try:
            super().handle()
        except (OSError, http.client.HTTPException):
            pass  # One side was killed, and the other sees its connection close.
        finally:
            self.upstream.close()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.throttling:
            self.server.dealt["429 answers"] += 1
            return self.answer(429, TOO_MANY.encode(), [("Retry-After", "1")])
        path = self.path.removeprefix(self.server.prefix)
        self.upstream.putrequest(self.command, path, skip_host=True, skip_accept_encoding=True)
        for name, value in self.server.vouch(self.headers):
            self.upstream.putheader(name, value)
        self.upstream.endheaders(body)
        response = self.upstream.getresponse()
        if "watch=true" in self.path and response.status == 200:
            return self.stream(response)
        body = response.read()
        self.server.before_answer(self.command, unquote(self.path))
        return self.answer(response.status, body, [each for each in response.getheaders() if each[0] in RELAYED])

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def answer(self, status, body, headers):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, response):
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        self.deaf = False
        self.server.watches.add(self)
        try:
            for line in response:
                with self.server.lock:
                    if self.deaf:
                        self.server.dealt["watch events withheld"] += 1
                    else:
                        self.wfile.write(line)
        finally:
            self.server.watches.discard(self)

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), Relay)
        certificate = cluster.folder / "certs/apiserver.crt"
        self._config = yaml.safe_load(cluster.kubeconfig.read_text())
        endpoint = self._config["clusters"][0]["cluster"]
        self.upstream = urlsplit(endpoint["server"]).netloc
        self.trust = ssl.create_default_context(cafile=certificate)
        endpoint.update({"server": f"https://127.0.0.1:{self.server_port}", "certificate-authority": str(certificate)})
        identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        identity.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self.socket = identity.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.throttling = False
        self.prefix = ""
        # Token to the user and the groups that it is let in as.
        self.identities = {}
        # Called with the method and the path once the API server has answered. The client waits until it returns.
        self.before_answer = lambda method, path: None
        self.watches, self.lock, self.dealt = set(), threading.Lock(), Counter()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def vouch(self, headers):
        identity = self.identities.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if not identity:
            return headers.items()
        user, *groups = identity
        own = [("Authorization", f"Bearer {self._config['users'][0]['user']['token']}"), ("Impersonate-User", user)]
        kept = [each for each in headers.items() if not each[0].lower().startswith(("authorization", "impersonate-"))]
        return kept + own + [("Impersonate-Group", group) for group in groups]

    def write_kubeconfig(self, path, **user):
        config = copy.deepcopy(self._config)
        config["clusters"][0]["cluster"]["server"] += self.prefix
        config["users"][0]["user"] = user or config["users"][0]["user"]
        path.write_text(json.dumps(config))
        return path

    def deafen_watches(self):
        """The open watches miss every event from now on. Returns them, for `expire`."""
        watches = self.watches.copy()
        for watch in watches:
            watch.deaf = True
        return watches

    def expire(self, watches):
        with self.lock:
            for watch in watches & self.watches:
                try:
                    watch.wfile.write(EXPIRED.encode() + b"\n")
                except OSError:
                    continue  # The agent had left it.
                self.dealt["watches expired"] += 1
                self.watches.discard(watch)


@pytest.fixture
def proxy(cluster):
    proxy = Proxy(cluster)
    yield proxy
    proxy.close()
