"""The `hashfleet agent` command, which mines on this host for a coordinator."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.options import (
    DEFAULT_STATE_DIR,
    AllowTuningOption,
    CeilingOption,
    DevicesOption,
    StateDirOption,
    seconds,
)
from hashfleet.running import run_until_signalled
from hashfleet_agent.errors import BadUsage
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.options import (
    DIRECT_FALLBACK_AFTER_S,
    AgentOptions,
    DirectFallback,
    FleetAccess,
    host_name,
    parse_labels,
)
from hashfleet_agent.run import run_agent
from hashfleet_agent.upgrades.folder import UpgradeFolder
from hashfleet_agent.upgrades.launcher import run_newest_version
from hashfleet_proto.channels import Address
from hashfleet_proto.tokens import read_token

AGENT_EXAMPLES = examples(
    "hashfleet agent --coordinator 192.0.2.10:7433 --token-file join-token",
    "hashfleet agent --coordinator a.example,b.example --token-file join-token --label site=garage",
)

NameOption = Annotated[
    str | None, typer.Option("--name", help="This agent's name in the fleet.", show_default="the host name")
]
LabelOption = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="A label for profiles to match. Repeatable."),
]
LaunchLogOption = Annotated[
    Path | None,
    typer.Option(
        "--launch-log", metavar="DIR", help="For audits: record every range that a worker launches."
    ),
]
OnCardLostOption = Annotated[
    str,
    typer.Option(
        "--on-card-lost",
        metavar="COMMAND",
        show_default=False,
        help="Run this shell command, such as reboot, when a card drops out. At most 3 times a day.",
    ),
]


def agent(
    coordinator: Annotated[
        str, typer.Option(metavar="HOST:PORT[,HOST:PORT]", help="The coordinators, which are tried in turn.")
    ],
    token_file: Annotated[Path, typer.Option(help="A file that holds a join token.")],
    name: NameOption = None,
    label: LabelOption = None,
    devices: DevicesOption = None,
    allow_tuning: AllowTuningOption = False,
    ceiling: CeilingOption = None,
    allow_upgrades: Annotated[
        bool,
        typer.Option(
            "--allow-upgrades", help="Let the fleet's admins replace this program, and so run any code here."
        ),
    ] = False,
    state_dir: StateDirOption = DEFAULT_STATE_DIR,
    launch_log: LaunchLogOption = None,
    direct_fallback_after: Annotated[
        float,
        typer.Option(
            parser=seconds,
            metavar="TIME",
            help="With no coordinator for this long, mine alone at the pools that have direct_fallback.",
            show_default=f"{DIRECT_FALLBACK_AFTER_S}s",
        ),
    ] = DIRECT_FALLBACK_AFTER_S,
    on_card_lost: OnCardLostOption = "",
) -> None:
    """Mine on this host's cards for a coordinator."""
    access = FleetAccess(_addresses(coordinator), read_token(token_file))
    options = AgentOptions(
        state_dir=state_dir,
        name=name or host_name(),
        labels=parse_labels(label or ()),
        devices=devices,
        tuning=TuningOptions.from_flags(allow_tuning, ceiling),
        launch_log=launch_log,
        direct_fallback=DirectFallback("hashfleet.standby", direct_fallback_after),
        on_card_lost=on_card_lost.strip(),
    )
    upgrades = UpgradeFolder.of_this_process(state_dir) if allow_upgrades else None
    run = partial(run_agent, options, nullcontext(access), upgrades=upgrades)
    run_until_signalled(partial(run_newest_version, upgrades, run))


def _addresses(text: str) -> list[Address]:
    try:
        return [Address.parse(each) for each in text.split(",") if each.strip()]
    except ValueError as error:
        raise BadUsage(f"--coordinator: {error}") from None


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=AGENT_EXAMPLES)(agent)
