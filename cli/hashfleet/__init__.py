"""The `hashfleet` and `coordinatorctl` commands."""

import os
import sys
from types import TracebackType

# gRPC reads these as it is imported. It would print each failed handshake, which we explain ourselves,
# and run fork handlers for children that are always fresh interpreters.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

_report_uncaught = sys.excepthook


def _report_unless_ctrl_c(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    if not issubclass(kind, KeyboardInterrupt):
        _report_uncaught(kind, error, trace)


# Loading takes up to a second, and until it ends no command is there to catch Ctrl-C.
sys.excepthook = _report_unless_ctrl_c
