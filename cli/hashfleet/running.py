"""Running a long-lived command until a signal tells it to stop."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import uvloop

_ALWAYS_STOP = (signal.SIGINT, signal.SIGTERM)
# The other signals that would kill the process at once, and so leave its cards overclocked. SIGSEGV, SIGBUS,
# SIGFPE and SIGILL are left out: after a real fault, a handler that returns runs into the same fault again.
_FATAL_BY_DEFAULT = (
    *(signal.SIGHUP, signal.SIGQUIT, signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF),
    *(signal.SIGXCPU, signal.SIGPWR, signal.SIGIO, signal.SIGSTKFLT),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)

_is_only_checking: ContextVar[bool] = ContextVar("is_only_checking", default=False)


class _FlagsAccepted(Exception):
    """Ends a command at the point where it would have started to run."""


@contextmanager
def only_checking_flags() -> Iterator[None]:
    """Within this, a long-lived command reads its flags and files, and then ends instead of running."""
    token = _is_only_checking.set(True)
    with suppress(_FlagsAccepted):
        try:
            yield
        finally:
            _is_only_checking.reset(token)


def stop_signals() -> list[int]:
    """Return the signals that cause a clean stop.

    A signal that is already ignored, as under nohup, stays ignored.
    """
    return [*_ALWAYS_STOP, *(each for each in _FATAL_BY_DEFAULT if signal.getsignal(each) == signal.SIG_DFL)]


def _discard_dead_output() -> None:
    """Send stdout and stderr to /dev/null if their terminal has closed, so that printing cannot fail."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def run_until_signalled(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main`, passing it an event that is set by SIGTERM, Ctrl-C, a closed terminal and the like."""
    if _is_only_checking.get():
        raise _FlagsAccepted

    async def run() -> None:
        stop = asyncio.Event()

        def on_signal() -> None:
            stop.set()
            _discard_dead_output()

        for each in stop_signals():
            asyncio.get_running_loop().add_signal_handler(each, on_signal)
        await main(stop)

    uvloop.run(run())
