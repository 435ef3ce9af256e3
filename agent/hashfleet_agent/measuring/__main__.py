"""A measuring process: it holds one device, and answers its parent's requests one at a time."""

import time

from hashfleet_agent.children import ParentChannel, Stop, connect_to_parent
from hashfleet_agent.measuring.compiling import BackgroundCompiler
from hashfleet_agent.measuring.runner import (
    Alive,
    CompileAhead,
    ListCandidates,
    Load,
    MeasureBandwidth,
    Request,
    Run,
    Runner,
    measure_bandwidth,
)
from hashfleet_agent.worker.loading import load_kernel, open_at, race_candidates
from hashfleet_agent.worker.messages import DEVICE_ERRORS, Failure

_ALIVE_INTERVAL_S = 1


class _ParentSilent(Exception):
    pass


class Server:
    def __init__(self, channel: ParentChannel) -> None:
        self._channel = channel
        self._runner: Runner | None = None
        self._compiler = BackgroundCompiler()
        self._sent_at = time.monotonic()

    def serve(self) -> None:
        try:
            while not isinstance(message := self._channel.receive(), Stop):
                if message:
                    self._send(self._answer(*message))
        except DEVICE_ERRORS as error:
            self._send(Failure.from_error(error))
        except _ParentSilent:
            reason = "the measurement ended because the process that watches the card's heat stood still"
            self._send(Failure(reason, is_fault=False))
        finally:
            self._compiler.close()

    def _answer(self, address: str, request: Request) -> object:
        if isinstance(request, ListCandidates):
            return race_candidates(address, request.config)
        if isinstance(request, CompileAhead):
            self._compiler.start(address, request.configs)
            return True
        if isinstance(request, MeasureBandwidth):
            return measure_bandwidth(open_at(address, request.backend))
        if isinstance(request, Load):
            if self._runner:
                self._runner.close()
            self._compiler.wait_for(request.config)
            kernel = load_kernel(address, request.config, profile=request.profile)
            self._runner = Runner(request, kernel, self._keep_alive)
            return True
        assert self._runner
        return self._runner.run(request) if isinstance(request, Run) else self._runner.check()

    def _keep_alive(self) -> None:
        if self._channel.is_parent_silent:
            raise _ParentSilent
        if time.monotonic() - self._sent_at > _ALIVE_INTERVAL_S:
            self._send(Alive())

    def _send(self, message: object) -> None:
        self._channel.send(message)
        self._sent_at = time.monotonic()


if __name__ == "__main__":
    Server(connect_to_parent()).serve()
