"""What real charts hold passes, and what is past a limit is refused by a message that names the limit."""

import base64
import http.client
import json
import ssl

import pytest
import yaml
from test_api import api, apply_spec, named  # noqa: F401

from harness.belay import assert_refused
from harness.charts import copy_chart
from harness.deploy import Deployer
from harness.process import Background, environment, eventually

LARGE = {f"field{i}": {"type": "string", "description": f"What field {i} is for. " * 12} for i in range(4400)}
# Go writes this back as 18446744073709552000, which no 64-bit integer holds.
UINT64 = {"count": {"type": "integer", "maximum": 2**64 - 1}}


def crd_text(group, properties):
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": properties}}
    return yaml.safe_dump(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"larges.{group}"},
            "spec": {"group": group, "scope": "Cluster", "names": {"kind": "Large", "plural": "larges"}, "versions": [version]},
        }
    )


@pytest.mark.parametrize(
    "folder, properties",
    [("templates", LARGE), ("crds", LARGE), ("templates", UINT64)],
    ids=["1.4 MB template", "1.4 MB under crds", "uint64 maximum"],
)
def test_a_real_sized_crd_is_applied_journaled_and_guarded(agent, belay, release, kube, tmp_path, folder, properties):
    group = f"{release.name}.example.com"
    text = crd_text(group, properties)
    assert properties is not LARGE or len(text) > 1_400_000
    chart = copy_chart(tmp_path / "app", files={f"{folder}/large.yaml": text})
    crd = ("CustomResourceDefinition", None, f"larges.{group}")

    assert Deployer(belay, release, tmp_path).apply(chart=chart, pvc=False)["state"] == "STATE_SUCCEEDED"
    agent.await_protected(release)
    eventually(lambda: "belay refused" in kube.refusal(*crd, dryRun="All"))

    assert_refused(kube.refusal(*crd), release)
    # The floor refuses too, but only the webhook journals a refusal.
    eventually(lambda: any(crd[2] in event["what"] for event in belay.events(release, "refusal")))
    belay.permit(release)
    assert kube.refusal(*crd) == ""


def test_an_oversized_review_is_refused_before_its_body_is_sent(agent):
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", agent.webhook_port, context=tls, timeout=60)

    connection.request("POST", "/", headers={"Content-Length": str((16 << 20) + 1)})
    response = connection.getresponse()

    assert (response.status, response.read()) == (413, b"the body is longer than 16777216 bytes\n")


def test_an_oversized_request_is_refused(api, release):  # noqa: F811
    def zeros(size):
        return base64.b64encode(bytes(size)).decode()

    for spec, limit in (
        ({"chart": {"archive": zeros(32 << 20)}}, str(32 << 20)),
        ({"values": [zeros((8 << 20) + 1)]}, "larger than 8 MiB"),
        ({"set": ["a=" + "b" * (100 << 10)]}, "longer than 100 KiB"),
        ({"set": ["a=b"] * 1001}, "more than 1000 values files and --set flags"),
        ({"timeout": "86401s"}, "24 hours"),
    ):
        assert limit in api.failure("Apply", **named(release), spec={**apply_spec(release), **spec})
    options = {"idempotencyKey": "k" * 129}
    assert "128 bytes" in api.failure("Apply", **named(release), spec=apply_spec(release), options=options)
    assert release.statuses() == {}


def test_an_overlong_permit_or_delete_is_refused(api, protected):  # noqa: F811
    before = protected.snapshot()

    assert "30 days" in api.failure("Permit", **named(protected), spec={"duration": f"{30 * 86400 + 1}s"})
    assert "24 hours" in api.failure("Delete", **named(protected), spec={"timeout": "86401s"})

    assert protected.snapshot() == before


def test_a_token_with_many_groups_reaches_the_cluster_and_a_longer_one_does_not(api):  # noqa: F811
    api.token = "t" * (15 << 10)
    assert "the cluster does not accept this token" in api.failure("ListReleases")
    api.token = "t" * (16 << 10)
    assert "at most 16 KiB" in api.failure("ListReleases")


def test_an_oversized_password_is_refused(belay, release):
    arguments = ("app", "--repo", "https://charts.invalid", "--username", "ann", "--password-stdin", "--yes")

    result = belay.on(release, "apply", *arguments, stdin="p" * ((1 << 20) + 1), expect=None)

    assert result.returncode != 0 and "longer than 1048576 bytes" in result.output


def test_a_ninth_open_operation_is_refused(api, release):  # noqa: F811
    # With no node the first apply waits for its Deployment, and the others wait for it.
    request = {**named(release), "spec": {**apply_spec(release), "wait": True}}
    callers = [Background(api.command("Apply", "-d", json.dumps(request)), environment()) for _ in range(8)]
    try:
        eventually(lambda: len(api.call("ListOperations", **named(release))[0].get("operations", [])) == 8)
        assert "at most 8 for a release" in api.failure("Apply", **request)
    finally:
        for caller in callers:
            caller.kill()
