"""Retention, and copying to PostgreSQL."""

import asyncio
from contextlib import closing

import pytest
from sqlalchemy import inspect
from typer.testing import CliRunner

from hashfleet.main import app
from hashfleet_coordinator.database.copying import copy_to_postgres
from hashfleet_coordinator.database.opening import database_at, open_database
from hashfleet_coordinator.database.tables import whole_schema
from hashfleet_coordinator.database.tables.history import (
    agent_labels,
    events,
    shares,
    work_hours,
    work_minutes,
    work_series,
)
from hashfleet_coordinator.errors import BadInput, Conflict, CoordinatorError
from hashfleet_coordinator.history.retention import enforce_retention, prune
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.state_folder import StateFolder
from tests.history.records import DAY, MONDAY, event, new_recorder, record, share, stored, work
from tests.support.waiting import eventually


async def test_each_kind_of_record_is_kept_for_its_own_time(database):
    recorder = new_recorder(database)
    for age in (1, 3, 100, 500):
        then, agent = MONDAY - age * DAY, f"rig-{age}"
        recorder.labels(agent, {})
        both = (share(age, time=then), share(age + 1000, time=then, is_block=True))
        await record(database, work(then, agent=agent), event(then), *both, recorder=recorder)
    await prune(database, Retention(), MONDAY)

    def ages(column):
        return sorted((MONDAY - each) / DAY for each in stored(database, column))

    assert ages(work_minutes.c.start) == [1]
    assert ages(work_hours.c.start) == ages(events.c.time) == ages(work_series.c.last_seen) == [1, 3, 100]
    assert ages(shares.c.time) == [1, 1, 3, 3, 100]
    assert set(stored(database, agent_labels.c.agent)) == {"rig-1", "rig-3", "rig-100"}


async def test_a_flood_is_cut_to_the_newest_rows(database):
    await record(database, *(event(MONDAY + number) for number in range(5100)))
    await prune(database, Retention(rows=2), MONDAY + DAY)
    assert stored(database, events.c.time) == [MONDAY + 5098, MONDAY + 5099]


async def test_only_the_leader_prunes(database):
    follower = asyncio.create_task(enforce_retention(database, Retention(), lambda: False))
    await record(database, event(0))
    assert await database.run(lambda _: stored(database, events.c.time)) == [0]
    leader = asyncio.create_task(enforce_retention(database, Retention(), lambda: True))
    await eventually(lambda: not stored(database, events.c.time), "the old event to go")
    follower.cancel()
    leader.cancel()


def test_a_retention_typed_without_its_unit_is_refused():
    with pytest.raises(BadInput, match="30d"):
        Retention(shares_s=30)


@pytest.fixture
async def source(tmp_path):
    with closing(open_database(tmp_path / "history.db")) as database:
        recorder = new_recorder(database)
        recorder.labels("rig", {"site": "garage"})
        await record(database, share(1, is_block=True), event(), work(temperature_c=61.5), recorder=recorder)
        yield database


async def test_a_copy_has_every_row_and_takes_new_ones(source, tmp_path, postgres_url):
    result = CliRunner().invoke(app, ["copy-database", "--from", str(tmp_path), "--to", postgres_url])
    assert "shares: 1 rows" in result.stdout
    with closing(open_database(postgres_url)) as target:
        for table in whole_schema().sorted_tables:
            assert stored(target, *table.c) == stored(source, *table.c)
        assert (await record(target, event(), work(agent="new"))).dropped == 0
        assert stored(target, events.c.id) == [1, 2]
    with pytest.raises(Conflict, match="not empty"):
        copy_to_postgres(tmp_path, postgres_url)


def test_a_copy_that_cannot_be_whole_changes_nothing(source, tmp_path, postgres_url):
    with StateFolder(tmp_path).locked(), pytest.raises(CoordinatorError, match="stop it"):
        copy_to_postgres(tmp_path, postgres_url)
    with pytest.raises(BadInput, match="no database at"):
        copy_to_postgres(tmp_path / "typo", postgres_url)
    with source.transaction() as connection:
        connection.execute(work_series.update().values(agent="\0"))
    with pytest.raises(CoordinatorError, match="nothing was copied"):
        copy_to_postgres(tmp_path, postgres_url)
    with closing(database_at(postgres_url)) as target:
        assert inspect(target.engine).get_table_names() == []
