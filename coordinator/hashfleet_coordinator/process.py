"""Fitting the process to a large fleet."""

import asyncio
import atexit
import ctypes
import gc
import resource
from contextlib import suppress
from itertools import count

_LIBC = ctypes.CDLL(None)
_M_PERTURB = -6
_M_ARENA_MAX = -8
_YOUNG_COLLECTION_S = 1
# A full collection does pause the loop, and only rare events leave anything for it.
_TURNS_TO_FULL_COLLECTION = 3600
_TURNS_TO_TRIM = 10


def raise_open_files_limit() -> int:
    """Each agent takes a file, and the usual soft limit is 1,024. Returns the limit now in force."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Some systems refuse a soft limit as high as their hard one.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def keep_memory_level() -> None:
    """Make resident memory follow the size of the fleet, not its turnover. Call before threads start."""
    # glibc gives each of gRPC's threads a heap, and what a departed agent frees in one is no use to the agent
    # that another accepts.
    _LIBC.mallopt(_M_ARENA_MAX, 1)
    # A TLS connection has 34 kB of buffers and writes to few of their pages. The rest turn resident as agents
    # come and go, which looks like a leak and outgrows a limit set by the first day. Filling each block as it
    # is allocated claims them from the start.
    _LIBC.mallopt(_M_PERTURB, 0xFF)


async def keep_collecting_garbage() -> None:
    """Take over garbage collection, until cancelled. Start it once the program has loaded.

    Python collects when the number of objects has risen, and a fleet only replaces its objects. So a minute's
    worth would be examined at once, and for 1,000 agents that holds a job up for a third of a second.
    """
    gc.freeze()
    gc.disable()
    # Collecting a large fleet on the way out would take seconds, for nothing.
    atexit.register(gc.freeze)
    for turn in count(1):
        await asyncio.sleep(_YOUNG_COLLECTION_S)
        gc.collect(generation=1 if turn % _TURNS_TO_FULL_COLLECTION else 2)
        if not turn % _TURNS_TO_TRIM:
            # Otherwise glibc keeps the free pages that lie between used ones.
            _LIBC.malloc_trim(0)
