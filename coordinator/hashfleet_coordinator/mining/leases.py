"""The leases that one device has been granted."""

from dataclasses import dataclass
from math import ceil

from hashfleet_kernels.algorithm import Algorithm

LEASE_S = 120
# A worker holds a spare lease beside the one in use, so that it never waits for the next.
OPEN_LEASES = 2
# Proof shares travel in batches, so they can arrive after their lease has been reported finished.
_KEPT_AFTER_FINISH_S = 120
_LONGEST_REPORT_GAP_S = 15


@dataclass(slots=True)
class Lease:
    """A range of extranonces for one worker, with both bounds included."""

    id: int
    space_id: int
    # Two integers take less memory than a `range`, and a large fleet has tens of thousands of leases.
    first: int
    last: int
    width: int
    granted_at: float
    # Measured on the contact clock of its `DeviceLeases`.
    finished_at: float | None = None

    @property
    def bounds(self) -> tuple[bytes, bytes]:
        """The first and the last extranonce, as they are written in a header."""
        return self.first.to_bytes(self.width), self.last.to_bytes(self.width)


def lease_size(algorithm: Algorithm, rate: float) -> int:
    return max(ceil(rate * LEASE_S / algorithm.work_per_position / algorithm.nonces_per_extranonce), 1)


class DeviceLeases:
    """A device's open leases, and the finished ones whose shares may still arrive."""

    __slots__ = ("_contact_s", "_leases")

    def __init__(self) -> None:
        self._leases: list[Lease] = []
        # The contact clock runs only while the device reports. An agent that was away for a long time
        # therefore still finds its last leases here, when it sends their shares.
        self._contact_s = 0.0

    def add(self, lease: Lease) -> None:
        self._leases.append(lease)

    def note_report(self, since_last_s: float) -> None:
        # A report counts for at least 1 s, so an agent that keeps reconnecting cannot pile up leases.
        self._contact_s += min(max(since_last_s, 1), _LONGEST_REPORT_GAP_S)
        while self._leases and (at := self._leases[0].finished_at) is not None:
            if self._contact_s - at <= _KEPT_AFTER_FINISH_S:
                break
            del self._leases[0]

    @property
    def newest_id(self) -> int:
        return self._leases[-1].id if self._leases else 0

    def unfinished(self) -> list[Lease]:
        return [lease for lease in self._leases if lease.finished_at is None]

    def usable(self, space_id: int) -> int:
        """Return how many leases the worker holds in a space.

        A lease in another space cancels all earlier leases.
        """
        held = 0
        for lease in reversed(self._leases):
            if lease.finished_at is not None or lease.space_id != space_id:
                break
            held += 1
        return held

    def finish(self, through_id: int | None = None) -> None:
        """Close the leases up to `through_id`, or all of them.

        Their unused extranonces are never issued again.
        """
        for lease in self.unfinished():
            if through_id is None or lease.id <= through_id:
                lease.finished_at = self._contact_s

    def covers(self, space_id: int, extranonce: int) -> bool:
        return any(
            lease.space_id == space_id and lease.first <= extranonce <= lease.last
            for lease in reversed(self._leases)
        )
