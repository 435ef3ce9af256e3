import pytest

from hashfleet_coordinator.database.opening import open_database
from tests.support.databases import database, database_url, postgres_server, write_migrated_sqlite_file  # noqa: F401
from tests.support.modelled_fleet import ModelledFleet


@pytest.fixture
def sqlite(tmp_path):
    write_migrated_sqlite_file(tmp_path / "history.db")
    opened = open_database(tmp_path / "history.db")
    yield opened
    opened.close()


@pytest.fixture
def modelled():
    return ModelledFleet()


@pytest.fixture
async def steering(modelled, sqlite):
    async with modelled.steered(sqlite) as running:
        yield running
