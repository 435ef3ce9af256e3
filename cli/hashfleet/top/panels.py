"""What surrounds the device table: totals, the selected device, pools and events."""

from collections.abc import Iterable, Sequence

from rich.text import Text

from hashfleet import display
from hashfleet.ctl.connection import moment
from hashfleet.fleet_rows import describe_shares, pool_note
from hashfleet.top.columns import verified
from hashfleet.top.devices import Device
from hashfleet.top.lines import BAD, FAINT, GOOD, HEADING, WARNING, fitted, line
from hashfleet.top.snapshot import POOL_IS_LIVE, Earning, Snapshot
from hashfleet_proto.v1.fleet_pb2 import PoolView
from hashfleet_proto.v1.history_pb2 import EventView

_EARNING_STYLES = {Earning.YES: GOOD, Earning.PRACTICE: WARNING, Earning.NO: BAD}
_OFFSET_WORDS = {"core_offset_mhz": "core {} MHz", "memory_offset_mts": "memory {} MT/s"}
_LONGEST_POOL_NAME = 16
_GAP = "  "


def banner(words: str, style: str) -> tuple[str, str]:
    return f" {words} ", f"bold reverse {style}"


def totals_lines(snapshot: Snapshot, width: int) -> list[Text]:
    first = line(
        banner(snapshot.earning, _EARNING_STYLES[snapshot.earning]),
        f"{_GAP}{snapshot.mining} of {len(snapshot.devices)} mining",
    )
    if snapshot.power_w is not None:
        first += line(_GAP, display.scaled(snapshot.power_w, "W"))
    if count := snapshot.needing_attention:
        first += line(_GAP, (f"{count} need{'s' * (count == 1)} attention", f"bold {WARNING}"))
    rates = [line()]
    for algorithm, rate in sorted(snapshot.rates.items()):
        entry = line(f"{algorithm} ", (display.rate(*rate), "bold"))
        if rates[-1] and rates[-1].cell_len + entry.cell_len > width:
            rates.append(line())
        rates[-1] += entry + " " + _GAP
    return [first, *rates, *(line((problem, BAD)) for problem in snapshot.coordinator_problems[:1])]


def selected_lines(device: Device) -> list[Text]:
    view = device.view
    facts = [f"{view.algorithm} on {view.backend}"] * bool(view.algorithm and view.backend)
    if view.verified_rate:
        facts.append(f"verified {verified(device)}")
    if view.shares:
        facts.append(describe_shares(view.shares))
    settings = [] if (limit_w := device.reading("power_limit_w")) is None else [f"limit {limit_w:.0f} W"]
    settings += (
        _OFFSET_WORDS[each.key].format(each.applied)
        for each in view.detail.settings
        if each.key in _OFFSET_WORDS and each.applied
    )
    return [
        line((device.name, "bold"), *(_GAP + each for each in (*settings, view.info.model))),
        line((device.note, WARNING if device.concern else "")) if device.note else line(_GAP.join(facts)),
    ]


def pool_lines(pools: Sequence[PoolView], width: int) -> list[Text]:
    """A note that does not fit beside its pool gets a line of its own."""
    name_width = min(max(map(len, ["POOL", *(pool.name for pool in pools)])), _LONGEST_POOL_NAME)

    def figures(devices: str, rate: str, job_age: str) -> str:
        return f" {devices:>7} {rate:>13} {job_age:>8}{_GAP}"

    lines = [
        line((f"{'POOL':{name_width}} {'STATE':10}{figures('DEVICES', 'RATE', 'JOB AGE')}SHARES", HEADING))
    ]
    for pool in pools:
        is_live = pool.state == POOL_IS_LIVE
        rate = display.rate(pool.rate, pool.unit) if pool.rate else "-"
        job_age = display.duration(pool.job_age_s) if pool.HasField("job_age_s") else "-"
        row = line(
            f"{fitted(pool.name, name_width)} ",
            (fitted(pool.state, 10), GOOD if is_live else BAD),
            figures(str(pool.devices), rate, job_age) + describe_shares(pool.shares),
        )
        note = line((_GAP + words, FAINT if is_live else BAD)) if (words := pool_note(pool)) else line()
        lines += [row + note] if row.cell_len + note.cell_len <= width or not words else [row, note]
    return lines


def event_lines(events: Iterable[EventView], problem: str) -> list[Text]:
    lines = [line(("RECENT EVENTS", HEADING), (_GAP + problem, BAD))]
    for event in events:
        subject = "/".join(filter(None, (event.agent, event.device))) or event.pool
        time = moment(event.time).astimezone().strftime("%b %d %H:%M:%S")
        about = f" {subject}" if subject and subject not in event.message else ""
        lines.append(line((time, FAINT), f" {event.kind}{about}: {event.message}"))
    return lines


def at_most(height: int, lines: list[Text], where: str) -> list[Text]:
    """`where` names a command that shows what had to be left out."""
    return lines if len(lines) <= height else [*lines[: height - 1], line((f"… `{where}` lists all", FAINT))]
