"""Device source text, put together from the files that ship in this package."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from hashfleet_kernels.backends.base import Source

_PORTABLE_HEADER = Path(__file__).with_name("portable.h")


def packaged_source(name: str, files: Iterable[Path], defines: Mapping[str, int]) -> Source:
    """portable.h and then `files`, joined here because OpenCL drivers disagree about `#include`."""
    parts = (f'#line 1 "{file.name}"\n{file.read_text("utf-8")}' for file in (_PORTABLE_HEADER, *files))
    return Source(name, "\n".join(parts), defines)
