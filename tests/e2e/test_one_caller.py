"""Whatever one caller sends, the agent stays small and says which limit was passed. No crash leaves values behind."""

import base64
import gzip
import io
import json
import socket
import ssl
import struct
import tarfile
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest
from test_api import SERVICE, api, apply_spec, named  # noqa: F401

from harness.charts import copy_chart, crd_of
from harness.deploy import Deployer, HelmSwitch
from harness.process import eventually

# ruff: noqa: F811

MIB = 1 << 20
PLAN, LIST = f"/{SERVICE}/Plan", f"/{SERVICE}/ListReleases"
HEALTH, REFLECTION = "/grpc.health.v1.Health/Check", "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
ALIASES = "a: &a " + "x" * 100_000 + "\nb: [" + "*a, " * 25_000 + "]\n"
MAP = "kind: ConfigMap\napiVersion: v1\nmetadata: {name: large%s}\n"


@pytest.fixture(autouse=True)
def small_agent(request):
    agent = request.getfixturevalue("agent") if "agent" in request.fixturenames else None
    yield
    if agent:
        print(f"the agent's peak: {agent.mebibytes('VmHWM'):.0f} MiB")
        assert agent.mebibytes("VmHWM") < 128


def field(number, data):
    """A length-delimited field of Protocol Buffers."""
    length, size = b"", len(data)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


def send(agent, path, message, token=None, compressed=False):
    """Makes one call with these bytes as its message, which grpcurl cannot. Returns the answer's header blocks."""

    def frame(kind, flags, stream, payload=b""):
        connection.sendall(struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload)

    def literal(text):
        assert len(text) < 127
        return bytes([len(text)]) + text.encode()

    headers = {":method": "POST", ":scheme": "https", ":path": path, ":authority": "belay", "te": "trailers"}
    headers |= {"content-type": "application/grpc"} | ({"grpc-encoding": "gzip"} if compressed else {})
    headers |= {"authorization": f"Bearer {token}"} if token else {}
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    with tls.wrap_socket(socket.create_connection(("127.0.0.1", agent.grpc_port), timeout=120)) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        frame(4, 0, 0)
        frame(1, 4, 1, b"".join(b"\0" + literal(name) + literal(value) for name, value in headers.items()))
        rest, windows, answer = memoryview(struct.pack(">BI", compressed, len(message)) + message), [65535, 65535], b""
        incoming = connection.makefile("rb")
        while True:
            while size := min(len(rest), 16384, *windows):
                frame(0, int(size == len(rest)), 1, bytes(rest[:size]))
                rest, windows = rest[size:], [window - size for window in windows]
            head = incoming.read(9)
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            payload = incoming.read(int.from_bytes(head[:3], "big"))
            if kind in (4, 6) and not flags & 1:
                frame(kind, 1, 0, payload if kind == 6 else b"")
            elif kind == 8:
                windows[stream] += int.from_bytes(payload, "big")
            elif kind == 1:
                answer += payload
            if kind == 3:
                return f"the stream was reset with code {payload.hex()}"
            if kind == 1 and flags & 1:
                return unquote(answer.decode("latin-1"))


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: call(), range(count)))


def test_a_caller_with_no_token_has_nothing_read(agent):
    large, bomb = field(1, bytes(30 * MIB)), gzip.compress(field(1, bytes(200 * MIB)), 1)
    for path in (PLAN, LIST, f"/{SERVICE}/Apply", f"/{SERVICE}/ImportJournal"):
        assert all("bearer token" in answer for answer in at_once(8, lambda path=path: send(agent, path, large)))
    assert "bearer token" in send(agent, PLAN, bomb, compressed=True)
    for path in (HEALTH, REFLECTION):
        assert all("limit of 4096 bytes" in answer for answer in at_once(8, lambda path=path: send(agent, path, large)))
        assert "limit of 4096 bytes" in send(agent, path, gzip.compress(field(1, bytes(MIB))), compressed=True)


def test_large_requests_are_read_one_at_a_time_and_refused_by_their_limit(agent, api, release):
    def plan(spec):
        return field(1, release.ns.encode()) + field(2, release.name.encode()) + field(3, spec)

    for path, message, count, words in (
        (PLAN, plan(field(2, bytes(30 * MIB))), 4, "limit of 28 MiB"),
        (PLAN, plan(field(2, bytes(27 * MIB))), 4, "larger than 8 MiB"),
        (PLAN, plan(field(3, b"") * (10 * MIB)), 1, "limit of 28 MiB"),
        (PLAN, plan(field(2, bytes(150 * MIB))), 1, f"limit of {32 * MIB} bytes"),
        (LIST, field(1, bytes(30 * MIB)), 8, f"limit of {MIB} bytes"),
    ):
        for answer in at_once(count, lambda path=path, message=message: send(agent, path, message, api.token)):
            assert words in answer
    bomb = gzip.compress(plan(field(2, bytes(200 * MIB))), 1)
    assert f"limit of {32 * MIB} bytes" in send(agent, PLAN, bomb, api.token, compressed=True)
    assert "has no chart" in send(agent, PLAN, gzip.compress(plan(b"")), api.token, compressed=True)


def test_a_set_file_key_cannot_name_a_file_of_the_agent(api, release, tmp_path):
    (tmp_path / "private").write_text("the agent's")
    value = {"key": f"message={tmp_path}/private,other", "contents": [base64.b64encode(b"x").decode()]}

    assert "needs one key" in api.failure("Plan", **named(release), apply={**apply_spec(release), "setFile": [value]})


