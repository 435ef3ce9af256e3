"""Whether other work wants a card, judged from a process list that may be partial or in other ids."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from hashfleet_agent.hardware.card import Occupancy

DEFAULT_QUIET_S = 60.0
# Less than any compute process takes, and more than the driver's own use varies.
NOTICEABLE_BYTES = 200 << 20
# A worker's memory that has not changed for this long has been allocated in full.
SETTLED_S = 15.0
# The driver may list a worker for a moment after it has ended.
LINGER_S = 3.0
UNTRUSTED = (
    "the process list cannot be trusted outside the host's PID namespace, so other work is judged by"
    " memory in use too; run the agent with hostPID or --pid=host"
)


@dataclass(frozen=True, slots=True)
class Sighting:
    occupancy: Occupancy
    workers: Set[int]
    # The list is complete, and in the same ids as `workers`.
    trusted: bool = True
    # None where it was not asked for, or is not given.
    utilization_percent: Mapping[int, float] | None = None


class YieldWatch:
    def __init__(self) -> None:
        self._workers_seen: dict[int, float] = {}
        self._wanted_at = -math.inf
        self._steady_bytes, self._steady_since = 0, math.inf
        # The last sighting called for utilisation, but went by presence.
        self.went_by_presence = False

    def step(self, sighting: Sighting, threshold_percent: float | None, quiet_s: float, now: float) -> str:
        """Why the card must be left to others, or "" if it need not be."""
        self._workers_seen = {pid: at for pid, at in self._workers_seen.items() if now - at < LINGER_S}
        self._workers_seen.update(dict.fromkeys(sighting.workers, now))
        if reason := self._listed_work(sighting, threshold_percent) or self._unlisted_work(sighting, now):
            self._wanted_at = now
            return reason
        if now - self._wanted_at < quiet_s:
            return f"waiting until other work has left the card alone for {quiet_s:g} s"
        self._wanted_at = -math.inf
        return ""

    def _disguised(self, sighting: Sighting) -> int:
        """How many workers may be listed under another id, or not at all."""
        listed = {each.pid for each in sighting.occupancy.processes}
        return 0 if sighting.trusted else len(self._workers_seen.keys() - listed)

    def _strangers(self, sighting: Sighting) -> list[int]:
        return sorted(each.pid for each in sighting.occupancy.processes if each.pid not in self._workers_seen)

    def _listed_work(self, sighting: Sighting, threshold_percent: float | None) -> str:
        strangers, disguised, usage = (
            self._strangers(sighting),
            self._disguised(sighting),
            sighting.utilization_percent,
        )
        if usage is not None and not sighting.trusted:
            # Utilisation may come in host ids while the list does not.
            listed = {each.pid for each in sighting.occupancy.processes}
            usage = usage if usage.keys() <= listed else None
        self.went_by_presence = threshold_percent is not None and usage is None
        if threshold_percent is not None and usage is not None:
            strangers = [pid for pid in strangers if usage.get(pid, 0) > threshold_percent]
        if len(strangers) <= disguised:
            return ""
        return (
            "another process is using the card" if disguised else f"process {strangers[0]} is using the card"
        )

    def _unlisted_work(self, sighting: Sighting, now: float) -> str:
        if sighting.trusted:
            return ""
        unexplained = sighting.occupancy.unlisted_bytes
        sized = sum(each.memory_bytes is not None for each in sighting.occupancy.processes)
        if sized < len(self._workers_seen):
            unexplained = self._rise_bytes(unexplained, now)
        else:
            self._steady_since = math.inf
        return "an unlisted process is using the card's memory" if unexplained > NOTICEABLE_BYTES else ""

    def _rise_bytes(self, unlisted_bytes: int, now: float) -> int:
        """Where our own memory is unlisted too, only a rise from its settled level means anything."""
        rise = unlisted_bytes - self._steady_bytes
        if now - self._steady_since >= SETTLED_S and rise >= -NOTICEABLE_BYTES:
            return rise
        if abs(rise) > NOTICEABLE_BYTES or self._steady_since > now:
            self._steady_bytes, self._steady_since = unlisted_bytes, now
        return 0
