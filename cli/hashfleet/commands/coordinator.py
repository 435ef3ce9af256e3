"""`hashfleet coordinator`, and the options that it shares with `hashfleet up`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from hashfleet.application import examples
from hashfleet.commands import database as keep
from hashfleet.options import DEFAULT_STATE_DIR, StateDirOption, checked, option_group
from hashfleet.pool_flags import with_pool_flags
from hashfleet.running import run_until_signalled
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.options import (
    DEFAULT_INVITE_PORT,
    DEFAULT_METRICS_PORT,
    DEFAULT_WEB_PORT,
    CoordinatorOptions,
    StartupConfiguration,
    WebOptions,
    parse_web_url,
)
from hashfleet_coordinator.process import scheduled_garbage_collection, use_one_heap
from hashfleet_proto.channels import DEFAULT_PORT, Address

COORDINATOR_EXAMPLES = examples(
    "hashfleet coordinator --config fleet.yaml --listen 0.0.0.0:7433",
    "hashfleet coordinator --algorithm zclassic --pool stratum+tcp://pool.example:3333 --user t1Example",
)


def _address_option(help_text: str, default_port: int, shown: str = "") -> Any:
    return typer.Option(
        parser=checked(partial(Address.parse, default_port=default_port)),
        metavar="HOST:PORT",
        help=help_text,
        show_default=shown or f"127.0.0.1:{default_port}",
    )


def _coordinator_options(
    state_dir: StateDirOption = DEFAULT_STATE_DIR,
    listen: Annotated[
        Address | None, _address_option("Where agents and coordinatorctl connect.", DEFAULT_PORT)
    ] = None,
    metrics_listen: Annotated[
        Address | None, _address_option("Where Prometheus scrapes /metrics.", DEFAULT_METRICS_PORT)
    ] = None,
    web_listen: Annotated[
        Address | None,
        _address_option(
            "Where browsers open the pages. Any address but loopback gets HTTPS.", DEFAULT_WEB_PORT
        ),
    ] = None,
    web_url: Annotated[
        str | None,
        typer.Option(
            parser=checked(parse_web_url),
            metavar="URL",
            help="The address that browsers use, behind a proxy or under another name.",
            show_default="from --web-listen",
        ),
    ] = None,
    web_cert_file: Annotated[
        Path | None,
        typer.Option(help="Your own PEM certificate for the pages.", show_default="one from the fleet's CA"),
    ] = None,
    web_key_file: Annotated[Path | None, typer.Option(help="That certificate's key.")] = None,
    web_plain_http: Annotated[
        bool,
        typer.Option(
            "--web-plain-http", help="Serve the pages without HTTPS, since a proxy or VPN encrypts."
        ),
    ] = False,
    invite_listen: Annotated[
        Address | None,
        _address_option(
            "Where invited rigs download Hashfleet. It is open only while an invitation is valid.",
            DEFAULT_INVITE_PORT,
            f"the host of --listen, port {DEFAULT_INVITE_PORT}",
        ),
    ] = None,
    advertise: Annotated[
        Address | None,
        _address_option("How other hosts reach this coordinator.", DEFAULT_PORT, "from --listen"),
    ] = None,
    database: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="A postgresql:// URL, which several coordinators can share.",
            show_default="SQLite in --state-dir",
        ),
    ] = None,
    credentials_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Use the ca.crt, ca.key, join-token and admin-token in this folder."
        ),
    ] = None,
    keep_minutes: keep.KeepMinutesOption = keep.DEFAULT_RETENTION.minutes_s,
    keep_hours: keep.KeepHoursOption = keep.DEFAULT_RETENTION.hours_s,
    keep_shares: keep.KeepSharesOption = keep.DEFAULT_RETENTION.shares_s,
    keep_events: keep.KeepEventsOption = keep.DEFAULT_RETENTION.events_s,
    keep_rows: keep.KeepRowsOption = keep.DEFAULT_RETENTION.rows,
) -> CoordinatorOptions:
    defaults = CoordinatorOptions(state_dir)
    return CoordinatorOptions(
        state_dir=state_dir,
        listen=listen or defaults.listen,
        metrics_listen=metrics_listen or defaults.metrics_listen,
        database=database,
        advertise=advertise,
        invite_listen=invite_listen,
        credentials_dir=credentials_dir,
        retention=Retention(keep_minutes, keep_hours, keep_shares, keep_events, keep_rows),
        web=WebOptions(web_listen, web_url or "", web_cert_file, web_key_file, web_plain_http),
    )


with_coordinator_options = option_group("options", _coordinator_options)


def run_fitted_to_a_fleet(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main` until a signal stops it, in a process that is set up to hold a large fleet."""
    use_one_heap()

    async def run(stop: asyncio.Event) -> None:
        async with scheduled_garbage_collection():
            await main(stop)

    run_until_signalled(run)


@with_pool_flags
@with_coordinator_options
def coordinator(startup: StartupConfiguration, options: CoordinatorOptions) -> None:
    """Take work from pools and hand it to agents."""
    from hashfleet_coordinator.coordinator import run_coordinator

    async def serve(stop: asyncio.Event) -> None:
        async with run_coordinator(options, startup):
            await stop.wait()

    run_fitted_to_a_fleet(serve)


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=COORDINATOR_EXAMPLES)(coordinator)
