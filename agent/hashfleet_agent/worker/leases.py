"""A worker's place in its leases."""

from collections import deque

from hashfleet_agent.worker.messages import Lease


class LeaseCursor:
    """Hands out each position of each lease once. It knows nothing of jobs, so none can rewind it."""

    def __init__(self, nonces_per_extranonce: int) -> None:
        # The highest id that has been used up or dropped.
        self.finished = 0
        self._per_extranonce = nonces_per_extranonce
        self._leases: deque[Lease] = deque()
        self._newest = 0
        self._taken = 0

    def add(self, lease: Lease) -> None:
        if lease.id <= self._newest:
            return
        self._newest = lease.id
        while self._leases and self._leases[0].space != lease.space:
            self._finish()
        self._leases.append(lease)

    def offer(self, space: int) -> tuple[int, int] | None:
        """The first position and the count of what is left of the current lease, if it is of `space`."""
        if not self._leases or self._leases[0].space != space:
            return None
        lease = self._leases[0]
        first = lease.first * self._per_extranonce + self._taken
        return first, lease.end * self._per_extranonce - first

    def advance(self, count: int) -> None:
        self._taken += count
        lease = self._leases[0]
        if self._taken >= (lease.end - lease.first) * self._per_extranonce:
            self._finish()

    def _finish(self) -> None:
        self.finished = self._leases.popleft().id
        self._taken = 0
