"""The partial rounds as matrix products, for tensor cores. device/partial_tensor.h uses these tables.

Between the fourth full round's S-boxes and the fifth's, everything but 22 S-boxes is linear. So each value
there is a *combination*: a row of weights on the 12 full S-box outputs, the partial ones, and the number 1.

The first two rounds, the *opening*, need only plain sums. The other twenty go in blocks of four. A block
starts from four *heads*, which are the parts of its S-box inputs that earlier blocks determine. Its four
*results* are its last three S-box inputs and its last output.

The state has 12 elements, so the heads and results of the last three blocks determine it. Those 24 values are
the *window*. Its three tiles of heads start as the full S-box outputs, and its first tile of results comes
from the opening. Each block's heads are a combination of the window, and then they and the block's results
replace the oldest tile of their kind. The oldest head of all is not needed, so the kernel puts a 1 in its
place, and the matrices add the round constants. After the last block, the window gives the state.

The first block takes four tile products, each other block six, and the closing state 18. Inside a block, the
S-box inputs are scaled so that only three ordinary products remain.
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
_STATE_TILES = WIDTH // TILE
_OPENING_ROUNDS = PARTIAL_ROUNDS % TILE
# The combinations that are one value alone: the full S-box outputs, the partial ones, and 1.
_FULL_OUTPUTS, _OUTPUTS, (_ONE,) = np.split(identity(WIDTH + PARTIAL_ROUNDS + 1), [WIDTH, -1])


class TensorTables(NamedTuple):
    # In the order of use. Entry [m, J, j, g, k, q, b] is what input byte 16k + 4q + b weighs, by matrix m,
    # in byte 4J + 2j + g % 2 of output g // 2.
    matrices: NDArray[np.uint8]
    # What a block's S-box input 1 weighs in its inputs 2 and 3, and input 2 in input 3.
    block_weights: Row
    # The round constant that the first S-box adds. The matrices add the others.
    partial_constants: Row


def opening_weights() -> Row:
    """What the full S-box outputs' sum and the first partial output weigh in the second input."""
    column_sum = sum(reference.external_layer([1] + [0] * (WIDTH - 1)))
    return -column_sum % P, -(constants().diagonal[0] + 1) % P


def _input_scales() -> list[int]:
    """The factor by which the kernel's S-box input differs from the true one, in each partial round.

    Since (s x)^7 = s^7 x^7, any factor can be undone later. The opening's second input is negated, so that
    the first has weight 1 in it. Each input of a block is scaled so that the output before it has weight 1.
    """
    block = [1]
    while len(block) < TILE:
        block.append(reference.sbox(block[-1]) * pow(constants().diagonal[0] + 1, -1, P) % P)
    return [1, P - 1, *block * (PARTIAL_ROUNDS // TILE)]


def _trace() -> tuple[Matrix, Matrix]:
    """The kernel's S-box inputs, and the state after the last partial round, as combinations."""
    internal = matrix_of(reference.internal_layer)
    state = matrix_of(reference.external_layer) @ _FULL_OUTPUTS
    inputs = []
    for output, scale, added in zip(_OUTPUTS, _input_scales(), (0, *schedule().partial[1:]), strict=True):
        inputs.append(state[0] * scale % P)
        state = internal @ np.vstack([output * pow(scale, -7, P) + added * _ONE, state[1:]]) % P
    return np.array(inputs), state


def _block_weights(inputs: Matrix) -> Row:
    """Read from the first block, which has the same weights as the others."""
    _, _, third, fourth = inputs[_OPENING_ROUNDS:][:TILE, WIDTH + _OPENING_ROUNDS :]
    return third[0], (fourth[0] - third[0] * fourth[1]) % P, fourth[1]


def _heads(inputs: Matrix, outputs: Matrix, weights: Row) -> Matrix:
    """A block's S-box inputs, less all that `run_block` adds to them."""
    added = [
        0 * _ONE,
        outputs[0],
        outputs[1] + weights[0] * inputs[1],
        outputs[2] + weights[1] * inputs[1] + weights[2] * inputs[2],
    ]
    heads: Matrix = (inputs - np.array(added)) % P
    return heads


def _byte_matrices(wanted: Matrix, window: list[Matrix]) -> NDArray[np.uint8]:
    """A matrix for each tile of the window. Their products add up to the four combinations `wanted`."""
    weights = solve(np.vstack(window).T, wanted.T).T
    # Input byte n weighs 256^n times as much as its element.
    by_byte = weights[..., None] * np.array([256**n for n in range(8)], dtype=object) % P
    digits = by_byte.astype("<u8", order="C").view(np.uint8).reshape(TILE, len(window), 2, 4, 4, 2, 2, 2)
    # Output o, from tile t. Column g is 2o + p.
    ordered: NDArray[np.uint8] = np.einsum("otkqbJjp->tJjopkqb", digits)
    return ordered.reshape(-1, 2, 2, 8, 2, 4, 4)


@cache
def tensor_tables() -> TensorTables:
    inputs, final_state = _trace()
    weights = _block_weights(inputs)
    # The kernel takes heads in the order of their places, and results from the oldest to the newest.
    heads = np.split(_FULL_OUTPUTS.copy(), _STATE_TILES)
    results = [np.array([inputs[0], *_OUTPUTS[:_OPENING_ROUNDS], _ONE])]
    matrices = []
    for block, start in enumerate(range(_OPENING_ROUNDS, PARTIAL_ROUNDS, TILE)):
        block_inputs, block_outputs = inputs[start : start + TILE], _OUTPUTS[start : start + TILE]
        new_heads = _heads(block_inputs, block_outputs, weights)
        matrices.append(_byte_matrices(new_heads, heads + results))
        heads[block % _STATE_TILES] = new_heads
        heads[(block + 1) % _STATE_TILES][0] = _ONE
        # The first block finds one place still empty. Its matrix is all zeros, whatever the place holds.
        older = [0 * new_heads, *results][-2:]
        results = [*older, np.vstack([block_inputs[1:], block_outputs[-1]])]
    matrices += [_byte_matrices(tile, heads + results) for tile in np.split(final_state, _STATE_TILES)]
    return TensorTables(np.concatenate(matrices), weights, schedule().partial[:1])
