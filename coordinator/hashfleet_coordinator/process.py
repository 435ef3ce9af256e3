"""Fitting the process to a large fleet."""

import atexit
import gc
import resource
from contextlib import suppress

# More than the short-lived objects of a scrape of 8,000 devices, so that those set off no collection.
_YOUNG_OBJECTS = 30_000


def raise_open_files_limit() -> int:
    """Each agent takes a file, and the usual soft limit is 1,024. Returns the limit now in force."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Some systems refuse a soft limit as high as their hard one.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def shorten_collector_pauses() -> None:
    """Call once the program has loaded. A full collection stops the event loop for a tenth of a second."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    # Collecting a large fleet on the way out would take seconds, for nothing.
    atexit.register(gc.freeze)
