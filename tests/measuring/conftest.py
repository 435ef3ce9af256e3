import pytest

from tests.support.databases import database, database_url, postgres_url  # noqa: F401
from tests.support.stand_in_cards import StandInHost


@pytest.fixture
def host(tmp_path):
    return StandInHost(tmp_path / "host")
