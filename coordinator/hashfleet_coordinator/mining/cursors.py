"""Cursors, which record how much of a narrow extranonce space is used.

They are stored in the database, so they survive restarts and all coordinators share them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

REMEMBERED_HEADERS = 512

# Maps a header's digest to the generation in which it was first searched. The oldest header comes first.
HeaderGenerations = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Cursor:
    """The reserved part of a space: `used` extranonces from `start`, wrapping around at the space's end."""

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
    # True if another coordinator has reopened the space for a header that this coordinator has already
    # searched.
    is_contested: bool = False


def merge_headers(known: HeaderGenerations, added: HeaderGenerations, generation: int) -> dict[str, int]:
    """Merge two records of headers. The earlier generation wins, so that no header is searched twice."""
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
