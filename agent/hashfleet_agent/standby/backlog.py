"""The backlog: history that waits on the rig's disk until a coordinator has stored it.

It is one SQLite file, which exists only while it holds something. The standby adds to it, and the agent sends
it on afterwards. A write reaches the operating system at once, so it outlasts a killed process.
"""

import logging
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from hashfleet_proto.protocol import MAX_BACKLOG_RECORDS
from hashfleet_proto.v1.standby_pb2 import BacklogBatch, BacklogRecord

log = logging.getLogger(__name__)

# The most rows of each kind. For a week, that is a share every 2 s and the minutes of 29 devices.
LIMITS = {"share": 302_400, "work": 300_000, "event": 20_000}
_BUSY_TIMEOUT_S = 1
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS backlog (id INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS records (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, key BLOB UNIQUE, body BLOB NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_kind ON records (kind);
"""


def backlog_file(state_dir: Path, member: str) -> Path:
    return state_dir / f"backlog-{member}.db"


class Backlog:
    """The backlog's file.

    No method raises for a full or damaged disk, since mining matters more than history.
    """

    def __init__(self, file: Path, limits: Mapping[str, int] = LIMITS) -> None:
        self._file = file
        self._limits = limits
        self._connection: sqlite3.Connection | None = None
        self._is_failing = False

    def put(self, records: Iterable[tuple[bytes | None, BacklogRecord]]) -> bool:
        """Store records, each in place of an earlier one with its key. Return False if that failed."""
        with suppress(_Unusable), self._transaction() as database:
            for key, record in records:
                # A record with no job holds less than the share's existing row, so it must not replace that
                # row.
                on_conflict = "IGNORE" if record.HasField("share") and not record.share.target else "REPLACE"
                database.execute(
                    f"INSERT OR {on_conflict} INTO records (kind, key, body) VALUES (?, ?, ?)",
                    (record.WhichOneof("row"), key, record.SerializeToString()),
                )
            return True
        return False

    def trim(self) -> int:
        """Drop the oldest records of each kind that is over its limit, and return their number."""
        with suppress(_Unusable), self._transaction() as database:
            newest_dropped = (
                "SELECT sequence FROM records WHERE kind = :kind ORDER BY 1 DESC LIMIT 1 OFFSET :kept"
            )
            statement = f"DELETE FROM records WHERE kind = :kind AND sequence <= ({newest_dropped})"
            limits = [{"kind": kind, "kept": kept} for kind, kept in self._limits.items()]
            return database.executemany(statement, limits).rowcount
        return 0

    def next_batch(self) -> BacklogBatch | None:
        """Return the oldest records.

        If none is left, delete the file. Call this only while no standby runs.
        """
        if not self._file.exists():
            return None
        with suppress(_Unusable):
            with self._transaction() as database:
                batch = BacklogBatch(backlog_id=database.execute("SELECT id FROM backlog").fetchone()[0])
                query = "SELECT sequence, body FROM records ORDER BY sequence LIMIT ?"
                for sequence, body in database.execute(query, (MAX_BACKLOG_RECORDS,)):
                    record = batch.records.add(sequence=sequence)
                    # A damaged record goes as an empty one, which the coordinator skips.
                    with suppress(DecodeError):
                        record.MergeFromString(body)
            if batch.records:
                return batch
            self._delete()
        return None

    def remove_through(self, sequence: int) -> bool:
        """Drop the records that a coordinator has stored. Return False if that failed."""
        with suppress(_Unusable), self._transaction() as database:
            database.execute("DELETE FROM records WHERE sequence <= ?", (sequence,))
            return True
        return False

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _delete(self) -> None:
        self.close()
        for ending in ("-wal", "-shm", ""):
            with suppress(OSError):
                Path(f"{self._file}{ending}").unlink()

    def _open(self) -> sqlite3.Connection:
        if not self._connection:
            # Closing a descriptor drops this process's locks on the file, so an existing one is not touched.
            if not self._file.exists():
                self._file.touch(mode=0o600)
            self._connection = sqlite3.connect(self._file, timeout=_BUSY_TIMEOUT_S)
            self._connection.executescript(_SCHEMA)
            self._connection.execute(
                "INSERT INTO backlog SELECT ? WHERE NOT EXISTS (SELECT * FROM backlog)",
                (secrets.randbits(63),),
            )
        return self._connection

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._open() as database:
                yield database
        except (sqlite3.Error, OSError) as error:
            self.close()
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                log.warning("%s is damaged, so the history in it is lost and it is begun again", self._file)
                self._delete()
            elif not self._is_failing:
                log.warning("cannot keep the history in %s: %s", self._file, error)
            self._is_failing = True
            raise _Unusable from None
        self._is_failing = False


class _Unusable(Exception):
    """The file cannot be used just now. The cause has been logged."""
