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
    """A request for the next extranonces of the space `key`, which holds `size` in all."""

    key: str
    size: int
    # 0 when the request only records headers.
    count: int
    # A coordinator that has not seen the cursor yet gives 0, both here and in `headers`.
    generation: int
    headers: HeaderGenerations
    # Where to start if there is no cursor.
    random_start: int


@dataclass(frozen=True, slots=True)
class Reservation:
    """The answer to a `ReservationRequest`."""

    extranonces: range
    # The cursor after this reservation.
    cursor: Cursor
    # True if another coordinator gave a later generation to a header that the asker has already searched.
    is_contested: bool = False


def merge_headers(known: HeaderGenerations, added: HeaderGenerations, generation: int) -> dict[str, int]:
    """Join two records of headers. The earlier generation wins, so no header is searched in a second one."""
    merged = dict(known)
    for digest, first_generation in added.items():
        merged[digest] = min(first_generation or generation, merged.get(digest, generation))
    return dict(islice(merged.items(), max(len(merged) - REMEMBERED_HEADERS, 0), None))


def reserve(cursor: Cursor | None, request: ReservationRequest) -> Reservation:
    """Take the next extranonces. There are fewer than asked for where the space wraps or runs out."""
    cursor = cursor or Cursor(request.random_start)
    if request.generation > cursor.generation:
        # Start at a new point. The old start would overlap leases that a slower coordinator still holds.
        cursor = Cursor(request.random_start, 0, request.generation, cursor.headers)
    first = (cursor.start + cursor.used) % request.size
    count = min(request.count, request.size - cursor.used, request.size - first)
    headers = merge_headers(cursor.headers, request.headers, cursor.generation)
    return Reservation(
        range(first, first + count),
        replace(cursor, used=cursor.used + count, headers=headers),
        any(0 < mine < cursor.headers.get(digest, 0) for digest, mine in request.headers.items()),
    )
