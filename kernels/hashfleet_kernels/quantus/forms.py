"""The forms of the search kernel: the source text, tables and launch shape of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hashfleet_kernels.backends.base import Source
from hashfleet_kernels.quantus.constants import PARTIAL_ROUNDS, P, constants
from hashfleet_kernels.quantus.nonce_line import LINE_LENGTH, SLOPE
from hashfleet_kernels.quantus.schedule import schedule
from hashfleet_kernels.quantus.tensor_tables import opening_weights, tensor_tables
from hashfleet_kernels.search.scanning import scanning_source

DEVICE_FOLDER = Path(__file__).with_name("device")
# As many threads as a GeForce multiprocessor has shared memory for. Each may then have 128 registers.
_RESIDENT_THREADS_WITH_TILES = 512
# The scalar form needs no shared memory, and fits the 96 registers that this many threads may have.
_RESIDENT_THREADS = 640
_WINDOW_TILES = 6
_WARPGROUP_THREADS = 128
# Spare rows that put the two planes of a warpgroup's tile in different banks of shared memory.
_WARPGROUP_TILE_PADDING = 4
_ROW_BYTES = 32


class TensorCores(IntEnum):
    """What runs the linear part of the partial rounds. These are the values of the knob."""

    NONE = 0
    WARP = 1
    WARPGROUP = 2


class Arithmetic(Enum):
    """Each value is the files that define `Element` and `Sum`."""

    VECTORS = ("field_cpu.h",)
    WORDS = ("words.h", "field_gpu.h", "sums_words.h")
    DOUBLES = ("words.h", "field_gpu.h", "sums_doubles.h")

    @property
    def lanes(self) -> int:
        return 8 if self is Arithmetic.VECTORS else 1

    @property
    def bias(self) -> int:
        """What `multiply_add_unfolded` adds unasked, and the constants must make up for."""
        return 2 << 32 if self is Arithmetic.DOUBLES else 0


class _HopperSource(Source):
    def options(self) -> tuple[str, ...]:
        # `wgmma` exists only in this target, which NVRTC prefers to the plain sm_90 that is also asked for.
        return (*super().options(), "-arch=sm_90a")


@dataclass(frozen=True)
class Form:
    """One way to build the kernel. Tensor cores need a GPU's arithmetic."""

    group_size: int
    arithmetic: Arithmetic = Arithmetic.WORDS
    tensor_cores: TensorCores = TensorCores.NONE

    @property
    def hashes_per_group(self) -> int:
        return self.group_size * self.arithmetic.lanes

    @property
    def stays_resident(self) -> bool:
        """Whether one group holds each multiprocessor for a whole launch, with the tables in its memory."""
        return self.tensor_cores is TensorCores.WARPGROUP

    @property
    def dynamic_shared_bytes(self) -> int:
        if not self.stays_resident:
            return 0
        rows = self.group_size + self.group_size // _WARPGROUP_THREADS * _WARPGROUP_TILE_PADDING
        return self.tables().nbytes + _WINDOW_TILES * rows * _ROW_BYTES

    def tables(self) -> NDArray[np.uint8]:
        """The kernel's `tables`: the matrices, in the order of bytes that its `Matrix` has."""
        if self.tensor_cores is TensorCores.NONE:
            # Never read, but a buffer cannot be empty.
            return np.zeros(4, np.uint8)
        order = "mJgqjkb" if self.tensor_cores is TensorCores.WARP else "mJjkgqb"
        ordered: NDArray[np.uint8] = np.einsum(f"mJjgkqb->{order}", tensor_tables().matrices)
        return ordered.flatten()

    def source(self) -> Source:
        has_tiles = self.tensor_cores is not TensorCores.NONE
        resident_threads = _RESIDENT_THREADS_WITH_TILES if has_tiles else _RESIDENT_THREADS
        defines = {
            "GROUP_SIZE": self.group_size,
            "RESIDENT_GROUPS": max(resident_threads // self.group_size, 1),
            "PARTIAL_ROUNDS": PARTIAL_ROUNDS,
            "LINE_LENGTH": LINE_LENGTH,
            "LINE_SLOPE": SLOPE,
            "SUM_BIAS": self.arithmetic.bias,
        }
        full = ((added - self.arithmetic.bias) % P for added in chain(*schedule().full[1:]))
        macros = _list_macro("FULL_CONSTANT_VALUES", full)
        if not has_tiles:
            name, files = "scalar", ["partial_scalar.h"]
            macros += _list_macro("PARTIAL_CONSTANT_VALUES", schedule().partial)
            macros += _list_macro("DIAGONAL_VALUES", constants().diagonal)
        else:
            name = self.tensor_cores.name.lower()
            files = ["tiles.h", f"tiles_{name}.h", "partial_tensor.h"]
            macros += _list_macro("PARTIAL_CONSTANT_VALUES", tensor_tables().partial_constants)
            macros += _list_macro("BLOCK_WEIGHT_VALUES", tensor_tables().block_weights)
            macros += _list_macro("OPENING_WEIGHT_VALUES", opening_weights())
            defines |= self._tile_defines()
        paths = [DEVICE_FOLDER / file for file in (*self.arithmetic.value, "layers.h", *files, "search.h")]
        plain = scanning_source(f"quantus-{name}", paths, defines)
        kind = _HopperSource if self.tensor_cores is TensorCores.WARPGROUP else Source
        return kind(plain.name, macros + plain.text, plain.defines)

    def _tile_defines(self) -> dict[str, int]:
        if self.tensor_cores is TensorCores.WARP:
            return {"TILE_WARPS": 1, "TILE_PADDING": 0}
        matrices = len(tensor_tables().matrices)
        return {"TILE_WARPS": 4, "TILE_PADDING": _WARPGROUP_TILE_PADDING, "MATRICES": matrices}


def _list_macro(name: str, values: Iterable[int]) -> str:
    return f"#define {name} {', '.join(f'{value:#x}ul' for value in values)}\n"
