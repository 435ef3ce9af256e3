"""Shares that a dead coordinator run left pending."""

from sqlalchemy import Connection, literal, select

from hashfleet_coordinator.database.tables.history import recorder_runs, shares
from hashfleet_coordinator.mining.pool_terms import Verdict

# Written out in the SQL, or the planner could not use the partial index.
_IS_PENDING = shares.c.verdict == literal(Verdict.PENDING.value, literal_execute=True)


class OrphanSweeper:
    """A run is dead once it has committed nothing for `patience_s`, by our own clock alone."""

    def __init__(self, run_id: int, patience_s: float) -> None:
        self._run_id = run_id
        self._patience_s = patience_s
        self._first_seen: dict[tuple[int, int | None], float] = {}

    def start_over(self) -> None:
        """Silence during an outage says nothing about a run."""
        self._first_seen = {}

    def sweep(self, connection: Connection, now: float) -> None:
        waiting = connection.execute(
            select(shares.c.awaited_by, recorder_runs.c.batch)
            .outerjoin(recorder_runs, recorder_runs.c.id == shares.c.awaited_by)
            .where(_IS_PENDING, shares.c.awaited_by != self._run_id)
            .distinct()
        )
        self._first_seen = {(run, batch): self._first_seen.get((run, batch), now) for run, batch in waiting}
        if dead := [run for (run, _), since in self._first_seen.items() if now - since >= self._patience_s]:
            connection.execute(
                shares.update()
                .where(_IS_PENDING, shares.c.awaited_by.in_(dead))
                .values(
                    verdict=Verdict.UNKNOWN.value, reason="its coordinator stopped before the pool answered"
                )
            )
