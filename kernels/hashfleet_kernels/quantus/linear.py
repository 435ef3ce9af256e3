"""Linear algebra over the field, on NumPy arrays of Python integers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.quantus.constants import WIDTH, P
from hashfleet_kernels.quantus.reference import State

Matrix = NDArray[np.object_]


def identity(size: int) -> Matrix:
    return np.identity(size, dtype=object)


def matrix_of(layer: Callable[[State], State]) -> Matrix:
    return np.array([layer(unit) for unit in identity(WIDTH)], dtype=object).T


def solve(left: Matrix, right: Matrix) -> Matrix:
    """The x for which left @ x = right. `left` may have more rows than columns, if they agree."""
    unknowns = left.shape[1]
    rows = np.hstack([left, right])
    for column in range(unknowns):
        pivot = column + np.flatnonzero(rows[column:, column])[0]
        rows[[column, pivot]] = rows[[pivot, column]]
        unit_row = rows[column] * pow(rows[column, column], -1, P) % P
        rows = (rows - np.outer(rows[:, column], unit_row)) % P
        rows[column] = unit_row
    if np.count_nonzero(rows[unknowns:]):
        raise ArithmeticError("the equations contradict each other")
    return rows[:unknowns, unknowns:]
