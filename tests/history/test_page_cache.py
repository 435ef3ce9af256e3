"""SQLite's memory after a large transaction."""

import _sqlite3
import ctypes
from contextlib import closing

from hashfleet_coordinator.database.opening import open_database


async def test_a_large_transaction_leaves_no_pages_in_memory(tmp_path):
    bytes_used = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_memory_used
    bytes_used.restype = ctypes.c_int64

    def fill(connection):
        connection.exec_driver_sql("CREATE TABLE large AS SELECT randomblob(3000000) AS data")

    def rewrite_and_measure(connection):
        connection.exec_driver_sql("UPDATE large SET data = randomblob(3000001)")
        return bytes_used()

    with closing(open_database(tmp_path / "history.db")) as database:
        await database.run(fill)
        during = await database.run(rewrite_and_measure)
        assert bytes_used() < during - 1_500_000
