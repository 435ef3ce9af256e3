"""How `scripts/check --fast` shortens the costly tests that start no daemon."""

import hashlib
import os
from functools import cache

from tests.support.requirements import REPOSITORY

IS_FAST = bool(os.environ.get("HASHFLEET_TEST_FAST"))


def rounds(whole, fast):
    """The number of seeds that a simulation runs for."""
    return fast if IS_FAST else whole


@cache
def kernels_digest():
    """A value that changes with the kernels, their tests, their benchmarks or the pinned tools."""
    folders = ("kernels", "tests/kernels", "benchmarks")
    files = [REPOSITORY / "constraints.txt", *(f for each in folders for f in (REPOSITORY / each).rglob("*"))]
    sources = (each for each in sorted(files) if each.is_file() and "__pycache__" not in each.parts)
    return hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()
