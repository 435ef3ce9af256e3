import gc
import os
import signal
from uuid import uuid4

import pytest

from tests.support.fleet import Fleet

DAEMON_FIXTURES = {
    "cluster",
    "fleet",
    "postgres_server",
    "postgres_url",
    "serve",
    "shared_coordinator",
    "site",
    "start_agent",
}


def pytest_configure():
    # Coordinators that tests start at the same time would otherwise compete for the pages' default port.
    os.environ["HASHFLEET_WEB_LISTEN"] = "127.0.0.1:0"
    # NumPy's idle threads spin for a moment in each of the hundreds of processes that tests start.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Pydantic would read the metadata of every installed package in each of them too, to look for plugins.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    # A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Python's default of 700 new objects between garbage collections costs the tests several seconds.
    gc.set_threshold(50_000)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests whose fixtures start a daemon. A test that starts one itself carries the mark itself."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if DAEMON_FIXTURES.intersection(item.fixturenames) or parameters.get("database_url") == "postgresql":
            item.add_marker(pytest.mark.daemon)
        if "shared_coordinator" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("shared-coordinator"))


def pytest_collection_finish():
    # Every full garbage collection would otherwise examine all the loaded modules and collected tests again.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    # Some tests log text that is not valid Unicode, and pytest-xdist crashes on a report that holds it.
    report = yield
    report.sections = [(title, text.encode(errors="replace").decode()) for title, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def private_locks(tmp_path_factory, monkeypatch):
    """Holds and bench locks are host-wide, so tests that run at once would stop each other's agents."""
    # The first lock creates the folder, so the many tests that take no lock leave nothing to delete.
    monkeypatch.setenv("HASHFLEET_LOCK_DIR", str(tmp_path_factory.getbasetemp() / f"locks-{uuid4().hex}"))


@pytest.fixture
def fleet(tmp_path):
    processes = Fleet(tmp_path)
    yield processes
    for name, log in processes.close().items():
        print(f"---- {name}\n{log}")
        assert "Traceback" not in log


@pytest.fixture(scope="module")
def shared_coordinator(tmp_path_factory):
    """One coordinator with no agents, for tests that leave it as usable as they found it."""
    processes = Fleet(tmp_path_factory.mktemp("fleet"))
    yield processes.coordinator()
    processes.close()
