"""The tutorial, the README and the samples in the manual show what their commands really print.

After a message has changed, this writes the real output into the pages:

    BELAY_UPDATE_DOCS=1 scripts/test -k test_tutorial
"""

import itertools
import shutil

import pytest

from harness import manual
from harness.belay import BINDING, HOLD, SYSTEM, WEBHOOK
from harness.helm import Release
from harness.installed import EXAMPLES
from harness.kube import Cluster
from harness.manual import Page
from harness.nodeless import stand_ins
from harness.process import BELAY, eventually
from harness.provisioners import VOLUME
from harness.trash import LABEL, await_copied

# As long as "shop", so that columns keep their widths.
NAMESPACES = (f"zq{number}" for number in itertools.count(10))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A reader's cluster has nothing of other tests in it, and the tutorial ends by deleting belay's CRDs."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    cluster.control("up")
    yield cluster
    cluster.control("down")
    shutil.rmtree(cluster.folder / "etcd")


@pytest.fixture(scope="module", autouse=True)
def disks(cluster, kube, agents):
    with stand_ins(cluster, kube, agents) as playing:
        yield playing


@pytest.fixture
def shell(belay, tmp_path):
    """A reader's environment."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/belay").symlink_to(BELAY)
    return {**belay.env, "PATH": f"{tmp_path}/bin:{belay.env['PATH']}", "IMAGE": "registry.example.com/belay"}


@pytest.fixture
def db(helm, kube):
    """The tutorial's release, in a namespace of its own."""
    release = Release(helm, kube, next(NAMESPACES), "db", EXAMPLES / "tutorial")
    release.install("--create-namespace")
    eventually(lambda: kube.get(*release.claim)["status"]["phase"] == "Bound")
    return release


def await_marked(kube, disk):
    eventually(lambda: kube.get(VOLUME, None, disk.name)["metadata"].get("labels", {}).get(LABEL) == "marked")


@pytest.fixture
def guarded_db(agent, db, disks, belay, kube):
    agent.await_protected(db)
    await_marked(kube, disks.folder(db.ns, "db-data"))
    await_copied(belay, db)
    return db


def test_the_tutorial(no_agent, shell, disks, helm, kube):
    page = Page("docs/tutorial.md", shell)
    db = Release(helm, kube, "shop", "db")

    page.run_through("belay coverage")
    disk = disks.folder("shop", "db-data")
    (disk / "rows").write_text("precious")
    await_marked(kube, disk)
    before = db.snapshot()

    page.run_through("helm uninstall db")
    assert db.snapshot() == before

    page.run_through("belay trash")
    assert not kube.get(*db.claim) and db.secrets() == {}

    page.run_through("belay restore")
    assert disks.folder("shop", "db-data") == disk and (disk / "rows").read_text() == "precious"

    page.finish()
    eventually(lambda: not disk.exists())
    eventually(lambda: not any(kube.get(*each) for each in (BINDING, WEBHOOK, HOLD, ("Namespace", None, SYSTEM))))
    eventually(lambda: not kube.list("CustomResourceDefinition"))


@pytest.mark.parametrize("path", ["README.md", "docs/recovery.md"])
def test_a_stuck_release_is_mended_with_no_agent(path, no_agent, db, shell):
    db.upgrade()
    # What a Helm leaves that is killed during that upgrade.
    db.set_status(1, "deployed")
    db.set_status(2, "pending-upgrade")
    assert "another operation" in db.upgrade(expect=1).stderr

    Page(path, shell, db.ns).finish()

    db.upgrade()


@pytest.mark.parametrize("path", ["docs/concepts.md", "docs/ledger.md", "docs/teardown.md"])
def test_the_samples_of_a_guarded_release(path, guarded_db, shell):
    Page(path, shell, guarded_db.ns).finish()


def test_the_sample_of_the_trash(guarded_db, belay, shell):
    belay.permit(guarded_db)
    guarded_db.uninstall("--wait")

    Page("docs/trash.md", shell, guarded_db.ns).finish()


def test_a_page_that_has_drifted_fails_until_it_is_updated(shell, tmp_path, monkeypatch):
    def page(*outputs):
        steps = (f"$ echo {said}\n{shown}\n" for said, shown in zip((f"kept {first}", f"back {first} at {noon}"), outputs))
        (tmp_path / "page.md").write_text(f"Before.\n\n```console\n{''.join(steps)}```\n\nAfter.\n")
        return Page(tmp_path / "page.md", shell)

    first, second, third = (f"{digit * 8}-0000-0000-0000-{digit * 12}" for digit in "123")
    noon, night = "2026-01-01T12:00:00Z", "2027-02-02T00:00:00Z"
    monkeypatch.setattr(manual, "UPDATE", False)
    page(f"kept {second}", f"back {second} at {night}").finish()
    for drifted in (f"gone {second} at {night}", f"back {third} at {night}"):
        with pytest.raises(AssertionError, match="shows other output"):
            page(f"kept {second}", drifted).finish()

    page(f"kept {first}", f"back {first} at {noon}")
    right = (tmp_path / "page.md").read_text()
    monkeypatch.setattr(manual, "UPDATE", True)
    page("something", "else").finish()
    assert (tmp_path / "page.md").read_text() == right
