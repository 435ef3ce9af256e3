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
    """An x for which left @ x = right. Unknowns that the equations leave free are 0."""
    unknowns = left.shape[1]
    rows = np.hstack([left, right])
    solved: list[int] = []
    for column in range(unknowns):
        row = len(solved)
        if not np.count_nonzero(rows[row:, column]):
            continue
        pivot = row + np.flatnonzero(rows[row:, column])[0]
        rows[[row, pivot]] = rows[[pivot, row]]
        unit_row = rows[row] * pow(rows[row, column], -1, P) % P
        rows = (rows - np.outer(rows[:, column], unit_row)) % P
        rows[row] = unit_row
        solved.append(column)
    if np.count_nonzero(rows[len(solved) :]):
        raise ArithmeticError("the equations contradict each other")
    solution: Matrix = np.zeros((unknowns, right.shape[1]), dtype=object)
    solution[solved] = rows[: len(solved), unknowns:]
    return solution
