"""The device table. It formats only the rows on the screen, so its cost does not grow with the fleet."""

from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widget import Widget

from hashfleet.top.columns import Order, columns_for, device_lines
from hashfleet.top.devices import DeviceRow, matching
from hashfleet.top.lines import FAINT, block, line

_SELECTED = "on #1c2f4a"


class DeviceTable(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home", "select(0)"),
        Binding("end", "select_last"),
        Binding("s", "sort_by_next"),
        Binding("S", "reverse"),
    ]

    class Changed(Message):
        """The rows or the selection have changed."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[DeviceRow] = []
        self.cursor = 0
        self._devices: list[DeviceRow] = []
        self.order = Order()
        self._filter = ""
        self._first_shown = 0
        # The device that the cursor follows as rows move. While it is None, the cursor stays on the first
        # row.
        self._chosen: str | None = None

    @property
    def selected(self) -> DeviceRow | None:
        return self.rows[self.cursor] if self.rows else None

    @property
    def _page_rows(self) -> int:
        return max(1, self.size.height - 1)

    def show(self, devices: list[DeviceRow]) -> None:
        self._devices = devices
        self._arrange_rows()

    def filter_by(self, text: str) -> None:
        self._filter = text
        self._arrange_rows()

    def _arrange_rows(self) -> None:
        self.rows = self.order.sort(matching(self._devices, self._filter))
        self._put_cursor(next((place for place, row in enumerate(self.rows) if row.name == self._chosen), 0))

    def _put_cursor(self, place: int) -> None:
        self.cursor = max(0, min(place, len(self.rows) - 1))
        self.refresh()
        self.post_message(self.Changed())

    def action_select(self, place: int) -> None:
        self._put_cursor(place)
        self._chosen = self.selected.name if self.selected else None

    def action_select_last(self) -> None:
        self.action_select(len(self.rows))

    def action_move(self, rows: int) -> None:
        self.action_select(self.cursor + rows)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self._page_rows)

    def action_sort_by_next(self) -> None:
        self._sort(self.order.next_among(columns_for(self.size.width)))

    def action_reverse(self) -> None:
        self._sort(replace(self.order, is_reversed=not self.order.is_reversed))

    def _sort(self, order: Order) -> None:
        # Move the cursor to the top, so that the user sees the start of the new order.
        self.order, self._chosen = order, None
        self._arrange_rows()

    def on_click(self, event: events.Click) -> None:
        if event.y > 0:
            self.action_select(self._first_shown + event.y - 1)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def render(self) -> Text:
        width, page = self.size.width, self._page_rows
        first = max(min(self._first_shown, self.cursor, len(self.rows) - page), self.cursor - page + 1, 0)
        self._first_shown = first
        headings, *rows = device_lines(self.rows[first : first + page], width, self.order)
        if rows:
            selected = rows[self.cursor - first]
            selected.truncate(width, overflow="ellipsis", pad=True)
            selected.stylize(_SELECTED)
        else:
            rows = [line(("no device matches the filter" if self._devices else "no devices yet", FAINT))]
        return block([headings, *rows], width)
