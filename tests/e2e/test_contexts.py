"""--contexts and --all-contexts. The contexts share one control plane, as different users and namespaces."""

import json
import socket

import pytest
import yaml

from harness.process import eventually
from harness.users import service_account, write_contexts


@pytest.fixture
def silent():
    """The address of a server that accepts connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"https://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def ask(belay, cluster, tmp_path):
    def ask(contexts, *arguments, expect=0):
        return belay.run("--kubeconfig", write_contexts(cluster, tmp_path / "contexts", contexts), *arguments, expect=expect)

    return ask


def rows(text):
    return [line.split() for line in text.split("\n\n")[0].splitlines()]


def test_each_listing_is_one_table_of_all_contexts(protected, ask, belay, kube, ns):
    belay.permit(protected)
    contexts = {"west": {"namespace": ns}, "east": {"namespace": ns}, "empty": {"namespace": "kube-public"}}
    status = ask(contexts, "status", "--all-contexts").stdout
    assert [row[:2] for row in rows(status)] == [["CONTEXT", "NAME"], ["east", protected.name], ["west", protected.name]]
    assert status.endswith("3 of 3 contexts answered, 1 of them with no releases.\n")
    assert [row[0] for row in rows(ask(contexts, "--contexts", " west, east,west,", "status").stdout)] == ["CONTEXT", "west", "east"]
    assert len(rows(ask(contexts, "status", "other", "--all-contexts").stdout)) == 1

    for command, field in {"coverage": "claims", "permits": "permits", "events": "events", "doctor": "findings"}.items():
        table = rows(ask(contexts, command, "--contexts", "east,west").stdout)
        assert table[0][0] == "CONTEXT" and {row[0] for row in table[1:]} == {"east", "west"}, command
        document = yaml.safe_load(ask(contexts, command, "--contexts", "east,west", "-o", "yaml").stdout)
        assert [(each["context"], each["error"], bool(each[field])) for each in document["contexts"]] == [
            ("east", "", True),
            ("west", "", True),
        ]
    assert "2 of them with no volumes in the trash" in ask(contexts, "trash", "--contexts", "east,west").stdout


def test_a_cluster_that_does_not_answer_is_a_row_and_sets_the_status(protected, ask, kube, ns, silent):
    _, token = service_account(kube, ns, "nobody")
    hanging = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", "exec sleep 6 2>&-"]}}
    contexts = {
        "a-silent": {"server": silent},
        "b-closed": {"server": "https://127.0.0.1:1"},
        "c-forbidden": {"user": {"token": token}},
        "d-plugin": {"user": hanging},
        "e-good": {},
    }
    flags = ("status", "-n", ns, "--contexts", ",".join([*contexts, "f-unknown"]), "--context-timeout", "3s")
    text = ask(contexts, *flags, expect=1).stdout
    table = {row[0]: " ".join(row[1:]) for row in rows(text)}
    assert table["e-good"].startswith(protected.name)
    assert table["a-silent"] == table["d-plugin"] == "Error: no answer within 3s (--context-timeout)"
    assert "no answer from the API server" in table["b-closed"]
    assert "list secrets" in table["c-forbidden"] and "has no context" in table["f-unknown"]
    assert text.endswith("1 of 6 contexts answered.\n")

    document = json.loads(ask(contexts, "status", "-n", ns, "--contexts", "b-closed,e-good", "-o", "json", expect=1).stdout)
    closed, good = document["contexts"]
    assert closed["error"] and "releases" not in closed
    assert not good["error"] and [each["name"] for each in good["releases"]] == [protected.name]


def test_more_contexts_than_are_asked_at_once_all_answer(protected, ask, ns):
    contexts = {f"c{number:03}": {} for number in range(140)}
    table = rows(ask(contexts, "status", "-n", ns, "--all-contexts", "--context-timeout", "1m").stdout)
    assert [row[:2] for row in table[1:]] == [[name, protected.name] for name in contexts]


def test_contexts_share_a_question_only_if_they_would_get_the_same_answer(protected, belay, cluster, kube, ns, tmp_path):
    runs, (_, token) = tmp_path / "runs", service_account(kube, ns, "nobody")
    version, own = "client.authentication.k8s.io/v1", yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": own})
    plugin = {"exec": {"apiVersion": version, "command": "sh", "args": ["-c", 'echo >>"$0"; echo "$1"', str(runs), answer]}}
    contexts = {"a": {"user": plugin, "namespace": ns}, "b": {"user": plugin}, "c": {"user": {"token": token}, "namespace": ns}}
    flags = ("status", "--all-contexts", "--kubeconfig", write_contexts(cluster, tmp_path / "aliases", contexts, aliases=True))

    table = [row[:2] for row in rows(belay.run(*flags, "-n", ns, expect=1).stdout)[1:]]
    assert table == [["a", protected.name], ["b", protected.name], ["c", "Error:"]] and runs.read_text() == "\n"
    assert [row[0] for row in rows(belay.run(*flags, expect=1).stdout) if protected.name in row] == ["a"]


@pytest.mark.parametrize(
    "words",
    [
        "delete db --yes --all-contexts",
        "trash empty db --yes --contexts a",
        "permits revoke p --yes --contexts a",
        "status --contexts a --context a",
        "status --contexts a --all-contexts",
        "status --contexts ,",
        "status --all-contexts --watch",
    ],
)
def test_what_cannot_span_contexts_is_bad_usage(ask, words):
    assert "--context" in ask({"a": {}}, *words.split(), expect=2).stderr


def test_a_cluster_with_no_agent_or_a_problem_stands_out(new_agent, release, ask, belay, ns):
    release.install(pvc=True)
    contexts = {f"c{number}": {"namespace": ns} for number in range(6)}
    text = ask(contexts, "status", "--all-contexts").stdout
    assert len(rows(text)) == 7 and "[c5] No agent is installed" in text

    new_agent().stop()
    text = eventually(lambda: ask(contexts, "doctor", "--contexts", "c0", expect=3).stdout)
    assert ["c0", "problem", "agent"] in [row[:3] for row in rows(text)] and "[c0] The agent does not answer" in text
    ask(contexts, "doctor", "--contexts", "c0,unknown", expect=1)
