"""The gRPC API as any client sees it, through grpcurl and reflection."""

import base64
import json

import pytest
import yaml

from harness.belay import SYSTEM
from harness.process import TOOLS, Background, environment, eventually, run
from harness.users import client_certificate, grant, service_account, write_kubeconfig

SERVICE = "belay.v1.BelayService"


class Api:
    def __init__(self, agent, kube, token, folder):
        self.token = token
        annotations = kube.get("Lease", SYSTEM, "belay")["metadata"]["annotations"]
        (folder / "ca.crt").write_text(annotations["belay.dev/ca-bundle"])
        self._program = [TOOLS / "grpcurl", "-cacert", folder / "ca.crt"]
        self.address = annotations["belay.dev/grpc-address"]

    def command(self, method, *flags):
        authorization = ["-H", f"authorization: Bearer {self.token}"] if self.token else []
        return [*self._program, *authorization, *flags, self.address, method if "/" in method else f"{SERVICE}/{method}"]

    def _run(self, method, request, flags, expect):
        return run(self.command(method, "-d", "@", *flags), environment(), expect, json.dumps(request))

    def call(self, method, *flags, **request):
        """Every message of the answer."""
        text, messages = self._run(method, request, flags, 0).stdout.strip(), []
        while text:
            message, end = json.JSONDecoder().raw_decode(text)
            messages.append(message)
            text = text[end:].strip()
        return messages

    def failure(self, method, *flags, **request):
        """What grpcurl prints of a call that fails, trailers included."""
        result = self._run(method, request, ["-v", *flags], None)
        assert result.returncode != 0, result.output
        return result.output

    def methods(self):
        listing = run([*self._program, self.address, "list", SERVICE], environment()).stdout
        return [line.rsplit(".", 1)[1] for line in listing.split()]


@pytest.fixture
def api(agent, kube, cluster, tmp_path):
    token = yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]
    return Api(agent, kube, token, tmp_path)


def named(release):
    return {"namespace": release.ns, "name": release.name}


def apply_spec(release, **values):
    def encode(data):
        return base64.b64encode(data).decode()

    paths = [path for path in release.chart.rglob("*") if path.is_file()]
    files = {str(path.relative_to(release.chart)): encode(path.read_bytes()) for path in paths}
    return {"chart": {"folder": {"files": files}}, "values": [encode(json.dumps(values).encode())]}


def test_grpcurl_drives_an_apply(api, release):
    request = {**named(release), "spec": apply_spec(release, pvc=True), "options": {"idempotencyKey": "first"}}

    stream = [message["operation"] for message in api.call("Apply", **request)]

    assert stream[-1]["state"] == "STATE_SUCCEEDED"
    assert any("progress" in operation for operation in stream)
    assert api.call("GetRelease", **named(release))[0]["release"]["level"] == "Protected"
    assert api.call("Apply", **request)[-1]["operation"]["id"] == stream[-1]["id"]
    assert "AlreadyExists" in api.failure("Apply", **{**request, "spec": apply_spec(release, message="other")})
    assert release.statuses() == {1: "deployed"}


def test_a_refusal_has_a_code_and_a_reason(api, protected):
    before = protected.snapshot()

    dropped = api.failure("Apply", **named(protected), spec=apply_spec(protected, pvc=False))
    stale = api.failure("LetGo", **named(protected), options={"planDigest": "of another plan"})

    assert "FailedPrecondition" in dropped and "belay-reason: REASON_DATA_AT_RISK" in dropped
    assert "belay-reason: REASON_PLAN_CHANGED" in stale
    assert "NotFound" in api.failure("GetRelease", namespace=protected.ns, name="absent")
    assert "InvalidArgument" in api.failure("GetRelease", namespace=protected.ns, name="--all")
    assert protected.snapshot() == before


def test_no_method_answers_without_an_identity(api):
    methods = api.methods()
    assert {"Apply", "ExportJournal", "Diagnose"} <= set(methods)

    api.token = None
    for method in methods:
        assert "Unauthenticated" in api.failure(method), method
    assert api.call("grpc.health.v1.Health/Check", service=SERVICE) == [{"status": "SERVING"}]
    api.token = "not a token"
    assert "Unauthenticated" in api.failure("ListReleases")


