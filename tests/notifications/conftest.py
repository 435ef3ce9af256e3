import pytest

from tests.support.databases import database, database_url, postgres_url  # noqa: F401
from tests.support.mocks.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as serving:
        yield serving