def test_values_that_are_too_much_are_refused(agent, belay, release, tmp_path):
    def refusal(*flags):
        return belay.on(release, "apply", release.chart, "--dry-run", *flags, expect=1).output

    for text, count, words in (
        ("a: [" + "1," * (2 * MIB) + "1]", 6, "more than 250000 nodes"),
        ("".join(f"k{i}: text\n" for i in range(400_000)), 1, "more than 250000 nodes"),
        ("a: 1\n---\n" + ALIASES, 1, "bytes, with aliases expanded"),
        ("{a: " * 5000 + "}" * 5000, 1, "200 levels"),
    ):
        (tmp_path / "values").write_text(text)
        assert all(words in output for output in at_once(count, lambda: refusal("-f", tmp_path / "values")))
    assert "more than 300000 values" in refusal("--set", ",".join(f"a{i}[65000]=1" for i in range(10)))
    assert "more than 500 deep" in refusal("--set-json", "a=" + "[" * 600 + "]" * 600)


def test_a_chart_that_inflates_or_renders_hugely_is_refused(agent, belay, release, tmp_path):
    def refusal(source):
        return belay.on(release, "apply", source, "--dry-run", expect=1).output

    for number, (template, words) in enumerate(
        (
            (MAP % "" + 'data: {a: {{ repeat 17000000 "x" }}}', "limit of 16 MiB"),
            (MAP % "" + 'data: {a: {{ repeat 5000000 "x" }}}', "more than 4 MiB"),
            (MAP % "" + 'extra: [{{ repeat 260000 "{}," }}]', "more than 250000 nodes"),
        )
    ):
        assert words in refusal(copy_chart(tmp_path / str(number), files={"templates/large.yaml": template}))
    with tarfile.open(tmp_path / "bomb.tgz", "w:gz", compresslevel=1) as archive:
        for number in range(30):
            entry = tarfile.TarInfo(f"app/files/{number}")
            entry.size = 4 * MIB
            archive.addfile(entry, io.BytesIO(bytes(entry.size)))
    assert all("more than 100 MiB" in output for output in at_once(4, lambda: refusal(tmp_path / "bomb.tgz")))


def test_the_largest_charts_and_values_take_turns(agent, belay, release, tmp_path):
    source = copy_chart(tmp_path / "app", files={f"files/{i}": bytes(3_700_000) for i in range(3)})
    (tmp_path / "values").write_text("#" + "x" * 8_000_000)

    plans = at_once(3, lambda: belay.on(release, "apply", source, "-f", tmp_path / "values", "--dry-run").stdout)

    assert len(set(plans)) == 1 and "Digest: " in plans[0]


def test_a_chart_with_megabytes_of_crds_and_an_instance_is_applied(agent, belay, release, tmp_path):
    group = f"{release.name}.example.com"
    properties = {f"field{i}": {"type": "string", "description": f"What field {i} is for. " * 10} for i in range(1500)}
    files = {f"charts/crds/crds/{i}.yaml": crd_of(group, f"Kind{i}", properties=properties) for i in range(5)}
    files["charts/crds/Chart.yaml"] = json.dumps({"apiVersion": "v2", "name": "crds", "version": "1.0.0"})
    files["templates/instance.yaml"] = f"apiVersion: {group}/v1\nkind: Kind0\nmetadata: {{name: one}}"

    operation = Deployer(belay, release, tmp_path).apply(chart=copy_chart(tmp_path / "app", files=files), pvc=False)

    assert operation["state"] == "STATE_SUCCEEDED"


@pytest.mark.both_helms
def test_helm_is_stopped_at_its_memory_limit(new_agent, belay, helm, release, tmp_path):
    switch = HelmSwitch(tmp_path)
    switch.use(helm.major)
    new_agent("--helm", switch.program, "--helm-memory", "256")
    greedy = copy_chart(tmp_path / "app", files={"values.yaml": ALIASES})

    outputs = at_once(2, lambda: belay.on(release, "apply", greedy, "--dry-run", expect=1).output)

    assert all("memory limit of 256 MiB (--helm-memory)" in output for output in outputs), outputs
    belay.on(release, "apply", release.chart, "--dry-run")


@pytest.mark.parametrize("in_agent", [True, False], ids=["agent", "command line"])
def test_kill_leaves_no_values_in_the_temporary_folder(agents, no_agent, belay, release, tmp_path, in_agent):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    switch = HelmSwitch(tmp_path)
    switch.use(3)
    agent = agents.make()
    runner = agent.cli if in_agent else belay
    switch.install(runner)
    runner.env["TMPDIR"] = str(scratch)
    if in_agent:
        agent.start()
    (tmp_path / "key").write_text("hunter2-file")
    release.chart = copy_chart(tmp_path / "app", files={"values.yaml": "hooks: {}\nown: hunter2-chart"})
    switch.hold("after")
    client = Deployer(belay, release, tmp_path).start("--set-file", f"key={tmp_path}/key", message="hunter2-values")
    switch.await_held()

    (agent if in_agent else client).kill()
    client.kill()

    left = [path for path in scratch.rglob("*") if path.is_file()]
    assert left and all(".kube/cache" in str(path) and b"hunter2" not in path.read_bytes() for path in left)
    switch.release()
    agent.start() if in_agent else belay.on(release, "apply", release.chart, "--dry-run")
    eventually(lambda: not list(scratch.iterdir()))
    agents.clear()
