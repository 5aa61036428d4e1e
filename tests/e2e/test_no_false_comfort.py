"""What the commands say when the guard is off, the agent is away, or a release has changed hands."""

import json

import pytest

from harness.argocd import APPLICATION, CLAIM, HOME, Application, forget_applications
from harness.belay import remove_binding
from harness.engines import ensure_namespace, installed, loose_crd
from harness.process import eventually


def findings(belay, ns, expect):
    report = json.loads(belay.run("doctor", "-n", ns, "-o", "json", expect=expect).stdout)
    return {each["check"]: (each["severity"].removeprefix("SEVERITY_"), each["message"]) for each in report["findings"]}


def listed(belay, ns, *flags):
    return {each["name"]: each for each in json.loads(belay.run("status", "-n", ns, "-o", "json", *flags).stdout)["releases"]}


def test_doctor_finds_the_webhook_off_after_break_glass(new_agent, belay, kube, ns):
    agent = new_agent()
    assert findings(belay, ns, 0)["webhook"][0] == "OK"
    remove_binding(kube)
    eventually(lambda: "its binding was deleted" in agent.log)
    found = findings(belay, ns, 3)
    assert found["webhook"][0] == "PROBLEM" and "restart the agent" in found["webhook"][1]
    assert found["agent"][0] == found["self"][0] == "WARNING"
    assert belay.run("status", "-n", ns).stdout.startswith("Note: The guard is off")

    agent.stop()
    agent.start()
    assert findings(belay, ns, 0)["webhook"][0] == "OK"


def test_doctor_does_not_praise_the_webhook_in_audit_mode(new_agent, belay, ns):
    new_agent("--mode", "audit")
    assert findings(belay, ns, 0)["webhook"][0] == "WARNING"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_output_says_whose_journal_it_shows(new_agent, release, belay, ns, end):
    release.install(pvc=True)
    assert belay.on(release, "history").stdout.startswith("Note: No agent is installed")
    agent = new_agent()
    assert "Note:" not in belay.on(release, "history").stdout and not belay.history(release)["notice"]

    getattr(agent, end)()
    name = release.name
    for command in (["history", name], ["diff", name, "1"], ["events"], ["operations"], ["trash"], ["status"]):
        assert belay.run(*command, "-n", ns).stdout.startswith("Note: The agent does not answer"), command
        assert "this machine's journal" in json.loads(belay.run(*command, "-n", ns, "-o", "json").stdout)["notice"], command
    assert "this machine's journal" in belay.run("get", "values", name, "-n", ns).stderr


def test_a_release_that_was_let_go_is_listed_while_it_guards_data(protected, new_release, belay, ns):
    plain = new_release()
    plain.install()
    belay.await_status(plain, state="healthy")
    for each in (protected, plain):
        belay.on(each, "let-go", "--yes")
        assert not belay.await_status(each, state="let-go")["remedy"]
    assert list(listed(belay, ns)) == [protected.name]
    assert f"still guards {CLAIM} {ns}/" in listed(belay, ns)[protected.name]["problem"]
    assert set(listed(belay, ns, "--all")) == {protected.name, plain.name}


@pytest.fixture
def argocd(kube):
    ensure_namespace(kube, HOME)
    with installed(kube, [loose_crd(APPLICATION)]):
        yield
        forget_applications(kube)


@pytest.mark.parametrize("way", ["let-go", "uninstall"])
def test_a_release_whose_data_argo_cd_has_taken_up_is_shown_and_can_hand_it_over(argocd, new_agent, release, belay, kube, ns, way):
    agent = new_agent()
    release.install(pvc=True)
    agent.await_protected(release)
    (live,) = kube.list(CLAIM, ns)
    claim = (CLAIM, ns, live["metadata"]["name"])
    if way == "let-go":
        belay.on(release, "let-go", "--yes")
    else:
        kube.patch(*claim, {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})
        belay.permit(release)
        release.uninstall(expect=None)
        belay.await_status(release, state="removed")
        assert not listed(belay, ns)
    app = Application(kube, ns).create()
    app.sync({"apiVersion": "v1", "kind": CLAIM, "metadata": {"namespace": ns, "name": claim[2]}})
    app.await_guarded(belay)

    old = listed(belay, ns)[release.name]
    assert f"Application {HOME}/{app.name} runs that data now" in old["problem"]
    assert old["remedy"] in findings(belay, ns, 0)["release"][1]
    belay.follow(old["remedy"])
    eventually(lambda: not listed(belay, ns))
    kube.patch(*claim, {"metadata": {"annotations": {"helm.sh/resource-policy": None}}})
    (covered,) = json.loads(belay.run("coverage", "-n", ns, "-o", "json").stdout)["claims"]
    assert covered["guarded"] and covered["release"]["name"] == app.name
    assert app.name in kube.refusal(*claim)
    app.await_guarded(belay)
    agent.kill()
    assert app.name in kube.refusal(*claim)

    agent.start()
    belay.permit(app)
    app.delete()
    app.cascade_to_the_end()
    eventually(lambda: not kube.get(*claim))
