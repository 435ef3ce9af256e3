"""What both commands do around their subcommands: variables, logging and failures."""

import io
import logging
import os
import sys
from typing import Annotated, Any

import typer

from hashfleet.display import plain
from hashfleet.failures import CommandError
from hashfleet.logs import LogFormat, LogLevel, logs_are_json, set_log_format, set_log_level, start_logging
from hashfleet_agent.errors import AgentError, BadUsage
from hashfleet_coordinator.errors import BadInput, CoordinatorError
from hashfleet_proto.build import own_version
from hashfleet_proto.tokens import TokenError

log = logging.getLogger(__name__)

_WITHOUT_VARIABLE = {"--version", "--install-completion", "--show-completion"}


def create_app(help_text: str, examples: str = "") -> typer.Typer:
    return typer.Typer(
        help=help_text,
        epilog=examples or None,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def examples(*lines: str) -> str:
    """An `epilog` that is printed line by line."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def print_version(wanted: bool) -> None:
    if wanted:
        print(own_version())
        raise typer.Exit


def _log_options() -> list[Any]:
    """Options that take effect as they are parsed, so that no command has to declare them."""
    holder = typer.Typer(add_completion=False)

    @holder.command()
    def _(
        log_level: Annotated[
            LogLevel | None,
            typer.Option(
                callback=set_log_level,
                expose_value=False,
                case_sensitive=False,
                help="The least important messages to log.",
                show_default="info",
            ),
        ] = None,
        log_format: Annotated[
            LogFormat | None,
            typer.Option(
                callback=set_log_format,
                expose_value=False,
                case_sensitive=False,
                help="How to write log lines.",
                show_default="text",
            ),
        ] = None,
    ) -> None: ...

    return typer.main.get_command(holder).params


def _complete(command: Any, log_options: list[Any]) -> None:
    """Give each flag of a command and those below it a HASHFLEET_* variable, and add `log_options` below."""
    for parameter in command.params:
        flag = max(parameter.opts, key=len)
        if flag.startswith("--") and flag not in _WITHOUT_VARIABLE and not parameter.envvar:
            parameter.envvar = "HASHFLEET_" + flag.removeprefix("--").replace("-", "_").upper()
    for subcommand in getattr(command, "commands", {}).values():
        _complete(subcommand, log_options)
        # A command that passes unknown flags on to another command passes these on too.
        if not subcommand.context_settings.get("ignore_unknown_options"):
            subcommand.params.extend(log_options)


def build_command(app: typer.Typer) -> Any:
    command = typer.main.get_command(app)
    # Only the root reads the logging variables; read again below, they would undo a flag given before that.
    command.params.extend(_log_options())
    _complete(command, _log_options())
    return command


def run_app(app: typer.Typer, name: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    start_logging()
    try:
        try:
            build_command(app)(prog_name=name)
        finally:
            _flush_output()
    except Exception as error:
        if (status := _exit_status(error)) is None:
            raise
        if logs_are_json():
            log.error("%s", error)
        else:
            print("error:", "\n".join(map(plain, str(error).split("\n"))), file=sys.stderr)
        sys.exit(status)


def _flush_output() -> None:
    """Left to the interpreter's exit, a closed pipe or a full disk would be reported in Python's words."""
    try:
        print(end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        raise CommandError(f"cannot write the output: {error.strerror}") from None


def _exit_status(error: Exception) -> int | None:
    """None for a fault of ours, which deserves its traceback."""
    # These load NumPy, which would slow every command's start.
    from hashfleet_kernels.backends.base import DeviceError
    from hashfleet_kernels.knobs import KnobError
    from hashfleet_kernels.registry import UnknownAlgorithm

    if isinstance(error, CommandError):
        return error.status
    if isinstance(error, BadInput | BadUsage | KnobError | TokenError | UnknownAlgorithm):
        return 2
    return 1 if isinstance(error, AgentError | CoordinatorError | DeviceError) else None
