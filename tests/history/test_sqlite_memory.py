"""The memory that SQLite keeps after a transaction."""

import _sqlite3
import ctypes
from contextlib import closing
from functools import partial

from sqlalchemy import select

from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.history import events

bytes_used = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_memory_used
bytes_used.restype = ctypes.c_int64


async def test_a_large_transaction_leaves_no_pages_in_memory(tmp_path):
    def fill(connection):
        connection.exec_driver_sql("CREATE TABLE large AS SELECT randomblob(3000000) AS data")

    def rewrite_and_measure(connection):
        connection.exec_driver_sql("UPDATE large SET data = randomblob(3000001)")
        return bytes_used()

    with closing(open_database(tmp_path / "history.db")) as database:
        await database.run(fill)
        during = await database.run(rewrite_and_measure)
        assert bytes_used() < during - 1_500_000


async def test_lists_of_many_lengths_leave_no_statements_in_memory(tmp_path):
    def look_up(connection, lengths):
        for length in lengths:
            connection.execute(select(events.c.id).where(events.c.id.in_(range(length)))).all()

    with closing(open_database(tmp_path / "history.db")) as database:
        await database.run(partial(look_up, lengths=[1]))
        before = bytes_used()
        await database.run(partial(look_up, lengths=range(780, 800)))
        assert bytes_used() < before + 200_000
