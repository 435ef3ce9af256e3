"""The subcommands of `hashfleet`, each loaded only when it is needed."""

from collections.abc import Collection, Sequence
from importlib import import_module
from typing import Annotated

import typer

from hashfleet.application import create_app, examples, print_version

# Each command and the module whose `add_commands` adds it, in the order of the help.
COMMAND_MODULES = {
    "up": "up",
    "coordinator": "coordinator",
    "agent": "agent",
    "status": "local",
    "pause": "local",
    "resume": "local",
    "service": "service",
    "import": "importing",
    "devices": "devices",
    "doctor": "doctor",
    "bench": "bench",
    "solve": "solve",
    "copy-database": "database",
    "hold": "hold",
    "reset": "reset",
}


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def commands_needed(words: Sequence[str]) -> Collection[str]:
    """Return the words for `app_with` that load just enough to run this command line.

    The coordinator's commands load SQLAlchemy and much more, which would cost every rig time and memory.
    """
    # A shell may ask for the completion script each time it starts. That script names no command.
    if list(words) == ["--show-completion"]:
        return ()
    # All words count, because `service install agent` needs the command `agent` too. `--version` loads every
    # command, since a joining rig runs it to check that an archive works there.
    return words if words and words[0] in COMMAND_MODULES else COMMAND_MODULES


def app_with(words: Collection[str]) -> typer.Typer:
    """Return `hashfleet` with the commands that are among these words."""
    app = create_app(
        "Mine on your own GPUs. Every flag can also be set by a variable:"
        " --state-dir is HASHFLEET_STATE_DIR.",
        examples("hashfleet up", "hashfleet bench --algorithm decred", "hashfleet doctor"),
    )
    app.callback()(_root)
    for module in dict.fromkeys(module for name, module in COMMAND_MODULES.items() if name in words):
        import_module(f"hashfleet.commands.{module}").add_commands(app)
    return app
