"""Which positions a worker launches: its place in its leases, and the log of what it has searched."""

import json
import os
from collections import deque
from pathlib import Path

from hashfleet_agent.worker.messages import Job, Lease


class LeaseCursor:
    """Hands out each position of each lease once. It knows nothing of jobs, so no job can rewind it.

    The positions that a stopped launch leaves unsearched are not handed out again.
    """

    def __init__(self, nonces_per_extranonce: int) -> None:
        # The highest lease id that has been used up or dropped.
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
        """Return the first position and the size of the current lease's rest, if it belongs to `space`."""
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


class LaunchLog:
    """A line for each launch, written before it starts and corrected if it searches fewer positions."""

    def __init__(self, path: Path) -> None:
        # Unbuffered, so that kill -9 loses no line.
        self._file = path.open("xb", buffering=0)
        # For each launch in flight: the count that its line gives, and where in the file that count ends.
        self._in_flight: deque[tuple[int, int]] = deque()

    def begin(self, job: Job, first: int, count: int) -> None:
        line = {
            "algorithm": job.algorithm,
            "header": job.work.header.hex(),
            "extranonce": job.work.extranonce,
            "first": first,
            "count": count,
        }
        self._file.write(json.dumps(line).encode() + b"\n")
        self._in_flight.append((count, self._file.tell() - len(b"}\n")))

    def correct_newest(self, count: int) -> None:
        """Record that the newest launch took only `count` of the positions that it was offered."""
        self._correct(*self._in_flight[-1], count)

    def end_oldest(self, count: int) -> None:
        """Record that the oldest launch has ended, after searching `count` positions."""
        self._correct(*self._in_flight.popleft(), count)

    def _correct(self, offered: int, end: int, count: int) -> None:
        # The line keeps its length, so that it is whole at every moment.
        if count != offered:
            width = len(str(offered))
            os.pwrite(self._file.fileno(), f"{count:{width}}".encode(), end - width)
