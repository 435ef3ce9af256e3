import asyncio
import gc
import weakref
from pathlib import Path

import psutil
import pytest

from hashfleet_coordinator import process
from tests.support.waiting import eventually


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def quick_collections(monkeypatch):
    monkeypatch.setattr(process, "_YOUNG_COLLECTION_S", 0.01)
    yield
    gc.unfreeze()


async def test_young_garbage_is_collected_at_once_and_old_garbage_in_the_end(quick_collections, monkeypatch):
    monkeypatch.setattr(process, "_TURNS_TO_FULL_COLLECTION", 10**9)
    async with process.scheduled_garbage_collection():
        survivor, young = Cycle(), weakref.ref(Cycle())
        await eventually(lambda: young() is None, "a young collection")
        old, young = weakref.ref(survivor), weakref.ref(Cycle())
        del survivor
        await eventually(lambda: young() is None, "another")
        assert old() is not None

        monkeypatch.setattr(process, "_TURNS_TO_FULL_COLLECTION", 2)
        await eventually(lambda: old() is None, "a full collection")


async def test_garbage_is_still_collected_while_the_schedule_cannot_run(quick_collections, monkeypatch):
    monkeypatch.setattr(process, "_NEW_OBJECTS_TO_COLLECTION", 1000)
    async with process.scheduled_garbage_collection():
        first = weakref.ref(Cycle())
        for _ in range(2000):
            Cycle()
        assert first() is None


async def test_free_pages_between_used_ones_go_back_to_the_system(quick_collections):
    def resident_mb():
        return psutil.Process().memory_info().rss / 1e6

    buffers = [b"x" * (17_000 + number % 2) for number in range(6000)]
    kept, before = buffers[::10], resident_mb()
    del buffers
    assert resident_mb() > before - 20
    async with process.scheduled_garbage_collection():
        await eventually(lambda: resident_mb() < before - 60, "most of 92 MB to be given back")
    assert len(kept) == 600


async def test_a_collector_that_fails_ends_the_program_with_its_error(quick_collections, monkeypatch):
    monkeypatch.setattr(process, "_TURNS_TO_FULL_COLLECTION", 0)
    thresholds = gc.get_threshold()

    async def program():
        async with process.scheduled_garbage_collection():
            await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError):
        await asyncio.create_task(program())
    assert gc.get_threshold() == thresholds


@pytest.mark.parametrize("command", ["coordinator", "up"])
def test_a_serving_coordinator_has_one_heap(fleet, command):
    """glibc reserves 64 MiB for each further heap, and maps it without access until it is used."""
    pid = getattr(fleet, command)().process.pid
    mappings = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    reserved = [span.split("-") for span, access, *_ in mappings if access == "---p"]
    assert reserved
    assert max(int(end, 16) - int(start, 16) for start, end in reserved) < 32 << 20
