"""belay get, the flags that apply shares with Helm, and --expect-plan. Helm itself is the reference."""

import base64
import json
import re

import pytest

from harness.charts import package
from harness.deploy import changes
from harness.deploy_fixtures import alone, chart, deploy, deploying_agent, helm_switch  # noqa: F401
from harness.engines import set_policy
from harness.users import grant

# ruff: noqa: F811

AWKWARD = {
    "words": ["", "yes", "No", "~", "null", "1", "1e3", "0x1F", "1_000", "12:30", "2024-01-02", "2024-13-02", "1.2.3", ".5", "-"],
    "marks": ["a: b", "a #b", " lead", "trail ", "*x", "'q'", "<a&b>", "tab\there", "größe", "🙂", "\x1b[0m", "2024-01-02T03:04:05Z"],
    "numbers": [0, -1, 1.5, 1000000, 1234567.5, 1e21, 1e-5, 1e-7, 2**53 + 1, 2**63, 1e20],
    "lines": ["a\nb", "a\nb\n", " a\nb", "a \nb", "word " * 30 + "end", "word: " * 30],
    "keys": {"a10": 1, "a9": 1, "a09": 1, "B": 1, "b": 1, "_": 1, "1": 1, "é": 1, "true": 1, "k" * 130: {"x": []}},
    "nested": {"list": [[1, [2]], {"a": {}}, None], "gone": None, "kept": {"b": 2}},
    "zlast": "kept\n\n",
}
DEFAULTS = "message: first\nhooks: {}\nunset: null\nnested: {gone: 1, unset: null, kept: {a: 1, b: 1}}\ndropped: 1\n"


def assert_same_as_helm(belay, release, *words):
    ours = belay.run("get", words[0], release.name, "-n", release.ns, *words[1:]).stdout
    assert ours == release.helm.run("get", words[0], release.name, "-n", release.ns, *words[1:]).stdout
    return ours


@pytest.mark.both_helms
def test_get_prints_what_helm_prints_even_after_a_prune(deploy, belay, release, chart, kube, tmp_path):
    source = chart(files={"values.yaml": DEFAULTS})
    release.helm.run("install", release.name, source, "-n", release.ns)
    assert assert_same_as_helm(belay, release, "values") == "USER-SUPPLIED VALUES:\nnull\n"
    deploy.values = {}
    (tmp_path / "awkward.yaml").write_text(json.dumps(AWKWARD, ensure_ascii=False))
    deploy.apply("-f", tmp_path / "awkward.yaml", chart=source, password=True, dropped=None)
    forms = [("values",), ("values", "-o", "json"), ("values", "--all"), ("values", "-a", "-o", "yaml"), ("manifest",)]
    printed = [assert_same_as_helm(belay, release, *form) for form in forms]

    deploy.apply("--history-max=1", chart=source, message="third")
    deploy.apply("--history-max=1", chart=source, message="fourth")

    assert 2 not in release.statuses()
    for (what, *flags), text in zip(forms, printed, strict=True):
        assert belay.run("get", what, release.name, "2", "-n", release.ns, *flags).stdout == text
    assert "revision 9 of" in belay.run("get", "values", release.name, "9", "-n", release.ns, expect=1).output
    grant(kube, release.ns, "eve", ["configmaps"])
    for what in ("values", "manifest"):
        assert "may not list secrets" in belay.run("get", what, release.name, "-n", release.ns, "--as", "eve", expect=3).output


@pytest.mark.both_helms
def test_values_flags_mean_what_they_do_in_helm(deploy, belay, new_release, chart, tmp_path):
    ours, helms = new_release(), new_release()
    shows = {"templates/all.yaml": "kind: ConfigMap\napiVersion: v1\nmetadata: {name: {{ .Release.Name }}-all}\ndata: {all: {{ toJson .Values | quote }}}"}
    old, new = (chart(files={**shows, "values.yaml": f"hooks: {{}}\ndefault: {n}\nonly{n}: 1\n"}) for n in (1, 2))
    (tmp_path / "a,b").write_bytes(b"\xef\xbb\xbfline\r\n")
    (tmp_path / "f.yaml").write_text("a: f\nb: f\nc: f\nd: f\ne: f\n")
    file = f"{tmp_path}/a\\,b"
    steps = [
        [old, "--reuse-values", f"--set-file=e={file},x\\.y[1]={file},l={{{file},{file}}}", "--set-string=d=1,e=1"]
        + ["--set=c=2,d=2,e=2", '--set-json=b=[3],c={"k":3},d=3,e=3', "-f", tmp_path / "f.yaml"],
        [new, "--reuse-values", "--reset-then-reuse-values", "--set=a=null,n=1"],
        [new, "--reset-then-reuse-values", "--set-json=n=2"],
    ]

    for step in steps:
        belay.on(ours, "apply", *step, "--yes")
        helms.helm.run("upgrade", "--install", helms.name, "-n", helms.ns, *step)
        rendered = [each.kube.get("ConfigMap", each.ns, f"{each.name}-all")["data"] for each in (ours, helms)]
        assert rendered[0] == rendered[1]
    assert json.loads(rendered[0]["all"]).items() >= {"b": [3], "c": 2, "d": "1", "e": "\ufeffline\r\n", "default": 2}.items()
    error = belay.on(ours, "apply", new, "--set-json", 'token={"hunter2', "--yes", expect=1).output
    assert "--set-json" in error and "hunter2" not in error


