"""The device table's columns: what each shows, how it sorts and how wide a terminal it needs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from hashfleet import display
from hashfleet.top.devices import TREND_SAMPLES, DeviceRow
from hashfleet.top.lines import BAD, FAINT, GOOD, HEADING, WARNING, fitted, line
from hashfleet_coordinator.queries.snapshot import reading

# A narrower terminal, such as a phone's, gets columns that are only as wide as their content.
FULL_WIDTH = 80


@dataclass(frozen=True, slots=True)
class DeviceColumn:
    heading: str
    # The column's greatest width.
    width: int
    cell: Callable[[DeviceRow], str]
    # The column sorts by this key, lowest first. None for a column that does not sort.
    sort_key: Callable[[DeviceRow], Any] | None = None
    needs_terminal_width: int = 0
    is_number: bool = False


def _rate(device: DeviceRow) -> str:
    view = device.view
    return display.rate(view.claimed_rate, view.unit) if view.claimed_rate else "-"


def verified(device: DeviceRow) -> str:
    view = device.view
    if not view.verified_rate:
        return "-"
    return (
        f"{display.rate(view.verified_rate, view.unit)} ±{view.verified_rate_error / view.verified_rate:.0%}"
    )


def _work_per_joule(device: DeviceRow) -> float:
    power_w = device.view.telemetry.power_w
    return device.view.claimed_rate / power_w if power_w > 0 else 0


def _efficiency(device: DeviceRow) -> str:
    work = _work_per_joule(device)
    return display.rate(work, device.view.unit).removesuffix("/s") + "/J" if work else "-"


def _highest_first(figure: Callable[[DeviceRow], float]) -> Callable[[DeviceRow], Any]:
    """Return a sort key that groups devices by algorithm, with the highest figure first in each group."""
    return lambda device: (not figure(device), device.view.algorithm, -figure(device))


def _sensor(heading: str, sensor: str, unit: str, needs_terminal_width: int = 0) -> DeviceColumn:
    def cell(device: DeviceRow) -> str:
        value = reading(device.view, sensor)
        return "-" if value is None else f"{value:.0f}{unit}"

    return DeviceColumn(
        heading, 6, cell, lambda device: -(reading(device.view, sensor) or 0), needs_terminal_width, True
    )


NAME = DeviceColumn("DEVICE", 48, lambda device: device.name, lambda device: device.name)
STATE = DeviceColumn(
    "STATE", 11, lambda device: device.state, lambda device: (not device.is_down, not device.concern)
)
TREND = DeviceColumn("TREND", TREND_SAMPLES, lambda device: device.sparkline.rjust(TREND_SAMPLES), None, 70)
COLUMNS = (
    NAME,
    DeviceColumn(
        "MODEL", 24, lambda device: device.view.info.model, lambda device: device.view.info.model, 150
    ),
    STATE,
    DeviceColumn("POOL", 12, lambda device: device.view.pool or "-", lambda device: device.view.pool, 100),
    DeviceColumn("RATE", 13, _rate, _highest_first(lambda device: device.view.claimed_rate), is_number=True),
    TREND,
    DeviceColumn(
        "VERIFIED", 19, verified, _highest_first(lambda device: device.view.verified_rate), 120, True
    ),
    DeviceColumn("WORK/J", 14, _efficiency, _highest_first(_work_per_joule), 170, True),
    _sensor("POWER", "power_w", " W", 40),
    _sensor("TEMP", "temperature_c", " °C"),
    _sensor("FAN", "fan_percent", "%", 140),
)


def columns_for(terminal_width: int) -> list[DeviceColumn]:
    return [column for column in COLUMNS if column.needs_terminal_width <= terminal_width]


@dataclass(frozen=True, slots=True)
class Order:
    column: DeviceColumn = STATE
    is_reversed: bool = False

    def sort(self, devices: Iterable[DeviceRow]) -> list[DeviceRow]:
        """Sort the rows. Equal rows keep their order."""
        assert self.column.sort_key
        return sorted(devices, key=self.column.sort_key, reverse=self.is_reversed)

    def next_among(self, columns: Sequence[DeviceColumn]) -> "Order":
        sortable = [column for column in columns if column.sort_key]
        place = sortable.index(self.column) if self.column in sortable else -1
        return Order(sortable[(place + 1) % len(sortable)])

    def heading_of(self, column: DeviceColumn) -> str:
        return column.heading + ("▲" if self.is_reversed else "▼") * (column is self.column)


def _health_style(device: DeviceRow) -> str:
    if device.is_down or device.concern:
        return BAD if device.is_down else WARNING
    return GOOD if device.view.claimed_rate else FAINT


def _layout(devices: Sequence[DeviceRow], terminal_width: int) -> tuple[dict[DeviceColumn, int], bool]:
    """Return each shown column's width, and whether devices are named by number.

    The rig's name is cut last. First the address gives way to the number, and then columns are dropped.
    """
    widths = {column: column.width for column in columns_for(terminal_width) if column is not NAME}
    if terminal_width < FULL_WIDTH:
        for column, width in widths.items():
            cells = (cell_len(column.cell(device)) for device in devices)
            widths[column] = min(width, max([len(column.heading) + 1, *cells]))

    def room() -> int:
        return terminal_width - sum(width + 1 for width in widths.values())

    longest = max((cell_len(device.name) for device in devices), default=0)
    if by_number := longest > min(room() - len("  NOTE"), NAME.width):
        longest = max((cell_len(device.short_name) for device in devices), default=0)
    spare = sorted(
        (column for column in widths if column is not STATE), key=lambda each: each.needs_terminal_width
    )
    while spare and longest > room():
        del widths[spare.pop()]
    return {NAME: max(len(NAME.heading) + 1, min(longest, room())), **widths}, by_number


def _cell(column: DeviceColumn, text: str, width: int) -> str:
    # Keep the end of a long name, since that is where names usually differ.
    return fitted(text.rjust(width) if column.is_number else text, width, keep_end=column is NAME) + " "


def device_lines(devices: Sequence[DeviceRow], terminal_width: int, order: Order) -> list[Text]:
    """Return a line of headings, then a line for each device."""
    widths, by_number = _layout(devices, terminal_width)
    has_notes = sum(width + 1 for width in widths.values()) + len(" NOTE") <= terminal_width
    headings = (_cell(column, order.heading_of(column), width) for column, width in widths.items())
    lines = [line(("".join(headings) + " NOTE" * has_notes, HEADING))]
    for device in devices:
        health = _health_style(device)
        row = line()
        for column, width in widths.items():
            text = device.short_name if by_number and column is NAME else column.cell(device)
            row += line((_cell(column, text, width), health if column in (STATE, TREND) else ""))
        lines.append(row + line((f" {device.note}" * has_notes, health if device.concern else FAINT)))
    for each in lines:
        each.rstrip()
    return lines