def test_a_caller_without_rights_gets_nothing(api, protected, kube):
    operation = api.call("Permit", **named(protected), spec={"duration": "1s"})[-1]["operation"]["id"]
    before = protected.snapshot()
    user, api.token = service_account(kube, protected.ns, "stranger")

    changes = ("Apply", "Rollback", "Recover", "Permit", "LetGo", "Delete")
    for method in ("GetRelease", "GetHistory", "DiffRevisions", *changes):
        assert "PermissionDenied" in api.failure(method, **named(protected)), method
    for method in ("ListReleases", "WatchReleases", "ListOperations"):
        assert "PermissionDenied" in api.failure(method, namespace=protected.ns), method
    for method in ("ExportJournal", "ImportJournal", "VerifyJournal"):
        assert "PermissionDenied" in api.failure(method), method
    for method in ("GetOperation", "WatchOperation", "CancelOperation"):
        assert "NotFound" in api.failure(method, id=operation), method
    assert "PermissionDenied" in api.failure("Plan", **named(protected), recover={})
    assert "PermissionDenied" in api.failure("ListReleases", "-H", "impersonate-user: admin")
    assert api.call("ListReleases") == api.call("ListOperations") == [{}]

    grant(kube, protected.ns, user, ["secrets"], ["get", "list"])
    listed = eventually(lambda: api.call("ListReleases")[0].get("releases"))
    assert [each["name"] for each in listed] == [protected.name]
    for method, spec in {"Permit": {"duration": "60s"}, "LetGo": {}, "Delete": {}}.items():
        assert "PermissionDenied" in api.failure(method, **named(protected), spec=spec), method
    assert protected.snapshot() == before


def test_lists_are_paged_filtered_and_watched(api, agent, new_release, ns):
    releases = sorted((new_release() for _ in range(3)), key=lambda release: release.name)
    for release in releases:
        release.install(pvc=release is releases[1])
    agent.await_protected(releases[1])
    eventually(lambda: len(api.call("ListReleases", namespace=ns)[0]["releases"]) == 3)

    (first,) = api.call("ListReleases", namespace=ns, pageSize=2)
    (second,) = api.call("ListReleases", namespace=ns, pageSize=2, pageToken=first["next_page_token"])
    (guarded,) = api.call("ListReleases", namespace=ns, levels=["Protected"])

    assert [each["name"] for each in first["releases"] + second["releases"]] == [each.name for each in releases]
    assert "next_page_token" not in second
    assert [each["name"] for each in guarded["releases"]] == [releases[1].name]
    assert "InvalidArgument" in api.failure("ListReleases", states=["fine"])

    watch = Background(api.command("WatchReleases", "-d", json.dumps({"namespace": ns})), environment())
    try:
        eventually(lambda: releases[2].name in watch.output)
        releases[0].uninstall()
        eventually(lambda: '"state": "removed"' in watch.output)
    finally:
        watch.kill()


def test_each_kind_of_credential_reaches_the_agent(api, belay, release, cluster, kube, tmp_path):
    account, token = service_account(kube, release.ns, "deployer")
    credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}}
    plugin = {"apiVersion": credential["apiVersion"], "interactiveMode": "Never", "command": "echo"}
    certified = client_certificate(cluster.folder / "client-ca", tmp_path, "certified")
    for user in (account, "certified"):
        grant(kube, release.ns, user, ["secrets", "configmaps"])

    for user, fields in (
        (account, {"token": token}),
        (account, {"exec": {**plugin, "args": [json.dumps(credential)]}}),
        ("certified", certified),
    ):
        belay.env["KUBECONFIG"] = write_kubeconfig(cluster, tmp_path / "kubeconfig", fields)
        applied = belay.on(release, "apply", release.chart, "--set", "deployment=false", "--yes", "-o", "json")
        operation = api.call("GetOperation", id=json.loads(applied.stdout)["id"])[0]["operation"]
        assert (operation["user"], operation["state"]) == (user, "STATE_SUCCEEDED")

    api.token = None
    unsigned = client_certificate(None, tmp_path, "admin")
    flags = ("-cert", unsigned["client-certificate"], "-key", unsigned["client-key"], "-connect-timeout", "1")
    assert release.name not in api.failure("ListReleases", *flags)
