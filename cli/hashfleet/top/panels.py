"""What surrounds the device table: totals, the selected device, problems, pools and events."""

from collections.abc import Iterable, Sequence

from rich.text import Text

from hashfleet import display
from hashfleet.top.columns import FULL_WIDTH, verified
from hashfleet.top.devices import DeviceRow
from hashfleet.top.lines import BAD, FAINT, GOOD, HEADING, WARNING, at_most, banner, fitted, flowed, line
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.profit import money
from hashfleet_coordinator.queries.rows import describe_shares, moment, pool_note
from hashfleet_coordinator.queries.snapshot import POOL_IS_LIVE, Earning, FleetSnapshot, reading
from hashfleet_proto.v1.fleet_pb2 import PoolView
from hashfleet_proto.v1.history_pb2 import EventView

_BANNERS = {
    Earning.YES: ("EARNING", GOOD),
    Earning.PRACTICE: ("PRACTICE: EARNS NOTHING", WARNING),
    Earning.NO: ("NOT EARNING", BAD),
}
_OFFSET_WORDS = {"core_offset_mhz": "core {} MHz", "memory_offset_mts": "memory {} MT/s"}
_LONGEST_POOL_NAME = 16
_GAP = "  "


def totals_lines(fleet: FleetSnapshot, width: int) -> list[Text]:
    totals = fleet.totals
    parts = [line(banner(*_BANNERS[fleet.earning])), line(f"{totals.mining} of {len(fleet.devices)} mining")]
    if totals.power_w is not None:
        parts.append(line(display.scaled(totals.power_w, "W")))
    profit = fleet.profit
    if profit.profit_per_day is not None:
        amount = (money(profit.profit_per_day), f"bold {BAD if profit.profit_per_day < 0 else GOOD}")
        parts.append(line("est. profit ", amount, "/day"))
    elif profit.revenue_per_day:
        parts.append(line(f"est. revenue {money(profit.revenue_per_day)}/day"))
    if count := len(fleet.problems_by_device):
        parts.append(line((f"{count} need{'s' * (count == 1)} attention", f"bold {WARNING}")))
    rates = (line(f"{name} ", (display.rate(*rate), "bold")) for name, rate in sorted(totals.rates.items()))
    return [*flowed(parts, width, _GAP), *flowed(rates, width, _GAP + " ")]


def problem_lines(problems: Sequence[Problem], height: int) -> list[Text]:
    lines = [
        line(
            (problem.severity.upper(), BAD if problem.severity is Severity.CRITICAL else WARNING),
            " ",
            problem.message,
        )
        for problem in problems[: height + 1]
    ]
    return at_most(height, lines, "coordinatorctl problems")


def selected_lines(device: DeviceRow) -> list[Text]:
    view = device.view
    facts = [f"{view.algorithm} on {view.backend}"] * bool(view.algorithm and view.backend)
    if view.verified_rate:
        facts.append(f"verified {verified(device)}")
    if view.shares:
        facts.append(describe_shares(view.shares))
    settings = (
        [] if (limit_w := reading(device.view, "power_limit_w")) is None else [f"limit {limit_w:.0f} W"]
    )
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
    """Return the pool table. A note that does not fit beside its pool gets a line of its own."""
    name_width = min(max(map(len, ["POOL", *(pool.name for pool in pools)])), _LONGEST_POOL_NAME)

    def figures(devices: str, rate: str, job_age: str) -> str:
        if width < FULL_WIDTH:
            return " "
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
