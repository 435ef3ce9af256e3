"""The `hashfleet` command with all its subcommands."""

from hashfleet.application import run_app
from hashfleet.commands.table import COMMAND_MODULES, app_with

app = app_with(COMMAND_MODULES)


def run() -> None:
    """The entry point of a checkout that was installed at 0.1.0 and has been pulled since."""
    run_app(app, "hashfleet")