@pytest.mark.parametrize("flag", ["--reuse-values", "--reset-then-reuse-values"])
def test_reusing_values_does_not_reset_objects_that_were_let_go(deploy, belay, release, flag, tmp_path):
    belay.on(release, "apply", release.chart, flag, "--set=message=mine,pvc=true", "--yes")
    belay.on(release, "let-go", "--yes")

    refusal = belay.on(release, "apply", release.chart, flag, "--yes", expect=3).output

    assert "no values to reuse" in refusal and release.message() == "mine"
    (tmp_path / "values").write_text(belay.run(*re.search(r"belay (get values [^.]+)\.", refusal)[1].split()).stdout)
    belay.on(release, "apply", release.chart, "-f", tmp_path / "values", "--yes")
    assert release.statuses() == {1: "deployed"} and release.message() == "mine"


@pytest.mark.both_helms
def test_take_ownership_says_from_whom_and_keeps_the_data(deploy, deploying_agent, belay, release, new_release, kube):
    other = new_release()
    other.install(pvc=True, deployment=False)
    deploying_agent.await_protected(other)
    claim, uid = other.claim[2], kube.get(*other.claim)["metadata"]["uid"]
    kube.create("ConfigMap", release.ns, f"{release.name}-stray")
    deploy.apply(pvc=False)
    wish = {"claimName": claim, "configMaps": ["stray"]}
    assert "cannot be imported" in deploy.error(**wish)

    taken = changes(deploy.plan("--take-ownership", **wish))
    assert taken[f"PersistentVolumeClaim/{claim}"].items() >= {"adopted": True, "data": True, "owner": f"{other.ns}/{other.name}"}.items()
    assert "no Helm release" in taken[f"ConfigMap/{release.name}-stray"]["why"]
    # Rolling a failure back would prune what was taken.
    failed = deploy.apply("--take-ownership", "--rollback-on-failure", broken=True, expect=1, **wish)
    assert any("will not be rolled back" in warning for warning in failed["plan"]["warnings"])
    assert deploy.rollback("1", expect=3)["failure"]["reason"] == "REASON_DATA_AT_RISK"
    deploy.apply("--take-ownership", **wish)

    assert kube.get(*other.claim)["metadata"]["annotations"]["meta.helm.sh/release-name"] == release.name
    assert deploy.apply(pvc=False, expect=3)["failure"]["reason"] == "REASON_DATA_AT_RISK"
    belay.permit(other)
    other.uninstall(expect=None)
    assert kube.is_live(*other.claim) and kube.get(*other.claim)["metadata"]["uid"] == uid


def test_take_ownership_leaves_the_password_of_a_release_with_data(deploy, deploying_agent, new_release, chart):
    other = new_release()
    other.install(pvc=True, password=True, deployment=False)
    deploying_agent.await_protected(other)
    password = other.generated_password()
    secret = f"kind: Secret\napiVersion: v1\nmetadata: {{name: {other.name}-password}}\nstringData: {{password: another}}"

    failure = deploy.apply("--take-ownership", chart=chart(files={"templates/s.yaml": secret}), expect=3)["failure"]

    assert "would overwrite Secret" in failure["message"] and other.generated_password() == password


LOOKS_UP = """kind: Secret
apiVersion: v1
metadata: {name: {{ .Release.Name }}-copy}
data:
  copied: {{ (lookup "v1" "Secret" .Release.Namespace "source").data.key }}
  random: {{ randAlphaNum 20 | b64enc }}
  stamp: {{ now | unixEpoch | b64enc }}
  given: {{ .Values.token | b64enc }}
---
kind: ConfigMap
apiVersion: v1
metadata: {name: {{ .Release.Name }}-{{ randAlpha 8 | lower }}}
"""


