"""Fresh databases of both kinds. Import the fixtures that you use, and those they use, into a conftest.py."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

from hashfleet_coordinator.database.opening import open_database
from tests.support.requirements import missing
from tests.support.waiting import wait_until

PASSWORD = "throwaway-Secret"


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return (
        Path(found[-1]).parent if found[-1] else missing("PostgreSQL is not installed; .ci/run installs it")
    )


class PostgresServer:
    """A throwaway server on loopback. As a context manager, it is started and then removed."""

    def __init__(self):
        self._programs = _programs()
        # PostgreSQL refuses to run as root, and its user cannot enter pytest's folders.
        self._account = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        self._folder = Path(tempfile.mkdtemp(prefix="hashfleet-postgres-"))
        self._process = None
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._account:
            shutil.chown(self._folder, **self._account)
        options = "-D data -U hashfleet --pwfile password -A password -E UTF8 --no-locale --no-sync"
        assert self._launch("initdb", *options.split()).wait() == 0, self._log()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def _launch(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **self._account)

    def _log(self):
        return (self._folder / "log").read_text()

    def url(self, name="postgres"):
        return f"postgresql://hashfleet:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        import psycopg

        return psycopg.connect(self.url(), autocommit=True)

    def _is_ready(self):
        import psycopg

        assert self._process.poll() is None, self._log()
        with suppress(psycopg.OperationalError), self._connect():
            return True
        return False

    def start(self):
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            f"port={self.port}",
        ]
        self._process = self._launch("postgres", "-D", "data", *(f"--{each}" for each in settings))
        wait_until(self._is_ready, "PostgreSQL to start")

    def stop(self):
        """Without a checkpoint or a goodbye, as in a crash."""
        if self._process:
            self.thaw()
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        self._process.send_signal(number)
        for child in psutil.Process(self._process.pid).children():
            with suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


@cache
def shared_server():
    """One server for all the tests of this process that leave it running."""
    server = PostgresServer().__enter__()
    atexit.register(server.__exit__)
    return server


@pytest.fixture
def postgres_server():
    """A server of the test's own, to stop, freeze and restart."""
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url():
    return shared_server().create_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/history.db"
    return shared_server().create_database()


@cache
def _migrated_sqlite_file():
    """An empty database's bytes. Writing them is much quicker than running the migrations for each test."""
    with tempfile.TemporaryDirectory() as folder:
        open_database(f"sqlite:///{folder}/history.db").close()
        return Path(folder, "history.db").read_bytes()


def write_migrated_sqlite_file(path):
    path.touch(mode=0o600)
    path.write_bytes(_migrated_sqlite_file())


@pytest.fixture
def database(database_url):
    if database_url.startswith("sqlite:"):
        write_migrated_sqlite_file(Path(database_url.removeprefix("sqlite:///")))
    opened = open_database(database_url)
    yield opened
    opened.close()
