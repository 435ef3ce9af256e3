"""The `coordinatorctl` command's options and subcommands."""

import os
from pathlib import Path
from typing import Annotated

import typer

from hashfleet.application import create_app, examples, print_version, run_app
from hashfleet.ctl.archives import INVITE_EXAMPLES, UPGRADE_EXAMPLES, archives_app, invite, upgrade
from hashfleet.ctl.backup import BACKUP_EXAMPLES, backup
from hashfleet.ctl.bench import BENCH_EXAMPLES, BENCHMARKS_EXAMPLES, bench, benchmarks
from hashfleet.ctl.connection import Connection
from hashfleet.ctl.fleet import (
    DEVICES_EXAMPLES,
    LEASES_EXAMPLES,
    POOLS_EXAMPLES,
    agents_app,
    devices,
    leases,
    pools,
)
from hashfleet.ctl.history import HISTORY_EXAMPLES, history
from hashfleet.ctl.history_listings import EVENTS_EXAMPLES, SHARES_EXAMPLES, events, shares
from hashfleet.ctl.notify import notify_app
from hashfleet.ctl.profiles import (
    APPLY_EXAMPLES,
    DELETE_EXAMPLES,
    GET_EXAMPLES,
    REVISIONS_EXAMPLES,
    ROLLBACK_EXAMPLES,
    apply,
    delete,
    get,
    revisions,
    rollback,
)
from hashfleet.ctl.profiles_explain import EXPLAIN_EXAMPLES, explain
from hashfleet.ctl.profit import PROFIT_EXAMPLES, profit
from hashfleet.ctl.status import PROBLEMS_EXAMPLES, STATUS_EXAMPLES, problems, status
from hashfleet.ctl.steering import PAUSE_EXAMPLES, RESTART_EXAMPLES, RESUME_EXAMPLES, pause, restart, resume
from hashfleet.ctl.tokens import tokens_app
from hashfleet.ctl.top import TOP_EXAMPLES, top
from hashfleet.ctl.tune import TUNE_EXAMPLES, tune
from hashfleet.ctl.web import WEB_EXAMPLES, web
from hashfleet.options import DEFAULT_STATE_DIR, StateDirOption, checked
from hashfleet.service.layout import installed_coordinator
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
            # Accept an agent's list of coordinators and use the first, since any of them answers for the
            # whole fleet.
            parser=checked(lambda text: Address.parse(text.partition(",")[0])),
            metavar="HOST:PORT",
            help="The coordinator to ask; of a list, the first.",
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
    service = installed_coordinator()
    if service and state_dir == DEFAULT_STATE_DIR and os.access(service.state_dir, os.R_OK):
        state_dir = service.state_dir
    context.obj = Connection(coordinator, token_file, state_dir)


app.command(epilog=STATUS_EXAMPLES)(status)
app.command(epilog=PROBLEMS_EXAMPLES)(problems)
app.command(epilog=PROFIT_EXAMPLES)(profit)
app.command(epilog=TOP_EXAMPLES)(top)
app.command(epilog=WEB_EXAMPLES)(web)
agents_app.command(epilog=INVITE_EXAMPLES)(invite)
agents_app.command(epilog=UPGRADE_EXAMPLES)(upgrade)
app.add_typer(agents_app, name="agents")
app.command(epilog=DEVICES_EXAMPLES)(devices)
app.command(epilog=POOLS_EXAMPLES)(pools)
app.command(epilog=LEASES_EXAMPLES)(leases)
app.add_typer(tokens_app, name="tokens")
app.add_typer(notify_app, name="notify")
app.add_typer(archives_app, name="archives")
app.command(epilog=SHARES_EXAMPLES)(shares)
app.command(epilog=EVENTS_EXAMPLES)(events)
app.command(epilog=HISTORY_EXAMPLES)(history)
app.command(epilog=APPLY_EXAMPLES)(apply)
app.command(epilog=DELETE_EXAMPLES)(delete)
app.command(epilog=GET_EXAMPLES)(get)
app.command(epilog=REVISIONS_EXAMPLES)(revisions)
app.command(epilog=ROLLBACK_EXAMPLES)(rollback)
app.command(epilog=BACKUP_EXAMPLES)(backup)
app.command(epilog=EXPLAIN_EXAMPLES)(explain)
app.command(epilog=PAUSE_EXAMPLES)(pause)
app.command(epilog=RESUME_EXAMPLES)(resume)
app.command(epilog=RESTART_EXAMPLES)(restart)
app.command(epilog=TUNE_EXAMPLES)(tune)
app.command(epilog=BENCH_EXAMPLES)(bench)
app.command(epilog=BENCHMARKS_EXAMPLES)(benchmarks)


def run() -> None:
    run_app(app, "coordinatorctl")
