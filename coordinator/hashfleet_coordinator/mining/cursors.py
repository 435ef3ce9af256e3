"""The cursor of a narrow extranonce space, which outlives coordinator runs and is shared among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

REMEMBERED_HEADERS = 512

# The generation in which each header was first searched, by the header's digest, oldest first.
HeaderGenerations = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Cursor:
    """`used` extranonces from `start` on, wrapping at the space's end, have been reserved."""

    start: int
    used: int = 0
    # Rises each time that a used-up space reopens.
    generation: int = 1
    headers: HeaderGenerations = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ReservationRequest:
    key: str
    size: int
    # 0 when the request only records headers.
    count: int
    # 0, here and in `headers`, from a coordinator that has not seen the cursor yet.
    generation: int
    headers: HeaderGenerations
    # Where to start if there is no cursor.
    random_start: int


@dataclass(frozen=True, slots=True)
class Reservation:
    extranonces: range
    # As it stands after this reservation.
    cursor: Cursor
    # The asker has searched a header in one generation that another coordinator gave to a later one.
    is_contested: bool = False


def merge_headers(known: HeaderGenerations, added: HeaderGenerations, generation: int) -> dict[str, int]:
    """The earlier generation wins, so that no later one takes up a header that has been searched."""
    merged = dict(known)
    for digest, first_generation in added.items():
        merged[digest] = min(first_generation or generation, merged.get(digest, generation))
    return dict(islice(merged.items(), max(len(merged) - REMEMBERED_HEADERS, 0), None))


def reserve(cursor: Cursor | None, request: ReservationRequest) -> Reservation:
    """Take the next extranonces: fewer than asked where the space wraps or runs out."""
    cursor = cursor or Cursor(request.random_start)
    if request.generation > cursor.generation:
        # At the old start, it would meet the very leases that a slower coordinator still holds.
        cursor = Cursor(request.random_start, 0, request.generation, cursor.headers)
    first = (cursor.start + cursor.used) % request.size
    count = min(request.count, request.size - cursor.used, request.size - first)
    headers = merge_headers(cursor.headers, request.headers, cursor.generation)
    return Reservation(
        range(first, first + count),
        replace(cursor, used=cursor.used + count, headers=headers),
        any(0 < mine < cursor.headers.get(digest, 0) for digest, mine in request.headers.items()),
    )
