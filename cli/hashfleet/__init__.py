"""The `hashfleet` and `coordinatorctl` commands."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

# gRPC reads these variables at import. They silence its handshake errors, which we explain ourselves. They
# also turn off its fork handlers, which our child processes do not need.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

_report_uncaught = sys.excepthook


def _report_unless_ctrl_c(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        _report_uncaught(kind, error, trace)


# Imports take up to a second. Until they finish, only this hook can handle Ctrl-C quietly.
sys.excepthook = _report_unless_ctrl_c


@contextmanager
def quick_start_and_exit() -> Iterator[None]:
    """Skip garbage collection while the body imports a command, and again when the process exits.

    Imports create almost no garbage, yet collecting at those two times takes a third of a short command.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
