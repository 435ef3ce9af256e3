"""The worker's end of its socket."""

import pickle
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from hashfleet_agent.worker.messages import LENGTH, FromWorker, Orders, Stop, ToWorker, frame


class Mailbox:
    """A thread of its own reads, so that new orders can cut short a launch that is being waited for."""

    def __init__(self, connection: socket.socket) -> None:
        # Called on the reading thread.
        self.on_orders: Callable[[Orders], None] | None = None
        self._connection = connection
        self._arrived: SimpleQueue[ToWorker] = SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message: FromWorker) -> None:
        self._connection.sendall(frame(message))

    def next(self) -> ToWorker:
        return self._arrived.get()

    @property
    def has_mail(self) -> bool:
        return not self._arrived.empty()

    def next_within(self, wait_s: float) -> ToWorker | None:
        try:
            return self._arrived.get(timeout=wait_s)
        except Empty:
            return None

    def _read(self) -> None:
        try:
            with suppress(ConnectionError), self._connection.makefile("rb") as stream:
                while prefix := stream.read(LENGTH.size):
                    message = pickle.loads(stream.read(*LENGTH.unpack(prefix)))
                    self._arrived.put(message)
                    if isinstance(message, Orders) and self.on_orders:
                        self.on_orders(message)
        finally:
            self._arrived.put(Stop())
