"""A real database is lost and restored, on the real node."""

import time

import pytest

from harness.cnpg import *
from harness.database import *
from harness.fleet import CURRENT, OLD, fleet_crds, new_fleet, start_belay
from harness.ledger import await_deletion, new_namespace
from harness.ledger_fixtures import *
from harness.process import eventually
from harness.provisioners import *
from harness.trash import LABEL, await_gone, restore, trash_of

pytestmark = pytest.mark.on_node

ROWS = ["first order", "second order"]


def await_marked(kube, volume):
    eventually(lambda: kube.get(VOLUME, None, volume["metadata"]["name"])["metadata"].get("labels", {}).get(LABEL) == "marked")


def delete_namespace(kube, ns):
    await_deletion(kube, ("Namespace", None, ns))
    await_gone(kube, ("Namespace", None, ns))


def test_without_belay_the_rows_are_erased(no_agent, local_path, database, kube, ns):
    database.install()
    database.write(*ROWS)
    volume = local_path.volume_of(ns, database.claim[2])
    database.uninstall()
    delete_namespace(kube, ns)
    local_path.await_erased(volume)


@pytest.mark.parametrize("story, made_by", [("alive", "hookJob"), ("killed", "hookSecret"), ("reinstalled", "lookup")])
def test_the_same_rows_come_back_with_the_same_password(story, made_by, new_agent, storage, database, belay, kube, ns):
    agent = new_agent()
    database.install(password=made_by)
    database.write(*ROWS)
    volume, password = storage.volume_of(ns, database.claim[2]), database.password()
    await_marked(kube, volume)

    belay.permit(database)
    if story == "killed":
        agent.kill()
    database.uninstall()
    delete_namespace(kube, ns)
    if story == "killed":
        assert storage.exists(volume)
        agent.start()
    if story == "reinstalled":
        new_namespace(kube, ns)
        database.install(password=made_by)
        assert database.read() == [] and database.password() != password

    began = time.monotonic()
    restore(belay, database)

    assert database.read() == ROWS and database.password() == password
    print(f"from the command to the rows: {time.monotonic() - began:.1f} s")
    assert len(trash_of(belay, database)) == (story == "reinstalled")
    database.upgrade()
    assert database.read() == ROWS and database.password() == password


@pytest.mark.parametrize("version", [OLD, CURRENT], ids=["old", "current"])
def test_the_rows_come_back_after_fleet_has_installed_an_empty_database(version, new_fleet, start_belay, local_path, database, belay, kube, ns):
    start_belay()
    fleet = new_fleet(version)

    def deploy(message):
        fleet.deploy(database, message=message)
        fleet.await_applied(database.name)

    deploy("first")
    database.write(*ROWS)
    password = database.password()
    await_marked(kube, local_path.volume_of(ns, database.claim[2]))
    belay.permit(database)
    database.uninstall()
    delete_namespace(kube, ns)
    deploy("second")
    assert database.read() == [] and database.password() != password

    began = time.monotonic()
    restore(belay, database)

    assert database.read() == ROWS and database.password() == password
    print(f"from the command to the rows: {time.monotonic() - began:.1f} s")
    uids = database.uids()
    deploy("third")
    assert database.message() == "third" and database.uids() == uids
    assert database.read() == ROWS and database.password() == password


@pytest.mark.parametrize("reinstalled", [False, True])
def test_cloudnative_pg_adopts_a_restored_claim(reinstalled, new_agent, local_path, cnpg, installed, belay, kube, ns):
    new_agent()
    release = installed(cnpg.manifest)
    cnpg.write(*ROWS)
    password = cnpg.password()
    await_marked(kube, local_path.volume_of(ns, cnpg.claim[2]))
    belay.permit(release)
    release.uninstall()
    delete_namespace(kube, ns)
    if reinstalled:
        new_namespace(kube, ns)
        release.install()
        assert cnpg.read() == []
    audit = kube.audit()

    restore(belay, release)

    assert cnpg.read() == ROWS and cnpg.password() == password
    assert [name for verb, resource, name in audit.writes() if (verb, resource) == ("create", "jobs")] == []
    release.upgrade()
    assert cnpg.read() == ROWS
