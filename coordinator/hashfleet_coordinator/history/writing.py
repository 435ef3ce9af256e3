"""Writes a batch of history records to the database."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import (
    NAME_BYTES,
    TEXT_BYTES,
    events,
    storable_text,
    storable_time,
    work_hours,
    work_minutes,
    work_series,
)
from hashfleet_coordinator.history import upserts
from hashfleet_coordinator.history.work_sums import (
    COLUMNS,
    HOUR_S,
    MINUTE_S,
    MinuteOfWork,
    PackedMinute,
    Series,
    WorkSums,
    storable_amount,
)
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import EventRecord, ShareRecord

_MOST_SERIES = 150_000
# This is longer than the minute between two writes of a series, and divides an hour.
_CACHE_PERIOD_S = 90


class AgentLabels(NamedTuple):
    agent: str
    labels: Mapping[str, str]


Record = ShareRecord | EventRecord | MinuteOfWork | PackedMinute | AgentLabels


class SeriesIdCache:
    """The ids of the series that are being written to.

    A live series is written every minute, so an entry that goes unused for a whole period belongs to a
    departed device. Every entry also expires on the hour, since looking a series up again is what updates its
    `last_seen`. Two dictionaries take a quarter of the memory of a cache that times each entry.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._period_start = 0
        self._this_period: dict[Series, int] = {}
        self._last_period: dict[Series, int] = {}

    def get(self, series: Series) -> int | None:
        self._expire()
        return self._this_period.get(series) or self._last_period.get(series)

    def update(self, ids: Mapping[Series, int]) -> None:
        self._expire()
        for series, series_id in ids.items():
            self._last_period.pop(series, None)
            if len(self._this_period) < _MOST_SERIES:
                self._this_period[series] = series_id

    def _expire(self) -> None:
        start = int(self._clock() // _CACHE_PERIOD_S) * _CACHE_PERIOD_S
        if start != self._period_start:
            follows_on = start == self._period_start + _CACHE_PERIOD_S and start % HOUR_S != 0
            self._last_period = self._this_period if follows_on else {}
            self._period_start, self._this_period = start, {}


def _names(record: object, *fields: str) -> dict[str, str]:
    return {field: storable_text(getattr(record, field)) for field in fields}


class BatchWriter:
    """Writes rows in key order, so that coordinators that write at the same time seldom deadlock."""

    def __init__(self, database: Database, run_id: int) -> None:
        self._run_id = run_id
        self._series_ids = SeriesIdCache()
        self._batch_claim = upserts.batch_claim(database)
        self._share_upsert = upserts.share_upsert(database, run_id)
        self._labels_upsert = upserts.labels_upsert(database)
        self._series_upsert = upserts.series_upsert(database)
        self._sums_upserts = {
            size_s: upserts.sums_upsert(database, table)
            for table, size_s in ((work_minutes, MINUTE_S), (work_hours, HOUR_S))
        }

    def write(
        self, connection: Connection, number: int, records: Sequence[Record], minutes_from: int = 0
    ) -> dict[Series, int]:
        """Store a batch. Return the ids to pass to `remember` once the transaction has committed.

        Work from before `minutes_from` is added only to its hour.
        """
        if not self._claim(connection, number):
            return {}
        self._write_shares(connection, [each for each in records if isinstance(each, ShareRecord)])
        self._write_events(connection, [each for each in records if isinstance(each, EventRecord)])
        self._write_labels(connection, [each for each in records if isinstance(each, AgentLabels)])
        minutes = [each for each in records if isinstance(each, MinuteOfWork)]
        minutes += (each.unpack() for each in records if isinstance(each, PackedMinute))
        return self._write_work(connection, minutes, minutes_from)

    def remember(self, series_ids: Mapping[Series, int]) -> None:
        self._series_ids.update(series_ids)

    def _claim(self, connection: Connection, number: int) -> bool:
        """Record a batch's number. Return False if an earlier try committed it, though the reply was lost."""
        claim = {"id": self._run_id, "batch": number, "time": time.time()}
        return connection.execute(self._batch_claim, claim).rowcount == 1

    def _write_shares(self, connection: Connection, records: list[ShareRecord]) -> None:
        if rows := [self._share_row(each) for each in sorted(records, key=lambda each: each.hash)]:
            connection.execute(self._share_upsert, rows)

    def _share_row(self, record: ShareRecord) -> dict[str, object]:
        return {
            **_names(record, "agent", "device", "pool", "algorithm", "pool_job_id"),
            "hash": record.hash[:NAME_BYTES],
            "time": storable_time(record.time),
            "verdict": record.verdict.value,
            "reason": storable_text(record.reason, TEXT_BYTES),
            "target": record.target[:NAME_BYTES],
            "difficulty": storable_amount(record.difficulty),
            "is_block": record.is_block,
            "latency_s": None if record.latency_s is None else storable_amount(record.latency_s),
            "awaited_by": self._run_id if record.verdict is Verdict.PENDING else None,
        }

    def _write_events(self, connection: Connection, records: list[EventRecord]) -> None:
        rows = [
            {
                **_names(record, "agent", "device", "pool", "actor"),
                "time": storable_time(record.time),
                "kind": record.kind.value,
                "message": storable_text(record.message, TEXT_BYTES),
            }
            for record in records
        ]
        if rows:
            connection.execute(events.insert(), rows)

    def _write_labels(self, connection: Connection, records: list[AgentLabels]) -> None:
        rows = [
            {"agent": storable_text(each.agent), "labels": dict(each.labels)}
            for each in sorted(records, key=lambda each: each.agent)
        ]
        if rows:
            connection.execute(self._labels_upsert, rows)

    def _write_work(
        self, connection: Connection, minutes: list[MinuteOfWork], minutes_from: int
    ) -> dict[Series, int]:
        """Add each record to its minute and its hour together, so that the hours include late records."""
        if not minutes:
            return {}
        ids = {each.series: known for each in minutes if (known := self._series_ids.get(each.series))}
        ids |= self._add_series(connection, [each for each in minutes if each.series not in ids])
        for size_s, upsert in self._sums_upserts.items():
            sums: defaultdict[tuple[int, int], WorkSums] = defaultdict(WorkSums)
            for each in minutes:
                if size_s == HOUR_S or each.start >= minutes_from:
                    sums[each.start - each.start % size_s, ids[each.series]].add(each.sums)
            rows = [
                {"start": start, "series": series, **{name: getattr(each, name) for name in COLUMNS}}
                for (start, series), each in sorted(sums.items())
            ]
            if rows:
                connection.execute(upsert, rows)
        return ids

    def _add_series(self, connection: Connection, minutes: list[MinuteOfWork]) -> dict[Series, int]:
        if not minutes:
            return {}
        stored = {each.series: Series(*map(storable_text, each.series)) for each in minutes}
        rows = [
            {**stored[each.series]._asdict(), "first_seen": each.first_seen, "last_seen": each.start}
            for each in sorted(minutes, key=lambda each: each.series)
        ]
        connection.execute(self._series_upsert, rows)
        found = connection.execute(
            select(work_series.c.id, *work_series.c[Series._fields]).where(
                work_series.c.agent.in_({each.agent for each in stored.values()})
            )
        )
        ids = {Series(*names): series_id for series_id, *names in found}
        return {series: ids[names] for series, names in stored.items()}
