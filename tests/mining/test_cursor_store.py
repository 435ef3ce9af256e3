import asyncio
import shutil
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise

import pytest
from sqlalchemy import delete, event, insert, select, update

from hashfleet_coordinator.database.lease_cursors import CursorStore
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.fleet import fleet_values, lease_cursors
from hashfleet_coordinator.mining.cursors import ReservationRequest
from hashfleet_coordinator.mining.records import EventKind
from tests.support.simulation.bench import Bench, Rig
from tests.support.waiting import eventually

# Wider than any integer column.
START = 2**80
REQUEST = ReservationRequest("toy/00/11", 256**11, 10, 0, {"header": 0}, START)
ELSEWHERE = replace(REQUEST, random_start=5)


@pytest.fixture
def store(database, tmp_path):
    return CursorStore(database, tmp_path / "witnesses")


async def advance(store, request=REQUEST):
    reservation, was_restored = await store.advance(request)
    return reservation.extranonces.start, was_restored


def rows(database, table):
    with database.transaction() as connection:
        return [dict(row) for row in connection.execute(select(table)).mappings()]


async def test_a_later_run_goes_on_where_the_cursor_stands(store, database, tmp_path):
    assert await advance(store) == (START, False)
    later = CursorStore(database, tmp_path / "witnesses")
    reservation, was_restored = await later.advance(replace(ELSEWHERE, headers={"other": 0}))
    assert (reservation.extranonces, was_restored) == (range(START + 10, START + 20), False)
    assert reservation.cursor.headers == {"header": 1, "other": 1}
    assert await advance(later, replace(ELSEWHERE, key="toy/01/11")) == (5, False)


async def test_coordinators_that_reserve_at_once_take_turns(postgres_url, tmp_path):
    with closing(open_database(postgres_url)) as one, closing(open_database(postgres_url)) as other:
        stores = [CursorStore(database, tmp_path) for database in (one, other)]
        answers = await asyncio.gather(*(advance(store) for store in stores * 10))
    assert all(later == (start + 10, False) for (start, _), later in pairwise(sorted(answers)))


async def test_a_restored_database_starts_at_random_again(store, database):
    await advance(store)
    backup = {table: rows(database, table) for table in (lease_cursors, fleet_values)}
    await advance(store)
    with database.transaction() as connection:
        # As a dump is loaded: into new tables.
        for table, saved in backup.items():
            table.drop(connection)
            table.create(connection)
            connection.execute(insert(table), saved)
    assert await advance(store, ELSEWHERE) == (5, True)
    assert await advance(store) == (15, False)


async def test_a_state_folder_that_is_restored_whole_starts_at_random_again(tmp_path):
    folder, backup = tmp_path / "state", tmp_path / "backup"

    async def one_run(request):
        with closing(open_database(folder / "history.db")) as database:
            return await advance(CursorStore(database, folder / "witnesses"), request)

    folder.mkdir()
    await one_run(REQUEST)
    shutil.copytree(folder, backup)
    assert await one_run(REQUEST) == (START + 10, False)
    shutil.copytree(backup, folder, dirs_exist_ok=True)
    assert await one_run(ELSEWHERE) == (5, True)


async def test_a_reservation_that_never_commits_is_not_taken_for_a_restore(store, database):
    def crash(_connection):
        raise OSError

    await advance(store)
    event.listen(database.engine, "commit", crash)
    with suppress(OSError):
        await advance(store)
    event.remove(database.engine, "commit", crash)
    database.engine.dispose()
    assert await advance(store, ELSEWHERE) == (START + 10, False)


async def test_only_cursors_that_are_both_old_and_outnumbered_are_dropped(store, database):
    await advance(store)
    with database.transaction() as connection:
        connection.execute(update(lease_cursors).values(changed=0))
    await advance(store, replace(REQUEST, key="new"))
    old, _ = sorted(rows(database, lease_cursors), key=lambda row: row["changed"])
    with database.transaction() as connection:
        crowd = [old | {"space": str(number), "changed": time.time()} for number in range(1000)]
        connection.execute(insert(lease_cursors), crowd)
    await advance(store, replace(REQUEST, key="newer"))
    kept = {row["space"] for row in rows(database, lease_cursors)}
    assert (len(kept), REQUEST.key in kept) == (1002, False)


def break_the_tables(connection):
    lease_cursors.drop(connection)


def restore_another_fleets_witness(connection):
    connection.execute(delete(fleet_values))
    connection.execute(insert(fleet_values).values(name="cursor-witness", value="another/1"))


@pytest.mark.parametrize(
    ("upset", "cause"), [(break_the_tables, "is down"), (restore_another_fleets_witness, "has been restored")]
)
async def test_devices_get_their_leases_and_the_operator_a_warning(
    store, database, monkeypatch, upset, cause
):
    monkeypatch.setattr("hashfleet_coordinator.database.lease_cursors._TIMEOUT_S", 60)
    await database.run(upset)
    bench = Bench("main")
    bench.fleet.effects.cursors = store
    bench.job("main", 1, width=4)
    rig = Rig(bench)
    await eventually(lambda: rig.receive().leases, "a lease")
    assert [cause in message for message in bench.messages(EventKind.OVERLAP_POSSIBLE)] == [True]
