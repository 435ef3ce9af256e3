import asyncio
import gc
import sys
import weakref
from pathlib import Path

import pytest

from hashfleet_coordinator import process
from tests.support.fleet import run
from tests.support.waiting import eventually


class Cycle:
    def __init__(self):
        self.itself = self


async def test_young_garbage_is_collected_at_once_and_old_garbage_in_the_end(monkeypatch):
    monkeypatch.setattr(process, "_YOUNG_COLLECTION_S", 0.01)
    monkeypatch.setattr(process, "_TURNS_TO_FULL_COLLECTION", 10**9)
    collecting = asyncio.create_task(process.keep_collecting_garbage())
    try:
        await eventually(lambda: not gc.isenabled(), "it to take over")
        survivor, young = Cycle(), weakref.ref(Cycle())
        await eventually(lambda: young() is None, "a young collection")
        old, young = weakref.ref(survivor), weakref.ref(Cycle())
        del survivor
        await eventually(lambda: young() is None, "another")
        assert old() is not None

        monkeypatch.setattr(process, "_TURNS_TO_FULL_COLLECTION", 2)
        await eventually(lambda: old() is None, "a full collection")
    finally:
        collecting.cancel()
        gc.enable()
        gc.unfreeze()


def test_a_buffer_is_resident_before_it_is_written_to():
    script = """
import ctypes, psutil
from hashfleet_coordinator.process import keep_memory_level

keep_memory_level()
malloc, before = ctypes.CDLL(None).malloc, psutil.Process().memory_info().rss
for _ in range(1000):
    malloc(17_000)
print(psutil.Process().memory_info().rss - before)
"""
    assert int(run(sys.executable, "-c", script).stdout) > 0.9 * 1000 * 17_000


@pytest.mark.parametrize("command", ["coordinator", "up"])
def test_a_serving_coordinator_has_one_heap(fleet, command):
    """glibc reserves 64 MiB for each further heap, and maps it without access until it is used."""
    pid = getattr(fleet, command)().process.pid
    mappings = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    reserved = [span.split("-") for span, access, *_ in mappings if access == "---p"]
    assert reserved
    assert max(int(end, 16) - int(start, 16) for start, end in reserved) < 32 << 20
