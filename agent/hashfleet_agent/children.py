"""Child processes: fresh interpreters that do not outlive the process that started them."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def child_command(module: str, *arguments: str) -> list[str]:
    """-P keeps the working folder, where a stray file could shadow a library, off the child's path."""
    return [sys.executable, "-P", "-u", "-m", module, str(os.getpid()), *arguments]


def die_with_parent() -> None:
    """The kernel does the killing, so it works on a child that is stopped or stuck in a driver."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def bind_to_parent() -> list[str]:
    """A child's first call. Returns the arguments that `child_command` was given."""
    die_with_parent()
    if os.getppid() != int(sys.argv[1]):
        sys.exit("the parent process is gone")
    return sys.argv[2:]


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
