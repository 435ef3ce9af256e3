"""The Markdown table that `hashfleet bench --report` writes, for an owner to post.

It names only models and drivers. A host's name, a card's address or UUID, and the text of an error, which
may hold a path, are all left out.
"""

import re
from collections.abc import Mapping, Sequence

from hashfleet.display import duration, plain, rate
from hashfleet.listing import Row
from hashfleet_agent.measuring.runner import Bandwidth
from hashfleet_kernels.algorithm import Unit
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.v1.tasks_pb2 import BenchOrder

_HEADINGS = (
    "Model",
    "Driver",
    "Algorithm",
    "Power limit",
    "Rate",
    "Watts",
    "Parity",
    "Form",
    "Sol/s per GB/s",
)
_UNKNOWN = "-"
# These knobs do not change a kernel's form.
_OTHER_KNOBS = ("reserve_memory_mb",)


def markdown_report(rows: Sequence[Row], bandwidths: Mapping[str, Bandwidth], order: BenchOrder) -> str:
    """Return the report on a bench's `rows`. `bandwidths` is keyed by a card's address."""
    by_model = sorted(rows, key=lambda row: row["model"])
    table = [
        _HEADINGS,
        ["---"] * len(_HEADINGS),
        *(_cells(row, bandwidths.get(row["address"])) for row in by_model),
    ]
    windows = "one window" if order.windows == 1 else f"the median of {order.windows} windows"
    caption = f"Hashfleet {VERSION}. Each rate is {windows} of {duration(order.window_s)}."
    return "\n".join([caption, "", *(f"| {' | '.join(cells)} |" for cells in table), ""])


def _cells(row: Row, bandwidth: Bandwidth | None) -> list[str]:
    knobs = (f"{name}={value}" for name, value in row["knobs"].items() if name not in _OTHER_KNOBS)
    return [
        _as_text(row["model"]),
        # A CPU's driver is its compiler, which may be known only by its path.
        _as_text(re.sub(r"(?<!\S)[/~.]\S*/", "", row["driver"])),
        row["algorithm"],
        _watts(row["power_limit_w"]),
        _UNKNOWN if row["rate"] is None else rate(row["rate"], row["unit"]),
        _watts(row["power_w"]),
        "did not finish" if row["error"] else row["parity"],
        f"`{' '.join([row['backend'], *knobs])}`" if row["backend"] else _UNKNOWN,
        _per_bandwidth(row, bandwidth),
    ]


def _as_text(text: str) -> str:
    """Escape what a driver wrote, so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&~!#@])", r"\\\1", plain(text)) or _UNKNOWN


def _watts(watts: float | None) -> str:
    return _UNKNOWN if watts is None else f"{watts:.0f} W"


def _per_bandwidth(row: Row, bandwidth: Bandwidth | None) -> str:
    if row["unit"] != Unit.SOLUTIONS or row["rate"] is None or bandwidth is None:
        return _UNKNOWN
    rated = bandwidth.rated_gb_per_s(row["memory_clock_mhz"])
    gb_per_s = rated or bandwidth.measured_gb_per_s
    return f"{row['rate'] / gb_per_s:,.4f} (of {gb_per_s:,.0f} GB/s{'' if rated else ', measured'})"
