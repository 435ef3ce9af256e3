"""The `hashfleet hold` command, which frees this host's cards while another command runs."""

import os
import signal
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.failures import CommandError
from hashfleet.options import seconds
from hashfleet_agent.hardware import locks

_PASSED_ON = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# Do not forward these signals. The terminal already sends them to the command, and many programs skip their
# cleanup on a second Ctrl-C.
_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)

HOLD_EXAMPLES = examples("hashfleet hold -- python train.py", "hashfleet hold -- bash")


def hold(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", show_default=False, help="What to run.")
    ],
    hold_timeout: Annotated[
        float,
        typer.Option(
            parser=seconds, metavar="DURATION", help="How long to wait for the agent to free the cards."
        ),
    ] = locks.HOLD_TIMEOUT_S,
) -> None:
    """Free this host's cards while COMMAND runs, and exit with its status. Needs no coordinator."""
    with locks.hold(hold_timeout):
        status = _run(command)
    # Like a shell, exit with 128 plus the signal's number if a signal killed the command.
    raise typer.Exit(128 - status if status < 0 else status)


def _run(command: list[str]) -> int:
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if child and number in _FROM_TERMINAL and _is_in_foreground():
            return
        if child:
            child.send_signal(number)
        else:
            early.append(number)

    # Install the handlers first, so that no signal can end the hold while the command keeps running.
    for each in (*_PASSED_ON, *_FROM_TERMINAL):
        # Leave ignored signals alone, so that the command inherits them, as `nohup` requires.
        if signal.getsignal(each) is not signal.SIG_IGN:
            signal.signal(each, pass_on)
    try:
        # Pass on the caller's file descriptors, which `<(...)` needs. Our own are not inheritable.
        child = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        raise CommandError(f"cannot run {command[0]}: {error.strerror}", status=status) from None
    for number in early:
        child.send_signal(number)
    return child.wait()


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=HOLD_EXAMPLES, context_settings={"allow_interspersed_args": False})(hold)
