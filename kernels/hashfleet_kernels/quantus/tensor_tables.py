"""The partial rounds as matrix products, for tensor cores.

Between the fourth full round's S-boxes and the fifth's, everything but 22 S-boxes is linear. So each value
there is a *combination*: a row of weights on those 12 full S-box outputs and the partial ones.

The rounds go in blocks of four. A block starts from four *heads*: its S-box inputs, less what its own
S-boxes add to them. The state has 12 elements, so the last 12 heads and the last 12 S-box outputs determine
it. Those 24 values are the *window*: three tiles of heads, which start as the full S-box outputs, and three
of outputs, which start empty. Each block's heads are a combination of the window, and then they and the
block's outputs replace the oldest tile of their kind. Last, the window gives the state.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.quantus import reference
from hashfleet_kernels.quantus.constants import PARTIAL_ROUNDS, WIDTH, P, Row, constants
from hashfleet_kernels.quantus.linear import Matrix, identity, matrix_of, solve
from hashfleet_kernels.quantus.schedule import schedule

# The elements of a tile, and the rounds of a block.
TILE = 4
# The last block's heads are worked out as if it were whole, which keeps the window full.
_ROUNDS = PARTIAL_ROUNDS + -PARTIAL_ROUNDS % TILE


class TensorTables(NamedTuple):
    # In the order of use. Entry [m, J, j, g, k, q, b] is what input byte 16k + 4q + b weighs, by matrix m,
    # in byte 4J + 2j + g % 2 of output g // 2.
    matrices: NDArray[np.uint8]
    block_weights: Row
    # `Schedule.partial`, scaled as the S-box outputs are.
    partial_constants: Row


def _input_scales() -> list[int]:
    """(s x)^7 = s^7 x^7, so each input of a block is scaled to make the output before it weigh 1."""
    scales = [1]
    while len(scales) < TILE:
        scales.append(reference.sbox(scales[-1]) * pow(constants().diagonal[0] + 1, -1, P) % P)
    return scales


def _trace(sources: Matrix, scales: list[int]) -> tuple[Matrix, Matrix]:
    """The scaled S-box inputs, and the state after the last partial round, as combinations."""
    internal = matrix_of(reference.internal_layer)
    states = [matrix_of(reference.external_layer) @ sources[:WIDTH]]
    for index, output in enumerate(sources[WIDTH:]):
        unscaled = output * pow(scales[index % TILE], -7, P)
        states.append(internal @ np.vstack([unscaled, states[-1][1:]]) % P)
    inputs = [state[0] * scales[index % TILE] % P for index, state in enumerate(states[:_ROUNDS])]
    return np.array(inputs), states[PARTIAL_ROUNDS]


def _byte_matrices(wanted: Matrix, window: list[Matrix]) -> NDArray[np.uint8]:
    """For each tile of the window, a matrix for each four combinations of `wanted`."""
    weights = solve(np.vstack(window).T, wanted.T).T
    # Input byte n weighs 256^n times as much as its element.
    by_byte = weights[..., None] * np.array([256**n for n in range(8)], dtype=object) % P
    digits = by_byte.astype("<u8", order="C").view(np.uint8).reshape(-1, TILE, len(window), 2, 4, 4, 2, 2, 2)
    # Output o of four combinations f, from tile t. Column g is 2o + p.
    ordered: NDArray[np.uint8] = np.einsum("fotkqbJjp->tfJjopkqb", digits)
    return ordered.reshape(-1, 2, 2, 8, 2, 4, 4)


@cache
def tensor_tables() -> TensorTables:
    scales = _input_scales()
    sources = identity(WIDTH + _ROUNDS)
    inputs, final_state = _trace(sources, scales)
    head_tiles = dict(enumerate(np.split(sources[:WIDTH], 3)))
    output_tiles: dict[int, Matrix] = {}
    matrices = []
    for block, heads in enumerate(np.split(inputs.copy(), _ROUNDS // TILE)):
        own = slice(WIDTH + TILE * block, WIDTH + TILE * (block + 1))
        heads[:, own] = 0
        matrices.append(_byte_matrices(heads, [*head_tiles.values(), *output_tiles.values()]))
        head_tiles[block % 3], output_tiles[block % 3] = heads, sources[own]
    matrices.append(_byte_matrices(final_state, [*head_tiles.values(), *output_tiles.values()]))
    return TensorTables(
        np.concatenate(matrices),
        (inputs[2, WIDTH], inputs[3, WIDTH], inputs[3, WIDTH + 1]),
        tuple(reference.sbox(scales[i % TILE]) * added % P for i, added in enumerate(schedule().partial)),
    )
