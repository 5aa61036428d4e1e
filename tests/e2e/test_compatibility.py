"""What each released version stored must open whole. Add a folder to stored/ for a new format, and edit none."""

import json
import shutil

import pytest

from harness.engines import ensure_namespace
from harness.helm import Release
from harness.process import ROOT, environment, run
from harness.trash import password, restore

STORED = sorted((ROOT / "tests/e2e/stored").iterdir())
each_stored = pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)


def contains(whole, part):
    """Later versions may add fields."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def entries(export):
    return [json.loads(line) for line in export.splitlines()[1:-1]]


@each_stored
def test_the_journal_opens_whole(stored, belay, tmp_path):
    folder = ("--state-dir", shutil.copytree(stored / "journal", tmp_path / "journal"))

    belay.run("journal", "verify", *folder)

    assert contains(entries(belay.run("journal", "export", *folder).stdout), entries((stored / "export.jsonl").read_text()))


@each_stored
def test_the_export_restores_a_release_and_the_resources_apply(stored, new_agent, belay, helm, kube, cluster):
    new_agent()
    ensure_namespace(kube, stored.name)
    release = Release(helm, kube, stored.name, "shop")

    belay.run("journal", "import", stored / "export.jsonl", "--yes")
    belay.recover(release)
    run(["kubectl", "create", "--validate=strict", "-f", stored / "resources.yaml"], environment(KUBECONFIG=cluster.kubeconfig, HOME=belay.env["HOME"]))

    assert [record["config"]["message"] for _, record in sorted(release.records().items())] == ["second", "third"]
    assert [permit["reason"] for permit in belay.status(release)["permits"]] == ["One claim", "The whole release"]
    assert belay.events(release, "refusal")


def test_an_export_with_a_trash_restores_the_volume_and_its_secret(new_agent, belay, helm, kube):
    new_agent()
    release = Release(helm, kube, "format-2-trash", "vault")
    belay.run("journal", "import", ROOT / "tests/e2e/stored" / release.ns / "export.jsonl", "--yes")

    restore(belay, release)

    volume = kube.get("PersistentVolume", None, kube.get("PersistentVolumeClaim", release.ns, "vault")["spec"]["volumeName"])
    assert volume["spec"]["csi"]["volumeHandle"] == password(kube, release.ns, "vault") == "old"
