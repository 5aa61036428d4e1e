"""PostgreSQL on the node, from Debian's packages. A test module imports the fixtures with `*`.

    def test_something(storage, database):
        database.install()  # Or password="hookSecret", or password="hookJob": see charts/database/values.yaml.
        database.write("one", "two")
        assert database.read() == ["one", "two"]
"""

import base64
import contextlib
import secrets
import shutil
from pathlib import Path

import pytest

from harness.helm import Release
from harness.image import add_busybox, add_libraries
from harness.kube import ApiError
from harness.process import environment, eventually, run

POSTGRES_IMAGE = "localhost/postgresql:15"
POSTGRES = Path("/usr/lib/postgresql/15")
PROGRAMS = "initdb pg_basebackup pg_controldata pg_ctl pg_isready pg_rewind postgres psql".split()
MODULES = ["dict_snowball.so", "plpgsql.so"]


def add_postgres(folder):
    def inside(path):
        target = folder / Path(path).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        return target

    add_busybox(folder)
    for file in [*(POSTGRES / "bin" / name for name in PROGRAMS), *(POSTGRES / "lib" / name for name in MODULES)]:
        shutil.copy(file, inside(file))
        add_libraries(folder, file)
    for name in PROGRAMS:
        (folder / "bin" / name).symlink_to(POSTGRES / "bin" / name)
    share = "/usr/share/postgresql/15"
    shutil.copytree(share, inside(share), ignore=shutil.ignore_patterns("man"), ignore_dangling_symlinks=True)
    for zone in ("/usr/share/zoneinfo/UTC", "/usr/share/zoneinfo/Etc/UTC"):
        shutil.copy(zone, inside(zone))
    # CloudNativePG runs it as user 26.
    inside("/etc/passwd").write_text("root:x:0:0::/:/bin/sh\npostgres:x:26:26::/tmp:/bin/sh\n")
    inside("/etc/group").write_text("root:x:0:\npostgres:x:26:\n")


class Client:
    """Logs in over the network, with the password that the Secret holds at that moment."""

    def __init__(self, kube, ns, pod, secret, user):
        self._kube, self._user = kube, user
        # These two are arguments for Kube's methods.
        self.pod, self.password_secret = ("Pod", ns, pod), ("Secret", ns, secret)

    def password(self):
        secret = self._kube.get(*self.password_secret)
        assert secret, f"{self.password_secret} is absent"
        return base64.b64decode(secret["data"]["password"]).decode()

    def query(self, sql, expect=0):
        """Tries once."""
        pod = self._kube.get(*self.pod)
        assert pod and pod["status"].get("podIP") and "deletionTimestamp" not in pod["metadata"], pod and pod["status"]
        env = environment(PGHOST=pod["status"]["podIP"], PGPASSWORD=self.password(), PGCONNECT_TIMEOUT=2)
        return run([POSTGRES / "bin/psql", "-XAtqw", "-U", self._user, "-c", sql], env, expect)

    def await_login(self, timeout=120):
        eventually(lambda: self.query("SELECT"), timeout)

    def write(self, *rows):
        self.await_login()
        values = ", ".join("('{}')".format(row.replace("'", "''")) for row in rows)
        self.query(f"CREATE TABLE IF NOT EXISTS notes (id serial, note text); INSERT INTO notes (note) VALUES {values}")

    def read(self, timeout=120):
        """The rows in the order of writing, once the server is up. A new database has none."""
        self.await_login(timeout)
        if not self.query("SELECT to_regclass('notes')").stdout.strip():
            return []
        return self.query("SELECT note FROM notes ORDER BY id").stdout.splitlines()


class Database(Release, Client):
    """A release of charts/database."""

    def __init__(self, helm, kube, ns, name):
        Release.__init__(self, helm, kube, ns, name, "database")
        Client.__init__(self, kube, ns, f"{name}-0", name, "postgres")
        self.claim = ("PersistentVolumeClaim", ns, f"data-{name}-0")
        self.stateful_set = ("StatefulSet", ns, name)


@pytest.fixture(scope="session")
def postgres_image(node, tmp_path_factory):
    if not (POSTGRES / "bin/postgres").exists():
        pytest.skip("PostgreSQL 15 is missing: run scripts/install-packages")
    folder = tmp_path_factory.mktemp("postgres")
    add_postgres(folder)
    node.load_image(POSTGRES_IMAGE, folder, bare=True)
    shutil.rmtree(folder)
    return POSTGRES_IMAGE


@pytest.fixture
def database(postgres_image, helm, kube, ns):
    """A release that is not installed yet. Its claim needs a default class: see harness/provisioners.py."""
    database = Database(helm, kube, ns, f"db-{secrets.token_hex(4)}")
    yield database
    with contextlib.suppress(ApiError):
        kube.patch(*database.stateful_set, {"spec": {"replicas": 0}})
