"""The `coordinatorctl` command's options and subcommands."""

from pathlib import Path
from typing import Annotated

import typer

from hashfleet.application import create_app, examples, print_version, run_app
from hashfleet.ctl.connection import Connection
from hashfleet.ctl.history import HISTORY_EXAMPLES, history
from hashfleet.ctl.history_listings import EVENTS_EXAMPLES, SHARES_EXAMPLES, events, shares
from hashfleet.options import DEFAULT_STATE_DIR, StateDirOption, checked
from hashfleet_proto.channels import Address

app = create_app(
    "Watch and steer a fleet. On the coordinator's host it needs no options.",
    examples(
        "coordinatorctl status",
        "coordinatorctl devices --format json",
        "coordinatorctl --coordinator head:7433 --token-file admin-token pools",
    ),
)


@app.callback()
def main(
    context: typer.Context,
    coordinator: Annotated[
        Address | None,
        typer.Option(
            parser=checked(Address.parse),
            metavar="HOST:PORT",
            help="The coordinator to ask.",
            show_default="the one that uses --state-dir",
        ),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(help="An admin or read-only token.", show_default="admin-token in --state-dir"),
    ] = None,
    state_dir: StateDirOption = DEFAULT_STATE_DIR,
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.obj = Connection(coordinator, token_file, state_dir)


app.command(epilog=SHARES_EXAMPLES)(shares)
app.command(epilog=EVENTS_EXAMPLES)(events)
app.command(epilog=HISTORY_EXAMPLES)(history)


def run() -> None:
    run_app(app, "coordinatorctl")
