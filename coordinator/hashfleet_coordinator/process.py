"""Process-wide settings for a large fleet: open files, the C heap and garbage collection."""

import asyncio
import atexit
import ctypes
import gc
import resource
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from itertools import count
from typing import TypeVar

T = TypeVar("T")

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8
_YOUNG_COLLECTION_S = 1
# A full garbage collection pauses the event loop and seldom finds anything, so it runs only once in this many
# young collections.
_TURNS_TO_FULL_COLLECTION = 3600
# Python still collects by itself if this many new objects pile up between two scheduled collections.
_NEW_OBJECTS_TO_COLLECTION = 500_000


def raise_open_files_limit() -> int:
    """Raise the soft limit on open files, since each agent takes one. Return the limit now in force."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Some systems refuse a soft limit as high as their hard one.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


async def in_daemon_thread(work: Callable[[], T]) -> T:
    """Run slow work that is safe to abandon. Unlike `asyncio.to_thread`, it does not delay exit."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


def use_one_heap() -> None:
    """Make all threads allocate from one C heap. Call this before any thread starts.

    By default glibc gives each of gRPC's threads its own heap. Memory that a departed agent frees in one heap
    could then not be reused for a new agent that another thread accepts.
    """
    _LIBC.mallopt(_M_ARENA_MAX, 1)


@asynccontextmanager
async def scheduled_garbage_collection() -> AsyncIterator[None]:
    """Collect garbage once a second while the body runs. If collecting fails, the body ends with that error.

    Python collects only when the number of objects has risen, but a running fleet just replaces its objects.
    A minute's worth would then be examined at once, delaying a job by a third of a second at 1,000 agents.
    Enter this once the program has loaded, since objects that exist by then are never examined again.
    """
    thresholds, body = gc.get_threshold(), asyncio.current_task()
    gc.freeze()
    gc.set_threshold(_NEW_OBJECTS_TO_COLLECTION)
    # Skip garbage collection at exit, where it would waste seconds on a large fleet.
    atexit.register(gc.freeze)
    collector = asyncio.create_task(_keep_collecting())
    collector.add_done_callback(lambda done: done.cancelled() or (body and body.cancel()))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if not collector.cancel():
            collector.result()


async def _keep_collecting() -> None:
    for turn in count(1):
        await asyncio.sleep(_YOUNG_COLLECTION_S)
        gc.collect(generation=1 if turn % _TURNS_TO_FULL_COLLECTION else 2)
        # Return free pages to the system. glibc would otherwise keep those that lie between used pages.
        # Other settings do not make memory level off sooner. That holds for trimming never or more often, and
        # for glibc's mmap threshold, fast bins and thread caches.
        _LIBC.malloc_trim(0)
