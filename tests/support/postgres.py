"""A real PostgreSQL server for the tests, in a temporary folder and on a socket of its own.

The fixture `location` runs a test on both databases.
"""

import atexit
import glob
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.requirements import require

PASSWORD = "hunter2-of-the-tests"


def programs():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return Path(found).resolve().parent if found else None


def unprivileged():
    """The `subprocess` options that drop root, which the server refuses to run as."""
    if os.geteuid():
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="evs-pg-"))
        self.data = self.folder / "data"
        self._names = itertools.count()
        self._pid = os.getpid()
        if user := unprivileged():
            os.chown(self.folder, user["user"], user["group"])
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        atexit.register(self.remove)
        self._run("initdb", "-N", "-U", "evs", "-A", "password", "--pwfile=password", "--locale=C")
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = ''\nunix_socket_directories = '{self.folder}'\n")
            settings.write("port = 5432\nmax_connections = 120\nfsync = off\n")
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [programs() / program, "-D", self.data, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, **unprivileged())
        assert not (check and done.returncode), done.stderr

    def start(self):
        self._run("pg_ctl", "-w", "-l", "server.log", "start")

    def crash(self, check=True):
        self._run("pg_ctl", "-w", "-m", "immediate", "stop", check=check)

    def remove(self):
        if os.getpid() == self._pid:
            self.crash(check=False)
            shutil.rmtree(self.folder, ignore_errors=True)

    def url(self, database, password=PASSWORD):
        return f"postgresql://evs:{password}@/{database}?host={self.folder}&port=5432"

    def new_database(self):
        name = f"store{next(self._names)}"
        sql(self.url("postgres"), f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
        return self.url(name)


class Pooler:
    """pgbouncer in transaction mode, which takes turns among two connections to the server."""

    def __init__(self, program, server):
        folder = server.folder
        (folder / "users").write_text(f'"evs" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={folder} port=5432\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\n"
            "auth_type = plain\nauth_file = users\nadmin_users = evs\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        for name in ("users", "pgbouncer.ini"):
            (folder / name).chmod(0o644)
        socket = folder / ".s.PGSQL.6432"
        socket.unlink(missing_ok=True)
        self.process = subprocess.Popen(
            [program, "-q", "pgbouncer.ini"], cwd=folder, **unprivileged()
        )
        while not socket.exists():
            assert self.process.poll() is None, "pgbouncer did not start"
            time.sleep(0.01)

    def url(self, direct):
        return direct.replace("port=5432", "port=6432")

    def stop(self):
        self.process.kill()
        self.process.wait()


def sql(location, *statements):
    """Run SQL on a store as another program would, and give the last statement's rows."""
    if is_server(location):
        import psycopg

        connection = psycopg.connect(location, autocommit=True, prepare_threshold=None)
    else:
        import sqlite3

        connection = sqlite3.connect(location, isolation_level=None)
    try:
        for statement in statements:
            cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
    finally:
        connection.close()


def is_server(location):
    return str(location).startswith("postgresql:")


_one_server = cache(Server)


@pytest.fixture
def server():
    require(programs() and find_spec("psycopg"), "needs PostgreSQL's initdb, and psycopg")
    return _one_server()


@pytest.fixture
def pooler(server):
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    require(program, "needs pgbouncer")
    started = Pooler(program, server)
    yield started
    started.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, home, monkeypatch):
    """A store that does not exist yet, which the `log` and `run` fixtures then use."""
    if request.param == "sqlite":
        return os.environ["EVS_STORE"]
    url = request.getfixturevalue("server").new_database()
    monkeypatch.setenv("EVS_STORE", url)
    return url
