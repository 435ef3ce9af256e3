"""The `hashfleet devices` command, which lists this host's cards."""

import asyncio

import typer

from hashfleet.application import examples
from hashfleet.listing import Column, Format, FormatOption, Row, WatchOption, show
from hashfleet_agent.discovery.devices import DiscoveredDevice, merge
from hashfleet_agent.discovery.probe import probe_backends
from hashfleet_agent.hardware.card import Card
from hashfleet_agent.hardware.inventory import find_cards, tunable_ranges

DEVICES_EXAMPLES = examples("hashfleet devices", "hashfleet devices --format json")


def _ranges(row: Row) -> str:
    spans = (f"{key} {span['min']:g}..{span['max']:g}" for key, span in row["tunable"].items())
    return ", ".join(spans) or "-"


COLUMNS = (
    Column("number"),
    Column("address"),
    Column("model"),
    Column("memory_bytes", "memory", lambda row: f"{row['memory_bytes'] / 2**30:.1f} GiB"),
    Column("backend"),
    Column("tunable", render=_ranges),
    Column("backend_reason", "note"),
)


def devices(output_format: FormatOption = Format.TABLE, watch: WatchOption = False) -> None:
    """List this host's devices: each card once, its backend, and what can be tuned."""
    show(_rows, COLUMNS, output_format, watch, _row(0, DiscoveredDevice("", "", "", "", "", 0, (), ""), None))


def _rows() -> list[Row]:
    cards = {card.info.address: card for card in find_cards()}
    found = merge(asyncio.run(probe_backends()), [card.info for card in cards.values()])
    return [_row(number, device, cards.get(device.address)) for number, device in enumerate(found)]


def _row(number: int, device: DiscoveredDevice, card: Card | None) -> Row:
    ranges = tunable_ranges(card) if card else {}
    return {
        "number": number,
        "address": device.address,
        "uuid": device.uuid,
        "model": device.model,
        "vendor": device.vendor,
        "driver": device.driver,
        "memory_bytes": device.memory_bytes or None,
        "backend": device.backends[0].value if device.backends else None,
        "backend_reason": device.backend_reason,
        "tunable": {str(key): {"min": span.min, "max": span.max} for key, span in ranges.items()},
    }


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=DEVICES_EXAMPLES)(devices)
