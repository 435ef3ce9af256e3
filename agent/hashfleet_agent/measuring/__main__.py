"""A measuring process: it holds one device and answers requests until its stdin closes."""

import faulthandler
import os
import pickle
import sys
import time
from contextlib import suppress

from hashfleet_agent.children import bind_to_parent
from hashfleet_agent.measuring.messages import Alive, Load, Request, Run
from hashfleet_agent.measuring.runner import Runner
from hashfleet_agent.worker.loading import load_searcher
from hashfleet_agent.worker.messages import Failure, frame
from hashfleet_kernels.backends.base import DeviceError, OutOfDeviceMemory
from hashfleet_kernels.knobs import KnobError

_ALIVE_INTERVAL_S = 1


class _Server:
    def __init__(self, address: str) -> None:
        self._address = address
        self._runner: Runner | None = None
        # Drivers print, so the answers get the real stdout to themselves.
        self._answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self._sent_at = time.monotonic()

    def serve(self) -> None:
        try:
            with suppress(EOFError):
                while True:
                    self._send(self._answer(pickle.load(sys.stdin.buffer)))
        except (DeviceError, KnobError, OSError) as error:
            self._send(Failure(str(error), lacks_memory=isinstance(error, OutOfDeviceMemory)))

    def _answer(self, request: Request) -> object:
        if isinstance(request, Load):
            if self._runner:
                self._runner.searcher.close()
            searcher = load_searcher(self._address, request.config, profile=request.profile)
            self._runner = Runner(request, searcher, self._keep_alive)
            return None
        assert self._runner
        if isinstance(request, Run):
            self._runner.run(request)
            return None
        return self._runner.check()

    def _keep_alive(self) -> None:
        if time.monotonic() - self._sent_at > _ALIVE_INTERVAL_S:
            self._send(Alive())

    def _send(self, message: object) -> None:
        self._answers.write(frame(message))
        self._answers.flush()
        self._sent_at = time.monotonic()


if __name__ == "__main__":
    faulthandler.enable()
    _Server(*bind_to_parent()).serve()
