import pytest

from tests.support.databases import database, database_url, postgres_url  # noqa: F401
from tests.support.simulation.bench import Bench, Rig


@pytest.fixture
def bench():
    """A core with one live pool, named main."""
    core = Bench("main")
    core.job("main", 1)
    return core


@pytest.fixture
def rig(bench):
    return Rig(bench)