def test_expect_plan_runs_the_reviewed_plan_and_no_other(deploy, deploying_agent, belay, release, chart, kube, helm, tmp_path):
    def holding(text):
        return {"data": {"key": base64.b64encode(text.encode()).decode()}}

    def run(digest, *flags, source, token="reviewed", expect=0):
        words = deploy.arguments(["--expect-plan", digest, "-o", "json", *flags], source, {"token": token})
        return json.loads(belay.run(*words, expect=expect).stdout)

    kube.create("Secret", release.ns, "source", holding("one"))
    source = chart(files={"templates/copy.yaml": LOOKS_UP})
    shown = belay.run(*deploy.arguments(["--dry-run", "-o", "json"], source, {"token": "reviewed"}))
    digest = json.loads(shown.stdout)["digest"]
    assert f"Digest: {digest}\n" in shown.stderr

    refusals = [run(digest, source=source, token="another", expect=3)]
    edited = chart(files={"templates/copy.yaml": LOOKS_UP.replace("AlphaNum 20", "AlphaNum 2")})
    refusals.append(run(digest, source=edited, expect=3))
    kube.patch("Secret", release.ns, "source", holding("two"))
    refusals.append(run(digest, source=source, expect=3))
    assert {each["failure"]["reason"] for each in refusals} == {"REASON_PLAN_CHANGED"}
    assert "64 hexadecimal" in belay.on(release, "apply", source, "--yes", "--expect-plan", "", expect=2).output
    assert release.statuses() == {}

    kube.patch("Secret", release.ns, "source", holding("one"))
    deploying_agent.restart()
    first = run(digest.upper() + "\r\n", "--idempotency-key=job", source=source)
    assert run(digest, "--idempotency-key=job", source=source)["id"] == first["id"]
    assert release.statuses() == {1: "deployed"}


def test_expect_plan_serves_every_changing_command(deploy, deploying_agent, belay, release, chart, helm, tmp_path):
    def review(*words):
        return re.search(r"^Digest: (\w+)$", belay.on(release, *words, "--dry-run").stdout, re.M)[1]

    source = chart(files={"templates/config.yaml": "kind: ConfigMap\napiVersion: v1\nmetadata: {name: {{ .Release.Name }}}"})
    archives = [package(helm, source, tmp_path / folder) for folder in "ab"]
    belay.on(release, "apply", archives[1], "--set=pvc=true", "--expect-plan", review("apply", archives[0], "--set=pvc=true"))
    deploy.apply(chart=source)
    stale = review("rollback", "1")
    deploy.apply(chart=source, message="later")
    assert "not the plan that was reviewed" in belay.on(release, "rollback", "1", "--expect-plan", stale, expect=3).output
    belay.on(release, "permit", "--for=1h", "--expect-plan", review("permit"), expect=3)
    belay.on(release, "delete", "--abandon-blocked", "--expect-plan", review("delete"), expect=3)
    deploying_agent.await_protected(release)

    for words in (["rollback", "1"], ["recover"], ["permit"], ["delete"]):
        belay.on(release, *words, "--expect-plan", review(*words))

    assert release.statuses() == {}


def test_a_reviewed_removal_of_a_claim_does_not_run_once_the_trash_is_off(deploy, deploying_agent, belay, release, kube):
    deploy.apply(pvc=True)
    deploying_agent.await_protected(release)
    belay.permit(release, "--object", f"pvc/{release.claim[2]}")
    words = ("apply", release.chart, "--set=pvc=false")
    digest = json.loads(belay.on(release, *words, "--dry-run", "-o", "json").stdout)["digest"]

    set_policy(kube, release, trash={"enabled": False})

    assert "not the plan that was reviewed" in belay.on(release, *words, "--expect-plan", digest, expect=3).output
    assert kube.is_live(*release.claim)


def test_expect_plan_imports_only_the_export_that_was_reviewed(deploy, belay, release, tmp_path):
    export, folder = tmp_path / "export", ("--state-dir", tmp_path / "journal")
    export.write_text(belay.run("journal", "export").stdout)
    stale = json.loads(belay.run("journal", "import", export, *folder, "--dry-run", "-o", "json").stdout)["digest"]
    deploy.apply()
    export.write_text(belay.run("journal", "export").stdout)

    refusal = belay.run("journal", "import", export, *folder, "--expect-plan", stale, expect=3).output
    assert "not the plan that was reviewed" in refusal and not folder[1].exists()

    digest = json.loads(belay.run("journal", "import", export, *folder, "--dry-run", "-o", "json").stdout)["digest"]
    belay.run("journal", "import", export, *folder, "--expect-plan", digest)
    assert release.name in belay.run("journal", "export", *folder).stdout


def test_with_no_agent_data_is_taken_only_from_a_release_that_was_let_go(alone, belay, new_release, kube):
    other = new_release()
    other.install(pvc=True, deployment=False)

    message = alone.apply("--take-ownership", claimName=other.claim[2], expect=3)["failure"]["message"]
    belay.follow(message.split("run: ")[1])
    alone.apply("--take-ownership", claimName=other.claim[2])

    assert other.statuses() == {} and kube.is_live(*other.claim)
