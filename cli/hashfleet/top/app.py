"""The screen of `coordinatorctl top`."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input

from hashfleet.failures import CommandError
from hashfleet.top import panels
from hashfleet.top.columns import FULL_WIDTH
from hashfleet.top.device_table import DeviceTable
from hashfleet.top.devices import LiveFleet
from hashfleet.top.lines import BAD, FAINT, GOOD, HEADING, WARNING, at_most, banner, block, line
from hashfleet.top.remote import DIALS, Remote
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.history_pb2 import EventView

REFRESH_S = 2.0
# After each refresh, wait this many times as long as it took, so that `top` does not overload a large fleet's
# coordinator.
_REST_RATIO = 5
_MESSAGE_S = 10
_MOST_EVENTS = 10
_KEYS = {
    "p": "pause",
    "r": "resume",
    "-+": "power",
    "[]": "core",
    "{}": "mem",
    "0": "clear",
    "s": "sort",
    "/": "filter",
    "q": "quit",
}
_KEYS_ON_A_PHONE = ("p", "r", "s", "/", "q")


class Panel(Widget):
    """A widget that shows lines of text, and is exactly as tall as they need."""

    _text = Text()

    def show(self, lines: list[Text]) -> None:
        # Set the height only when it changes, because that triggers a slow layout of the whole screen.
        if not self.styles.height or self.styles.height.value != len(lines):
            self.styles.height = len(lines)
        self._text = block(lines, self.app.size.width)
        self.refresh()

    def render(self) -> Text:
        return self._text


class TopApp(App[None]):
    TITLE = "coordinatorctl top"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "DeviceTable"
    CSS = """
    Screen { overflow: hidden; }
    Panel { height: 1; }
    DeviceTable { height: 1fr; }
    DeviceTable.stale { text-opacity: 50%; }
    #selected, #keys { background: $panel; }
    Input { display: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "pause"),
        Binding("r", "resume"),
        Binding("plus,equals_sign", "step('power', 1)"),
        Binding("minus", "step('power', -1)"),
        Binding("right_square_bracket", "step('core', 1)"),
        Binding("left_square_bracket", "step('core', -1)"),
        Binding("right_curly_bracket", "step('memory', 1)"),
        Binding("left_curly_bracket", "step('memory', -1)"),
        Binding("0", "clear_steps"),
        # Without priority, the letters of a quickly typed filter would reach the table as commands.
        Binding("slash", "start_filter", priority=True),
        Binding("escape", "clear_filter"),
        Binding("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, remote: Remote, refresh_s: float = REFRESH_S) -> None:
        super().__init__()
        self.table = DeviceTable()
        self._remote = remote
        self._refresh_s = refresh_s
        self._panels = {
            name: Panel(id=name) for name in ("totals", "selected", "problems", "pools", "events", "status")
        }
        self._keys = Panel(id="keys")
        self._filter = Input(placeholder="words to look for; ! for those that need attention", compact=True)
        self._fleet: LiveFleet | None = None
        self._heard_at = ""
        self._contact_problem = ""
        self._events: list[EventView] = []
        self._events_problem = ""
        self._message, self._message_ends = line(), 0.0
        self._refresh_wanted = asyncio.Event()
        self._one_change_at_a_time = asyncio.Lock()
        self._unsent_steps: Counter[tuple[str, str]] = Counter()

    def compose(self) -> ComposeResult:
        totals, *below = self._panels.values()
        yield from (totals, self.table, *below, self._filter, self._keys)

    def on_mount(self) -> None:
        self.run_worker(self._follow_fleet())
        self.run_worker(self._follow_events())

    def on_unmount(self) -> None:
        self._remote.close()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    async def _follow_fleet(self) -> None:
        while True:
            self._refresh_wanted.clear()
            rest_s, began = self._refresh_s, time.monotonic()
            try:
                self.show(await asyncio.to_thread(self._remote.fleet, self._fleet))
                rest_s = max(rest_s, _REST_RATIO * (time.monotonic() - began))
            except CommandError as error:
                self._contact_problem = str(error)
                self._draw()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._refresh_wanted.wait(), rest_s)

    async def _follow_events(self) -> None:
        """Fetch events separately, so that the fleet is shown even while the database is slow or down."""
        while True:
            try:
                self._events = await asyncio.to_thread(self._remote.events, _MOST_EVENTS)
                self._events_problem = ""
            except CommandError as error:
                self._events_problem = str(error)
            self._draw()
            await asyncio.sleep(self._refresh_s)

    def show(self, fleet: LiveFleet) -> None:
        self._fleet, self._contact_problem, self._heard_at = fleet, "", time.strftime("%H:%M:%S")
        self.table.show(fleet.rows)
        self._draw()

    def _draw(self) -> None:
        width, height = self.size
        snapshot = self._fleet.snapshot if self._fleet else FleetSnapshot()
        pools = panels.pool_lines(snapshot.merged_pools, width)
        events = panels.event_lines(self._events, "" if self._contact_problem else self._events_problem)
        self._panels["totals"].show(self._totals(width))
        self._panels["problems"].show(panels.problem_lines(snapshot.problems, max(2, height // 8)))
        self._panels["pools"].show(at_most(max(3, height // 4), pools, "coordinatorctl pools"))
        self._panels["events"].show(events[: height // 6])
        keys = _KEYS if width >= FULL_WIDTH else {key: _KEYS[key] for key in _KEYS_ON_A_PHONE}
        hints = (part for key, action in keys.items() for part in ((key, HEADING), f" {action}  "))
        self._keys.show([line(*hints)[:-2]])
        self.table.set_class(bool(self._contact_problem), "stale")
        self._draw_selection()

    def _totals(self, width: int) -> list[Text]:
        if self._contact_problem:
            age = f"; the figures below are from {self._heard_at}" if self._fleet else ""
            cause = Text(line(self._contact_problem).plain, BAD).wrap(self.console, width)[:3]
            return [line(banner("NO CONTACT", BAD), f"  trying again{age}"), *cause]
        if not self._fleet:
            return [line(banner("CONNECTING", WARNING))]
        return panels.totals_lines(self._fleet.snapshot, width)

    def on_device_table_changed(self) -> None:
        self._draw_selection()

    def _draw_selection(self) -> None:
        device, width = self.table.selected, self.size.width
        self._panels["selected"].show(panels.selected_lines(device) if device else [line(), line()])
        place = f"row {self.table.cursor + 1} of {len(self.table.rows)}" if device else ""
        message = self._message.wrap(self.console, width, no_wrap=False, overflow="fold")[:3]
        self._panels["status"].show(
            message if time.monotonic() < self._message_ends else [line((place, FAINT))]
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Disable the slash shortcut while a filter is typed, since device names contain slashes."""
        return action != "start_filter" or self.focused is not self._filter

    def action_start_filter(self) -> None:
        self._filter.display = True
        self.screen.set_focus(self._filter)

    def action_clear_filter(self) -> None:
        self._filter.clear()
        self.on_input_submitted()

    def on_input_changed(self, event: Input.Changed) -> None:
        self.table.filter_by(event.value)

    def on_input_submitted(self) -> None:
        self._filter.display = bool(self._filter.value)
        self.screen.set_focus(self.table)

    def action_pause(self) -> None:
        self._change_selected(self._remote.pause)

    def action_resume(self) -> None:
        self._change_selected(self._remote.resume)

    def action_clear_steps(self) -> None:
        self._change_selected(self._remote.clear_steps)

    def action_step(self, dial: str, steps: int) -> None:
        """Step a setting up or down.

        Key presses made while a change is being sent are merged into one revision.
        """

        async def send(device: str) -> None:
            async with self._one_change_at_a_time:
                if total := self._unsent_steps.pop((device, dial), 0):
                    await self._report(device, lambda name: self._remote.step(name, DIALS[dial], total))

        if device := self._choose_selected():
            self._unsent_steps[device, dial] += steps
            self.run_worker(send(device))

    def _change_selected(self, change: Callable[[str], str]) -> None:
        async def send(device: str) -> None:
            async with self._one_change_at_a_time:
                await self._report(device, change)

        if device := self._choose_selected():
            self.run_worker(send(device))

    def _choose_selected(self) -> str | None:
        """Pin the cursor to the selected device and return its name.

        A change may reorder the rows, and the next key must still reach the same device.
        """
        self.table.action_select(self.table.cursor)
        return self.table.selected.name if self.table.selected else None

    async def _report(self, device: str, change: Callable[[str], str]) -> None:
        try:
            outcome = (await asyncio.to_thread(change, device), GOOD)
        except CommandError as error:
            outcome = (str(error), BAD)
        self._message, self._message_ends = line(f"{device}: ", outcome), time.monotonic() + _MESSAGE_S
        self._draw_selection()
        self._refresh_wanted.set()
