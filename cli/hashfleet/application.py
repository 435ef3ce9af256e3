"""What both commands do around their subcommands: variables, logging and failures."""

import os
import sys
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperOption

from hashfleet.display import plain
from hashfleet.failures import CommandError
from hashfleet.logs import LogFormat, LogLevel, configure_logging
from hashfleet_agent.errors import AgentError, BadUsage
from hashfleet_coordinator.errors import BadInput, CoordinatorError
from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.knobs import KnobError
from hashfleet_kernels.registry import UnknownAlgorithm
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.tokens import TokenError

_BAD_USAGE = (BadInput, BadUsage, KnobError, TokenError, UnknownAlgorithm)
_FAILURES = (AgentError, CoordinatorError, DeviceError)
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
        print(VERSION)
        raise typer.Exit


def _log_options(chosen: dict[str, Any]) -> list[TyperOption]:
    def option(name: str, parse: Callable[[str], object], values: str, help_text: str) -> TyperOption:
        def choose(_context: object, _parameter: object, value: str | None) -> None:
            if value is not None:
                try:
                    chosen[name] = parse(value.lower())
                except ValueError:
                    raise typer.BadParameter(f'"{value}" is not one of {values}') from None
                configure_logging(**chosen)

        flag = f"--log-{name.removeprefix('log_')}"
        return TyperOption(
            param_decls=[flag], metavar=values, help=help_text, expose_value=False, callback=choose
        )

    return [
        option(
            "level", LogLevel, "|".join(LogLevel), "The least important messages to log.  [default: info]"
        ),
        option("log_format", LogFormat, "|".join(LogFormat), "How to write log lines.  [default: text]"),
    ]


def _complete(command: Any, log_options: list[TyperOption]) -> None:
    """Give a command and all below it the logging options, and every flag its HASHFLEET_* variable."""
    command.params.extend(log_options)
    for parameter in command.params:
        flag = max(parameter.opts, key=len)
        if flag.startswith("--") and flag not in _WITHOUT_VARIABLE:
            parameter.envvar = "HASHFLEET_" + flag.removeprefix("--").replace("-", "_").upper()
    for subcommand in getattr(command, "commands", {}).values():
        _complete(subcommand, log_options)


def run_app(app: typer.Typer, name: str) -> None:
    # gRPC's own library would print each failed handshake; we explain those ourselves.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging_choices = {"level": LogLevel.INFO, "log_format": LogFormat.TEXT}
    configure_logging(LogLevel.INFO, LogFormat.TEXT)
    command = typer.main.get_command(app)
    _complete(command, _log_options(logging_choices))
    try:
        command(prog_name=name)
    except (CommandError, *_BAD_USAGE, *_FAILURES) as error:
        print("error:", *map(plain, str(error).splitlines()[:1]), file=sys.stderr)
        for line in str(error).splitlines()[1:]:
            print(plain(line), file=sys.stderr)
        sys.exit(
            error.status if isinstance(error, CommandError) else 2 if isinstance(error, _BAD_USAGE) else 1
        )
