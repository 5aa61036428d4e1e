"""A real S3 server, SeaweedFS, on loopback. It refuses every request that is not signed with its one key."""

import http.client
import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path

from harness.belay import free_ports
from harness.process import Background, environment, eventually, run

REGION = "eu-west-1"


class S3:
    def __init__(self, folder):
        self.folder = folder
        # With characters that must not be read as part of a URL.
        self.key_id, self.secret = "belay-test", f"a/b+c:{secrets.token_hex(12)}"
        identity = {"name": "belay", "credentials": [{"accessKey": self.key_id, "secretKey": self.secret}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (folder / "data").mkdir()
        self.ca_file = folder / "tls.crt"
        subject = ("-subj", "/CN=s3", "-addext", "subjectAltName=IP:127.0.0.1")
        key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", folder / "tls.key")
        run(["openssl", "req", "-x509", *key, *subject, "-out", self.ca_file])
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")] + ["s3.port.https"]
        ports = dict(zip(names, free_ports(len(names))))
        # No flag moves these.
        self._sockets = [Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock") for name, port in ports.items() if "grpc" in name]
        self.port = ports["s3.port"]
        self.endpoint, self.tls_endpoint = f"http://127.0.0.1:{self.port}", f"https://127.0.0.1:{ports['s3.port.https']}"
        flags = {
            **ports,
            # Left to itself it listens on the machine's outer address, and also serves an Iceberg catalog and IAM.
            **{"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false", "s3.port.iceberg": 0, "s3.iam": "false"},
            **{"dir": folder / "data", "filer.localSocket": folder / "f.sock", "s3.localSocket": folder / "s.sock"},
            **{"s3": "true", "s3.config": folder / "s3.json", "s3.cert.file": self.ca_file, "s3.key.file": folder / "tls.key"},
            **{"master.peers": "none", "master.volumeSizeLimitMB": 256, "volume.max": 64, "volume.minFreeSpace": "100MiB"},
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        self.process = Background(command, environment(HOME=folder), cwd=folder)
        self.bucket = "backups"

    def remove(self):
        self.process.kill()
        shutil.rmtree(self.folder)
        for socket in self._sockets:
            socket.unlink(missing_ok=True)

    def await_ready(self):
        def stores():
            if not self.process.running:
                raise RuntimeError(self.process.output[-4000:])
            self.request("PUT", f"/{self.bucket}")
            return self.request("PUT", f"/{self.bucket}/ready", b"x")[0] == 200

        eventually(stores, timeout=120)
        unsigned = http.client.HTTPConnection("127.0.0.1", self.port)
        unsigned.request("GET", f"/{self.bucket}/ready")
        assert unsigned.getresponse().status == 403
        unsigned.close()

    def request(self, method, path, body=None):
        """(status, body). The parameters in `path` must be sorted and escaped."""
        signing = ("--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{self.key_id}:{self.secret}")
        headers = ("-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Type: application/octet-stream")
        sending = () if body is None else ("--data-binary", "@-")
        command = ["curl", "-s", "-w", "%{http_code}", "-X", method, *signing, *headers, *sending, self.endpoint + path]
        output = subprocess.run(command, input=body or b"", capture_output=True, env=environment(), timeout=120).stdout
        return int(output[-3:]), output[:-3]

    def keys(self, prefix):
        """Of the first 1,000 objects below the prefix, without it."""
        status, text = self.request("GET", f"/{self.bucket}?list-type=2&prefix={prefix.replace('/', '%2F')}%2F")
        assert status == 200, text
        return sorted(re.findall(rf"<Key>{prefix}/(.*?)</Key>", text.decode()))

    def get(self, key):
        status, body = self.request("GET", f"/{self.bucket}/{key}")
        assert status == 200, body
        return body

    def put(self, key, body):
        status, text = self.request("PUT", f"/{self.bucket}/{key}", body)
        assert status == 200, text

    def put_many(self, pattern):
        """An object for each key that curl makes of a pattern such as a/[1-9]."""
        signing = ("--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{self.key_id}:{self.secret}")
        sending = ("-X", "PUT", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Type: text/plain", "-d", "")
        run(["curl", "-sf", "--fail-early", *signing, *sending, f"{self.endpoint}/{self.bucket}/{pattern}"], environment())
