"""A pool of fresh interpreters for work on the CPU."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager


@contextmanager
def process_pool(
    processes: int | None = None, initializer: Callable[[], None] | None = None
) -> Iterator[Executor]:
    """Run a pool that drops its waiting calls when it ends. By default it has a process for each core."""
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), initializer)
    try:
        yield pool
    finally:
        # A plain shutdown in Python 3.11.2 can wait forever if the only calls left are cancelled ones.
        pool.shutdown(cancel_futures=True)
