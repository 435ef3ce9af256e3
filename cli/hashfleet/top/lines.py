"""Lines of styled text. All text enters through here, so none is read as markup or as an escape."""

from collections.abc import Iterable

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from hashfleet.display import plain

GOOD, WARNING, BAD, FAINT, HEADING = "green", "yellow", "red", "dim", "bold cyan"


def line(*parts: str | tuple[str, str]) -> Text:
    """Each part is text, or text and its style."""
    text = Text(no_wrap=True, overflow="ellipsis")
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        text.append(plain(words), style)
    return text


def fitted(text: str, width: int, *, keep_end: bool = False) -> str:
    """Exactly `width` cells wide."""
    text = plain(text)
    if cell_len(text) <= width or width < 1:
        return set_cell_size(text, max(width, 0))
    return (
        "…" + set_cell_size(text[::-1], width - 1)[::-1] if keep_end else set_cell_size(text, width - 1) + "…"
    )


def block(lines: Iterable[Text], width: int) -> Text:
    """Lines are cut at `width`, never wrapped."""
    cut = [each.copy() for each in lines]
    for each in cut:
        each.truncate(width, overflow="ellipsis")
    return Text("\n", no_wrap=True).join(cut)
