"""The SQL statements that merge new rows into stored ones.

They are slow to build and leave reference cycles behind, so a writer builds them only once.
"""

from typing import Any

from sqlalchemy import ColumnElement, Executable, Table, case, null

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.tables.history import agent_labels, recorder_runs, shares, work_series
from hashfleet_coordinator.history.work_sums import ADDITIVE, Series
from hashfleet_coordinator.mining.pool_terms import Verdict


def _larger(stored: ColumnElement[Any], new: ColumnElement[Any]) -> ColumnElement[Any]:
    return case((stored.is_(None) | (new > stored), new), else_=stored)


def batch_claim(database: Database) -> Executable:
    """Return the statement that records a batch's number. It changes no row if the batch is stored."""
    statement = database.insert(recorder_runs)
    new = statement.excluded
    return statement.on_conflict_do_update(
        index_elements=["id"],
        set_={"batch": new.batch, "time": new.time},
        where=recorder_runs.c.batch < new.batch,
    ).execution_options(preserve_rowcount=True)


def share_upsert(database: Database, run_id: int) -> Executable:
    statement = database.insert(shares)
    new = statement.excluded
    # The verdict of the run that submitted the share wins, even if another coordinator has declared that run
    # dead.
    is_mine = shares.c.awaited_by == run_id
    # An agent resends its shares when it changes coordinator. The new coordinator does not know the job, but
    # may write its row first.
    brings_job = (shares.c.verdict == Verdict.UNKNOWN.value) & (shares.c.target == b"") & (new.target != b"")
    job_columns = ("pool_job_id", "target", "difficulty", "is_block")
    return statement.on_conflict_do_update(
        index_elements=["hash"],
        set_={
            **{name: case((brings_job, new[name]), else_=shares.c[name]) for name in job_columns},
            "verdict": new.verdict,
            "reason": new.reason,
            "latency_s": new.latency_s,
            "awaited_by": case((brings_job, new.awaited_by), (is_mine, null()), else_=shares.c.awaited_by),
        },
        where=brings_job
        | (new.verdict != Verdict.PENDING.value) & (is_mine | (shares.c.verdict == Verdict.PENDING.value)),
    )


def labels_upsert(database: Database) -> Executable:
    statement = database.insert(agent_labels)
    return statement.on_conflict_do_update(
        index_elements=["agent"], set_={"labels": statement.excluded.labels}
    )


def sums_upsert(database: Database, table: Table) -> Executable:
    statement = database.insert(table)
    new = statement.excluded
    return statement.on_conflict_do_update(
        index_elements=["start", "series"],
        set_={
            **{name: table.c[name] + new[name] for name in ADDITIVE},
            "temperature_max_c": _larger(table.c.temperature_max_c, new.temperature_max_c),
        },
    )


def series_upsert(database: Database) -> Executable:
    statement = database.insert(work_series)
    new, old = statement.excluded, work_series.c
    return statement.on_conflict_do_update(
        index_elements=Series._fields,
        set_={
            "first_seen": case((new.first_seen < old.first_seen, new.first_seen), else_=old.first_seen),
            "last_seen": _larger(old.last_seen, new.last_seen),
        },
    )
