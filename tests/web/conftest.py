"""A real coordinator in the test's own process, with no agent. test_browser.py has a fleet of processes."""

import pytest

from tests.support.databases import database, database_url, postgres_server, postgres_url  # noqa: F401
from tests.support.in_process import serving


@pytest.fixture
def serve(tmp_path):
    def start(name="hub", url_of_database=None, **web):
        return serving(tmp_path / name, url_of_database, **web)

    return start
