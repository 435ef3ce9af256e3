"""Starts `hashfleet`."""

import sys

from hashfleet.application import run_app
from hashfleet.commands.table import COMMAND_MODULES, app_with


def run() -> None:
    # The coordinator's commands load SQLAlchemy and much more, which would cost every rig time and memory.
    # All words count, because `service install agent` needs the command `agent` too.
    words = sys.argv[1:]
    run_app(app_with(words if words and words[0] in COMMAND_MODULES else COMMAND_MODULES), "hashfleet")


if __name__ == "__main__":
    run()
