"""The SQL that stores a batch of records."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, case, null, select

from hashfleet_coordinator.core.pool_terms import Verdict
from hashfleet_coordinator.core.records import EventRecord, ShareRecord
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import (
    agent_labels,
    events,
    recorder_runs,
    shares,
    work_hours,
    work_minutes,
    work_series,
)
from hashfleet_coordinator.history.storable import (
    NAME_BYTES,
    TEXT_BYTES,
    storable_amount,
    storable_text,
    storable_time,
)
from hashfleet_coordinator.history.work_sums import ADDITIVE, COLUMNS, HOUR_S, MinuteOfWork, Series, WorkSums


class AgentLabels(NamedTuple):
    agent: str
    labels: Mapping[str, str]


Record = ShareRecord | EventRecord | MinuteOfWork | AgentLabels


def _names(record: object, *fields: str) -> dict[str, str]:
    return {field: storable_text(getattr(record, field)) for field in fields}


def _larger(stored: ColumnElement[Any], new: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((stored.is_(None) | (new > stored), new), else_=stored)


class BatchWriter:
    """Rows are written in key order, so that coordinators that write at once seldom deadlock."""

    def __init__(self, database: Database, run_id: int) -> None:
        self._insert = database.insert
        self._run_id = run_id
        self._series_ids: dict[Series, int] = {}
        self._series_hour = 0

    def write(self, connection: Connection, number: int, records: Sequence[Record]) -> dict[Series, int]:
        """Returns what to pass to `remember` once the transaction has committed."""
        if not self._claim(connection, number):
            return {}
        self._write_shares(connection, [each for each in records if isinstance(each, ShareRecord)])
        self._write_events(connection, [each for each in records if isinstance(each, EventRecord)])
        self._write_labels(connection, [each for each in records if isinstance(each, AgentLabels)])
        return self._write_work(connection, [each for each in records if isinstance(each, MinuteOfWork)])

    def remember(self, series_ids: Mapping[Series, int]) -> None:
        # Forgetting them every hour bounds the cache, and has each series' `last_seen` written anew.
        hour = int(time.monotonic() // HOUR_S)
        kept = self._series_ids if hour == self._series_hour else {}
        self._series_ids, self._series_hour = ({**kept, **series_ids} if series_ids else kept), hour

    def _claim(self, connection: Connection, number: int) -> bool:
        """False for a batch that did commit, though its reply was lost. Adding it again would count twice."""
        statement = self._insert(recorder_runs).values(id=self._run_id, batch=number, time=time.time())
        statement = statement.on_conflict_do_update(
            index_elements=["id"],
            set_={"batch": number, "time": statement.excluded.time},
            where=recorder_runs.c.batch < number,
        )
        return connection.execute(statement.execution_options(preserve_rowcount=True)).rowcount == 1

    def _write_shares(self, connection: Connection, records: list[ShareRecord]) -> None:
        if not records:
            return
        statement = self._insert(shares)
        new = statement.excluded
        # The run that submitted a share has the last word, even if another has given it up for dead.
        is_mine = shares.c.awaited_by == self._run_id
        # An agent that moves resends to a coordinator that lacks the job, and that one may write first.
        brings_job = (
            (shares.c.verdict == Verdict.UNKNOWN.value) & (shares.c.target == b"") & (new.target != b"")
        )
        job_columns = ("pool_job_id", "target", "difficulty", "is_block")
        statement = statement.on_conflict_do_update(
            index_elements=["hash"],
            set_={
                **{name: case((brings_job, new[name]), else_=shares.c[name]) for name in job_columns},
                "verdict": new.verdict,
                "reason": new.reason,
                "latency_s": new.latency_s,
                "awaited_by": case(
                    (brings_job, new.awaited_by), (is_mine, null()), else_=shares.c.awaited_by
                ),
            },
            where=brings_job
            | (new.verdict != Verdict.PENDING.value)
            & (is_mine | (shares.c.verdict == Verdict.PENDING.value)),
        )
        connection.execute(
            statement, [self._share_row(each) for each in sorted(records, key=lambda each: each.hash)]
        )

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
        if not records:
            return
        statement = self._insert(agent_labels)
        connection.execute(
            statement.on_conflict_do_update(
                index_elements=["agent"], set_={"labels": statement.excluded.labels}
            ),
            [
                {"agent": storable_text(each.agent), "labels": dict(each.labels)}
                for each in sorted(records, key=lambda each: each.agent)
            ],
        )

    def _write_work(self, connection: Connection, minutes: list[MinuteOfWork]) -> dict[Series, int]:
        """Each minute goes into its hour in the same transaction, so late records leave no hour short."""
        if not minutes:
            return {}
        known = self._series_ids
        added = self._add_series(connection, [each for each in minutes if each.series not in known])
        for table, size_s in ((work_minutes, 1), (work_hours, HOUR_S)):
            sums: defaultdict[tuple[int, int], WorkSums] = defaultdict(WorkSums)
            for each in minutes:
                series_id = known.get(each.series) or added[each.series]
                sums[each.start - each.start % size_s, series_id].add(each.sums)
            self._add_sums(connection, table, sums)
        return added

    def _add_sums(
        self, connection: Connection, table: Table, sums: Mapping[tuple[int, int], WorkSums]
    ) -> None:
        statement = self._insert(table)
        new = statement.excluded
        statement = statement.on_conflict_do_update(
            index_elements=["start", "series"],
            set_={
                **{name: table.c[name] + new[name] for name in ADDITIVE},
                "temperature_max_c": _larger(table.c.temperature_max_c, new.temperature_max_c),
            },
        )
        rows = [
            {"start": start, "series": series, **{name: getattr(each, name) for name in COLUMNS}}
            for (start, series), each in sorted(sums.items())
        ]
        connection.execute(statement, rows)

    def _add_series(self, connection: Connection, minutes: list[MinuteOfWork]) -> dict[Series, int]:
        if not minutes:
            return {}
        stored = {each.series: Series(*map(storable_text, each.series)) for each in minutes}
        statement = self._insert(work_series)
        new, old = statement.excluded, work_series.c
        statement = statement.on_conflict_do_update(
            index_elements=Series._fields,
            set_={
                "first_seen": case((new.first_seen < old.first_seen, new.first_seen), else_=old.first_seen),
                "last_seen": _larger(old.last_seen, new.last_seen),
            },
        )
        rows = [
            {**stored[each.series]._asdict(), "first_seen": each.first_seen, "last_seen": each.start}
            for each in sorted(minutes, key=lambda each: each.series)
        ]
        connection.execute(statement, rows)
        found = connection.execute(
            select(old.id, *old[Series._fields]).where(
                old.agent.in_({each.agent for each in stored.values()})
            )
        )
        ids = {Series(*names): series_id for series_id, *names in found}
        return {series: ids[names] for series, names in stored.items()}
