"""The two forms of the search kernel, and the source text of each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from hashfleet_kernels.backends.base import Source
from hashfleet_kernels.quantus.constants import PARTIAL_ROUNDS, constants
from hashfleet_kernels.quantus.nonce_line import LINE_LENGTH, SLOPE
from hashfleet_kernels.quantus.schedule import schedule
from hashfleet_kernels.quantus.tensor_tables import tensor_tables
from hashfleet_kernels.search.scanning import scanning_source

_DEVICE_FOLDER = Path(__file__).with_name("device")
# As in field_cpu.h.
_VECTOR_LANES = 8


@dataclass(frozen=True)
class Form:
    """One way to build the kernel."""

    group_size: int
    # Run the partial rounds on tensor cores. Needs scalar arithmetic.
    tensor_cores: bool = False
    # Use a CPU's exact vector arithmetic in place of a GPU's.
    vectors: bool = False

    @property
    def hashes_per_group(self) -> int:
        return self.group_size * (_VECTOR_LANES if self.vectors else 1)

    def source(self) -> Source:
        tables: dict[str, Iterable[int]] = {"FULL_CONSTANT_VALUES": chain(*schedule().full)}
        files = ["field_cpu.h" if self.vectors else "field_gpu.h", "layers.h"]
        if self.tensor_cores:
            files += ["tiles.h", "partial_tensor.h"]
            tables["PARTIAL_CONSTANT_VALUES"] = tensor_tables().partial_constants
            tables["BLOCK_WEIGHT_VALUES"] = tensor_tables().block_weights
        else:
            files += ["partial_scalar.h"]
            tables["PARTIAL_CONSTANT_VALUES"] = schedule().partial
            tables["DIAGONAL_VALUES"] = constants().diagonal
        source = scanning_source(
            "quantus-tensor" if self.tensor_cores else "quantus-scalar",
            [_DEVICE_FOLDER / name for name in (*files, "search.h")],
            {
                "GROUP_SIZE": self.group_size,
                "PARTIAL_ROUNDS": PARTIAL_ROUNDS,
                "LINE_LENGTH": LINE_LENGTH,
                "LINE_SLOPE": SLOPE,
            },
        )
        return replace(source, text=_macros(tables) + source.text)


def _macros(tables: Mapping[str, Iterable[int]]) -> str:
    return "".join(
        f"#define {name} {', '.join(f'{value:#x}ul' for value in values)}\n"
        for name, values in tables.items()
    )
