"""The cursor of a narrow extranonce space, which outlives coordinator runs and is shared among them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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


def merge_headers(known: HeaderGenerations, added: HeaderGenerations, generation: int) -> dict[str, int]:
    merged = dict(known)
    for digest, first_generation in added.items():
        merged.setdefault(digest, first_generation or generation)
    return dict(islice(merged.items(), max(len(merged) - REMEMBERED_HEADERS, 0), None))


def reserve(cursor: Cursor | None, request: ReservationRequest) -> Reservation:
    """Take the next extranonces: fewer than asked where the space wraps or runs out."""
    cursor = cursor or Cursor(request.random_start)
    generation = max(cursor.generation, request.generation)
    used = cursor.used if generation == cursor.generation else 0
    first = (cursor.start + used) % request.size
    count = min(request.count, request.size - used, request.size - first)
    headers = merge_headers(cursor.headers, request.headers, generation)
    return Reservation(range(first, first + count), Cursor(cursor.start, used + count, generation, headers))
