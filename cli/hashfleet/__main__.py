"""Starts `hashfleet`."""

import sys

from hashfleet import quick_start_and_exit


def run() -> None:
    with quick_start_and_exit():
        from hashfleet.application import run_app
        from hashfleet.commands.table import app_with, commands_needed

        app = app_with(commands_needed(sys.argv[1:]))
    run_app(app, "hashfleet")


if __name__ == "__main__":
    run()
