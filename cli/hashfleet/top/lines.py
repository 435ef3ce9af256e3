"""Builds lines of styled text.

All text passes through here, so none is interpreted as markup or escape codes.
"""

from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from hashfleet.display import plain

GOOD, WARNING, BAD, FAINT, HEADING = "green", "yellow", "red", "dim", "bold cyan"


def line(*parts: str | tuple[str, str]) -> Text:
    """Join parts into one line. Each part is a string or a (string, style) pair."""
    text = Text(no_wrap=True, overflow="ellipsis")
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        text.append(plain(words), style)
    return text


def fitted(text: str, width: int, *, keep_end: bool = False) -> str:
    """Pad or cut `text` to exactly `width` terminal cells."""
    text = plain(text)
    if cell_len(text) <= width or width < 1:
        return set_cell_size(text, max(width, 0))
    return (
        "…" + set_cell_size(text[::-1], width - 1)[::-1] if keep_end else set_cell_size(text, width - 1) + "…"
    )


def block(lines: Iterable[Text], width: int) -> Text:
    """Join lines into one block, cutting each at `width` instead of wrapping it."""
    cut = [each.copy() for each in lines]
    for each in cut:
        each.truncate(width, overflow="ellipsis")
    return Text("\n", no_wrap=True).join(cut)


def banner(words: str, style: str) -> tuple[str, str]:
    return f" {words} ", f"bold reverse {style}"


def at_most(height: int, lines: list[Text], where: str) -> list[Text]:
    """Cut a list of lines to `height`. `where` is a command that shows them all."""
    return lines if len(lines) <= height else [*lines[: height - 1], line((f"… `{where}` lists all", FAINT))]


def flowed(parts: Iterable[Text], width: int, gap: str) -> list[Text]:
    """Put parts side by side, and start a new line for a part that does not fit."""
    lines = [line()]
    for part in parts:
        if lines[-1] and lines[-1].cell_len + len(gap) + part.cell_len > width:
            lines.append(line())
        lines[-1] += line(gap if lines[-1] else "") + part
    return lines
