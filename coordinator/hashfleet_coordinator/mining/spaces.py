"""Extranonce spaces. Within one space id, no extranonce is ever handed out twice."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from hashlib import blake2b
from itertools import count
from random import Random
from weakref import WeakValueDictionary

from cachetools import LRUCache

from hashfleet_coordinator.mining.cursors import (
    Cursor,
    Reservation,
    ReservationRequest,
    merge_headers,
    reserve,
)
from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_kernels.work import Work

WIDE_BYTES = 12
RANDOM_BYTES = 8
# The space id of a job for which no lease is valid.
NO_SPACE = 0
# A narrow space is reserved in this many parts, and a lease takes at most a quarter of one.
_RESERVATIONS = 1024
_REMEMBERED_NARROW_SPACES = 1024


def header_digest(work: Work) -> str:
    """Return a digest that is equal for two jobs if a miner could turn both into the same header."""
    header = work.header
    for span in (work.extranonce, work.nonce, work.time):
        header = span.write(header, bytes(span.size))
    return blake2b(header + work.personalization, digest_size=8).hexdigest()


class Space(ABC):
    """The extranonces that a job leaves to its miners."""

    id: int

    @abstractmethod
    def admit(self, digest: str) -> int:
        """Note a new job's header, and return the space id that the job is to carry."""

    @abstractmethod
    def serves(self, space_id: int, digest: str) -> bool:
        """Whether extranonces from `take` may be used with the job that has this space id and digest."""

    @abstractmethod
    def take(self, wanted: int) -> range:
        """Hand out up to `wanted` extranonces. The range is empty when there are none just now."""

    @property
    @abstractmethod
    def part_left(self) -> float:
        """Return the unused fraction of the space, from 1 down to 0."""


class WideSpace(Space):
    """A space of 12 bytes or more. Random leading bytes keep runs apart, and the rest is a counter."""

    def __init__(self, space_id: int, width: int, rng: Random) -> None:
        self.id = space_id
        self._rng = rng
        self._counter_size: int = 256 ** (width - RANDOM_BYTES)
        self._left = range(0)

    def admit(self, digest: str) -> int:
        return self.id

    def serves(self, space_id: int, digest: str) -> bool:
        return True

    def take(self, wanted: int) -> range:
        if not self._left:
            first = self._rng.getrandbits(8 * RANDOM_BYTES) * self._counter_size
            self._left = range(first, first + self._counter_size)
        taken, self._left = self._left[:wanted], self._left[wanted:]
        return taken

    @property
    def part_left(self) -> float:
        return 1.0


class NarrowSpace(Space):
    """A space of under 12 bytes. It hands out only ranges that were reserved from a stored cursor."""

    def __init__(self, key: str, width: int, ids: Iterator[int], rng: Random) -> None:
        self.key = key
        self.id = next(ids)
        self._ids = ids
        self._rng = rng
        self._size: int = 256**width
        self._batch = max(self._size // _RESERVATIONS, 4)
        self._generation = 0
        self._headers: dict[str, int] = {}
        self._headers_unsaved = False
        self._awaited: ReservationRequest | None = None
        self._forget_reservations()

    def _forget_reservations(self) -> None:
        self._in_hand: deque[range] = deque()
        # Every range that this run has reserved. It prevents repeats even if the stored cursor is lost or
        # restored.
        self._ever_held: list[range] = []
        self._unreserved = self._size
        self._unstored_cursor: Cursor | None = None

    def _reopen(self, generation: int) -> None:
        self.id = next(self._ids)
        self._generation = generation
        self._forget_reservations()

    def admit(self, digest: str) -> int:
        if digest not in self._headers:
            if self.part_left == 0:
                self._reopen(self._generation + 1)
            self._headers = merge_headers(self._headers, {digest: self._generation}, self._generation)
            self._headers_unsaved = True
        return self.id if self.serves(self.id, digest) else NO_SPACE

    def serves(self, space_id: int, digest: str) -> bool:
        return space_id == self.id and self._headers.get(digest) == self._generation

    def take(self, wanted: int) -> range:
        if not self._in_hand:
            return range(0)
        wanted = min(wanted, self._batch // 4)
        held = self._in_hand.popleft()
        if held[wanted:]:
            self._in_hand.appendleft(held[wanted:])
        return held[:wanted]

    @property
    def _held(self) -> int:
        return sum(held.stop - held.start for held in self._in_hand)

    @property
    def part_left(self) -> float:
        return (self._unreserved + self._held) / self._size

    def next_request(self) -> ReservationRequest | None:
        """Return what to ask of the stored cursor now, if anything. Only one request is open at a time."""
        wanted = self._batch if self._unreserved and self._held < self._batch // 2 else 0
        if self._awaited or not (wanted or self._headers_unsaved):
            return None
        self._headers_unsaved = False
        self._awaited = ReservationRequest(
            self.key, self._size, wanted, self._generation, self._headers, self._rng.randrange(self._size)
        )
        return self._awaited

    def reservation_failed(self) -> bool:
        """Go on from a random point without the stored cursor. Return True the first time in an outage."""
        request, self._awaited = self._awaited, None
        if not request or not request.count:
            return False
        is_first = self._unstored_cursor is None
        reservation = reserve(self._unstored_cursor, request)
        self.reserved(reservation)
        self._unstored_cursor = reservation.cursor
        return is_first

    def reserved(self, reservation: Reservation) -> None:
        self._awaited = self._unstored_cursor = None
        cursor = reservation.cursor
        if cursor.generation < self._generation:
            return
        if self._generation and cursor.generation > self._generation:
            self._reopen(cursor.generation)
        self._generation = cursor.generation
        self._headers = merge_headers(cursor.headers, self._headers, cursor.generation)
        self._unreserved = self._size - cursor.used
        self._in_hand.extend(self._first_held(reservation.extranonces))

    def _first_held(self, extranonces: range) -> list[range]:
        """Record `extranonces` as held, and return the parts that this run has not held before."""
        parts = [extranonces] if extranonces else []
        for held in self._ever_held:
            around = (
                side
                for part in parts
                for side in (
                    range(part.start, min(part.stop, held.start)),
                    range(max(part.start, held.stop), part.stop),
                )
            )
            parts = list(filter(None, around))
        self._ever_held.extend(parts)
        return parts


class Spaces:
    """Finds or makes the space for each job."""

    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._ids = count(NO_SPACE + 1)
        self._wide: dict[tuple[str, int], WideSpace] = {}
        # A space stays known while a job uses it, and afterwards while it is among the most recent.
        self._narrow: WeakValueDictionary[str, NarrowSpace] = WeakValueDictionary()
        self._recent: LRUCache[str, NarrowSpace] = LRUCache(_REMEMBERED_NARROW_SPACES)

    def for_job(self, job: PoolJob) -> Space:
        algorithm, width = job.algorithm.name, job.work.extranonce.size
        if width >= WIDE_BYTES:
            if (algorithm, width) not in self._wide:
                self._wide[algorithm, width] = WideSpace(next(self._ids), width, self._rng)
            return self._wide[algorithm, width]
        key = f"{algorithm}/{job.pool_extranonce.hex()}/{width}"
        space = self._narrow.get(key) or NarrowSpace(key, width, self._ids, self._rng)
        self._narrow[key] = self._recent[key] = space
        return space
