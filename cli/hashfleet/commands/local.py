"""`hashfleet status`, `pause` and `resume`, which talk to the agent on this host."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.display import plain, rate
from hashfleet.failures import CommandError, NoAnswer
from hashfleet.listing import (
    Column,
    Format,
    FormatOption,
    Row,
    WatchOption,
    print_rows,
    repeat_while_watching,
)
from hashfleet.options import seconds
from hashfleet.service.layout import Service, ServiceRole
from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.locks import HOLD_TIMEOUT_S
from hashfleet_agent.local.client import ask_agents
from hashfleet_coordinator.queries.rows import optional
from hashfleet_coordinator.queries.snapshot import state_name
from hashfleet_coordinator.queries.units import counted
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.local_pb2 import LocalDevice, LocalReply, LocalRequest

STATUS_EXAMPLES = examples(
    "hashfleet status", "hashfleet status --format json", "hashfleet status --wait 2m --check"
)
PAUSE_EXAMPLES = examples("hashfleet pause", "hashfleet pause --for 2h")
RESUME_EXAMPLES = examples("hashfleet resume")

_ASK_AGAIN_S = 0.25
_ON_THEIR_WAY = (
    device_pb2.DEVICE_STATE_UNSPECIFIED,
    device_pb2.DEVICE_STATE_STARTING,
    device_pb2.DEVICE_STATE_WAITING,
)
_SENSORS = ("temperature_c", "junction_temperature_c", "memory_temperature_c", "fan_percent", "power_w")


def _shares(row: Row) -> str:
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in row["shares"].items())
    return verdicts or f"{row['shares_found']} found"


COLUMNS = (
    Column("name", "device"),
    Column("model"),
    Column("state"),
    Column("algorithm"),
    Column("rate", render=lambda row: rate(row["rate"], row["unit"]) if row["rate"] else "-"),
    Column("temperature_c", "heat", lambda row: f"{row['temperature_c']:.0f} C"),
    Column("fan_percent", "fan", lambda row: f"{row['fan_percent']:.0f}%"),
    Column("shares", render=_shares),
    Column("reason"),
)


def status(
    wait_s: Annotated[
        float,
        typer.Option(
            "--wait",
            parser=seconds,
            metavar="TIME",
            show_default=False,
            help="First wait up to this long, until no card is still starting or waiting for work.",
        ),
    ] = 0,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 unless every card is mining.")] = False,
    output_format: FormatOption = Format.TABLE,
    watch: WatchOption = False,
) -> None:
    """Show what each card on this host is doing, and why. Needs no token and no coordinator."""
    _wait_until(_have_settled, wait_s)

    def print_once() -> None:
        replies = _ask(LocalRequest())
        rows = [_row(reply.agent, device) for reply in replies for device in reply.devices]
        if rows or output_format is not Format.TABLE:
            print_rows(rows, COLUMNS, output_format, _row("", LocalDevice()))
        notes = list(_notes_on_empty_agents(replies))
        idle = sum(row["state"] != "mining" for row in rows)
        if check and (notes or idle):
            raise CommandError(notes[0] if notes else f"not mining: {idle} of {counted(len(rows), 'card')}")
        for note in notes:
            print(plain(note), file=sys.stderr)

    repeat_while_watching(watch, print_once)


def pause(
    length_s: Annotated[
        float | None, typer.Option("--for", parser=seconds, metavar="TIME", help="Resume after this long.")
    ] = None,
) -> None:
    """Stop mining on this host, and free its cards. The pause outlasts a reboot."""
    replies = _ask(LocalRequest(pause_s=math.inf if length_s is None else length_s))
    if not _wait_until(_are_free, HOLD_TIMEOUT_S):
        raise CommandError(f"mining is paused, but the cards were not free within {HOLD_TIMEOUT_S:g} s")
    for reply in replies:
        print(plain(f"{reply.agent} is {reply.pause_reason}"))


def resume() -> None:
    """End a pause that `hashfleet pause` made. A pause that the fleet made stays."""
    for reply in _ask(LocalRequest(resume=True)):
        if reply.pause_reason:
            raise CommandError(
                f"{reply.agent} is still {reply.pause_reason}; `sudo hashfleet resume` ends all local pauses"
            )
        print(plain(f"{reply.agent} has no local pause now"))
        for device in reply.devices:
            if device.state == device_pb2.DEVICE_STATE_PAUSED:
                print(plain(f"{reply.agent}/{device.address} stays idle: {device.reason}"))


def _ask(request: LocalRequest) -> list[LocalReply]:
    replies = [agent.reply for agent in ask_agents(request)]
    if not replies:
        raise NoAnswer(f"no agent is running on this host; {_how_to_start()}")
    for reply in replies:
        if reply.refusal:
            raise CommandError(reply.refusal)
    return replies


def _how_to_start() -> str:
    for service in (Service(role) for role in ServiceRole if role.mines):
        if service.unit_file.exists():
            return f"`sudo journalctl -u {service.name} -n 20` says why its service is not"
    return "`hashfleet up` or `hashfleet agent` starts one"


def _wait_until(condition: Callable[[Sequence[LocalReply]], bool], timeout_s: float) -> bool:
    """Return whether the agents met the condition in time. An agent may be restarting meanwhile."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        try:
            if condition([agent.reply for agent in ask_agents(LocalRequest())]):
                return True
        except AgentError:
            pass
        time.sleep(_ASK_AGAIN_S)
    return False


def _have_settled(replies: Sequence[LocalReply]) -> bool:
    states = (device.state for reply in replies for device in reply.devices)
    has_searched = bool(replies) and all(reply.has_searched for reply in replies)
    return has_searched and not any(state in _ON_THEIR_WAY for state in states)


def _are_free(replies: Sequence[LocalReply]) -> bool:
    return not any(device.is_in_use for reply in replies for device in reply.devices)


def _notes_on_empty_agents(replies: Sequence[LocalReply]) -> Iterator[str]:
    for reply in replies:
        if not reply.has_searched:
            yield f"{reply.agent} is still looking for cards"
        elif not reply.devices:
            yield f"{reply.agent} has found no card that can mine; `hashfleet doctor` says why"


def _row(agent: str, device: LocalDevice) -> Row:
    return {
        "name": f"{agent}/{device.address}",
        "agent": agent,
        "device": device.address,
        "model": device.model,
        "state": state_name(device.state),
        "reason": device.reason,
        "algorithm": device.algorithm,
        "unit": device.unit,
        "rate": device.rate,
        **{sensor: optional(device.telemetry, sensor) for sensor in _SENSORS},
        "shares_found": device.shares_found,
        "shares": dict(sorted(device.shares.items())),
    }


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=STATUS_EXAMPLES)(status)
    app.command(epilog=PAUSE_EXAMPLES)(pause)
    app.command(epilog=RESUME_EXAMPLES)(resume)
