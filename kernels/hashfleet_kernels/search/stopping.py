"""Stopping a launch that a device has already been given.

A queued kernel cannot be cancelled. So a long launch is queued as slices of a few milliseconds, and a
one-thread kernel before each slice reads the launch's stop word. A slice then runs whole or not at all,
which makes the searched positions an exact prefix of the launch.
"""

import threading
from enum import IntEnum

import numpy as np

from hashfleet_kernels.backends.base import Buffer, ComputeDevice, Queue

# The request, and a word in which kernels may note what they have made of it.
STOP_BYTES = 8


class Stop(IntEnum):
    """What a stop word asks for."""

    NO = 0
    AFTER_SLICE = 1
    # A solver may also give up the slice in progress.
    AT_ONCE = 2


class StopWord:
    """A word of device memory that the host changes while kernels run. It serves one launch at a time.

    `queue` must not be the queue of those kernels, since the write has to overtake them.
    """

    def __init__(self, device: ComputeDevice, queue: Queue, buffer: Buffer) -> None:
        self.buffer = buffer
        self.is_requested = threading.Event()
        self._queue = queue
        self._on_host = device.host_array(np.uint32().nbytes).view(np.uint32)
        self._lock = threading.Lock()
        self._launch: object | None = None
        self._on_host[0] = Stop.NO
        queue.clear(buffer)
        queue.mark().wait()

    def assign(self, launch: object) -> None:
        self._launch = launch

    def request(self, launch: object, stop: Stop) -> None:
        """Ask `launch` to stop. Any thread may call this, and it does nothing once that launch has ended."""
        with self._lock:
            if launch is self._launch and stop > self._on_host[0]:
                self._on_host[0] = stop
                self._queue.write(self.buffer, self._on_host)
                self._queue.mark()
                self.is_requested.set()

    def release(self) -> None:
        """Make the word ready for another launch. Call this when its launch has ended."""
        with self._lock:
            self._launch = None
            if self._on_host[0]:
                self._queue.clear(self.buffer)
                self._queue.mark().wait()
                self._on_host[0] = Stop.NO
                self.is_requested.clear()
