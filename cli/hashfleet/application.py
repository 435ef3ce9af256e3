"""Behaviour that both commands share: environment variables, logging and error reporting."""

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
    """Format example commands as a Typer `epilog`, one on each line."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def print_version(wanted: bool) -> None:
    if wanted:
        print(own_version())
        raise typer.Exit


def _log_options() -> list[Any]:
    """Return the logging options. They take effect when parsed, so no command has to declare them."""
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
    """Give every flag in the command tree a HASHFLEET_* variable, and every subcommand `log_options`."""
    for parameter in command.params:
        flag = max(parameter.opts, key=len)
        if flag.startswith("--") and flag not in _WITHOUT_VARIABLE and not parameter.envvar:
            parameter.envvar = "HASHFLEET_" + flag.removeprefix("--").replace("-", "_").upper()
    for subcommand in getattr(command, "commands", {}).values():
        _complete(subcommand, log_options)
        # A command that forwards unknown flags to another command forwards the logging flags too.
        if not subcommand.context_settings.get("ignore_unknown_options"):
            subcommand.params.extend(log_options)


def build_command(app: typer.Typer) -> Any:
    command = typer.main.get_command(app)
    # Only the root command reads the logging variables. If a subcommand read them again, they would override
    # a flag given before it.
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
    """Flush stdout now, so that a closed pipe or a full disk gets our error message instead of Python's."""
    try:
        print(end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        raise CommandError(f"cannot write the output: {error.strerror}") from None


def _exit_status(error: Exception) -> int | None:
    """Return the exit status for an expected error, or None for a bug, which should show its traceback."""
    if isinstance(error, CommandError):
        return error.status

    # Import these late, because they load NumPy, which would slow every command's start.
    from hashfleet_kernels.backends.base import DeviceError
    from hashfleet_kernels.knobs import KnobError
    from hashfleet_kernels.registry import UnknownAlgorithm

    if isinstance(error, BadInput | BadUsage | KnobError | TokenError | UnknownAlgorithm):
        return 2
    return 1 if isinstance(error, AgentError | CoordinatorError | DeviceError) else None
