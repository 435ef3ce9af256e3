"""The `coordinatorctl` command's options and subcommands."""

from pathlib import Path
from typing import Annotated

import typer

from hashfleet.application import create_app, examples, print_version, run_app
from hashfleet.ctl.connection import Connection
from hashfleet.ctl.fleet import agents_app, devices, leases, pools
from hashfleet.ctl.history import HISTORY_EXAMPLES, history
from hashfleet.ctl.history_listings import EVENTS_EXAMPLES, SHARES_EXAMPLES, events, shares
from hashfleet.ctl.profiles import APPLY_EXAMPLES, apply, get, revisions, rollback
from hashfleet.ctl.profiles_explain import EXPLAIN_EXAMPLES, explain
from hashfleet.ctl.status import STATUS_EXAMPLES, status
from hashfleet.ctl.steering import PAUSE_EXAMPLES, pause, restart, resume
from hashfleet.ctl.tokens import tokens_app
from hashfleet.ctl.top import TOP_EXAMPLES, top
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


app.command(epilog=STATUS_EXAMPLES)(status)
app.command(epilog=TOP_EXAMPLES)(top)
app.add_typer(agents_app, name="agents")
app.command()(devices)
app.command()(pools)
app.command()(leases)
app.add_typer(tokens_app, name="tokens")
app.command(epilog=SHARES_EXAMPLES)(shares)
app.command(epilog=EVENTS_EXAMPLES)(events)
app.command(epilog=HISTORY_EXAMPLES)(history)
app.command(epilog=APPLY_EXAMPLES)(apply)
app.command()(get)
app.command()(revisions)
app.command()(rollback)
app.command(epilog=EXPLAIN_EXAMPLES)(explain)
app.command(epilog=PAUSE_EXAMPLES)(pause)
app.command()(resume)
app.command()(restart)


def run() -> None:
    run_app(app, "coordinatorctl")
