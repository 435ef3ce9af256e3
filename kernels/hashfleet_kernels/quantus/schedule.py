"""The constants of a search, in the places where the kernels add them.

The permutation adds constants just before its S-boxes. A multiplication takes an addend for nothing, so the
kernels add them just after the S-boxes before: each is carried back through the linear layers in between.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.quantus import reference
from hashfleet_kernels.quantus.constants import WIDTH, P, Row, constants
from hashfleet_kernels.quantus.linear import identity, matrix_of, solve
from hashfleet_kernels.quantus.nonce_line import LINE_LENGTH, SLOPE, START


class Schedule(NamedTuple):
    # A row for each full round of a search's two permutations.
    full: tuple[Row, ...]
    # One for each partial round of either.
    partial: Row


@cache
def schedule() -> Schedule:
    undo_external = solve(matrix_of(reference.external_layer), identity(WIDTH))
    undo_internal = solve(matrix_of(reference.internal_layer), identity(WIDTH))
    initial, terminal, internal, _ = constants()

    def before_external(row: reference.State) -> Row:
        return tuple(undo_external @ np.array(row, dtype=object) % P)

    # Going backwards, each partial S-box takes over element 0's share, and the other shares travel on.
    owed = np.array(terminal[0], dtype=object)
    partial: list[int] = []
    for constant in reversed(internal):
        owed = undo_internal @ owed % P
        partial.insert(0, owed[0])
        owed[0] = constant
    within = [before_external(row) for row in (*initial[1:], tuple(owed), *terminal[1:])]
    between = before_external(reference.add_block(before_external(initial[0]), reference.PADDING_BLOCK))
    return Schedule((*within, between, *within, (0,) * WIDTH), tuple(partial))


@lru_cache(maxsize=4)
def line_argument(prefix: bytes) -> NDArray[np.uint64]:
    """The kernel's `Line` for a message's first 64 bytes."""
    mixed = reference.external_layer(reference.add_block(reference.midstate(prefix), START))
    inputs = [(value + added) % P for value, added in zip(mixed, constants().initial[0], strict=True)]
    still = [0 if index in (0, 4) else reference.sbox(value) for index, value in enumerate(inputs)]
    outputs = [(value + added) % P for value, added in zip(still, schedule().full[0], strict=True)]
    falling = (inputs[4] - SLOPE * LINE_LENGTH) % P
    return np.array([inputs[0], falling, *reference.external_layer(outputs)], np.uint64)
