"""The `hashfleet import` command, which converts another miner's settings to a fleet file."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hashfleet.application import examples
from hashfleet.display import plain

if TYPE_CHECKING:
    from hashfleet.importing.draft import ImportDraft

_LARGEST_FILE_BYTES = 64 * 1024

IMPORT_EXAMPLES = examples(
    "hashfleet import -- lolMiner --coin ZCL --pool pool.example:3333 --user t1Example.rig1 > fleet.yaml",
    "hashfleet import mine.bat > fleet.yaml",
    "hashfleet import flight-sheet.json nvidia-oc.conf --wallet t1Example --agent rig1 > fleet.yaml",
)


def import_settings(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE... | -- MINER ARGS...",
            show_default=False,
            help="A .sh or .bat file, a Hive OS flight sheet or overclock file, or a miner's command line.",
        ),
    ],
    wallet: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Your address, for a flight sheet's %WAL%.")
    ] = None,
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", envvar="HASHFLEET_IMPORT_AGENT", help="Give the card settings to this rig only."
        ),
    ] = None,
) -> None:
    """Print a fleet file with the settings of lolMiner, SRBMiner, miniZ, GMiner or Hive OS."""
    from hashfleet_coordinator.config.fleetfile.writing import keys_to_yaml

    draft = read_sources(sources)
    keys = draft.fleet_file(wallet, agent)
    print(keys_to_yaml(keys), end="")
    for note in dict.fromkeys(draft.notes):
        print(f"note: {plain(note)}", file=sys.stderr)


def read_sources(sources: Sequence[str]) -> "ImportDraft":
    """Read a miner's command line, or else each of the named files."""
    from hashfleet.importing import hive, miners, scripts
    from hashfleet.importing.draft import ImportDraft, refusal

    draft = ImportDraft()
    program = sources[0]
    words = [_as_typed(word) for each in sources[1:] for word in each.split("\N{NO-BREAK SPACE}")]
    if any(word.startswith("-") for word in words):
        if not (miner := miners.miner_named(program)):
            raise refusal(f"Hashfleet can read the flags of {miners.MINER_NAMES}, but not of {program}")
        miners.read_arguments(miner, words, draft)
        return draft
    overclocks = []
    for name in sources:
        if " -" in _as_typed(name) and not os.path.lexists(name):
            # This is a whole command line in quotes.
            scripts.read_script(scripts.parse_script(_as_typed(name), "line.sh"), "that line", draft)
            continue
        text = _as_typed(_read_text(Path(name)))
        if text.lstrip().startswith("{"):
            hive.read_flight_sheet(text, name, draft)
            continue
        script = scripts.parse_script(text, name)
        if hive.is_overclock_file(script.variables) and not any(script.commands):
            overclocks.append((script.variables, name))
        else:
            scripts.read_script(script, name, draft)
    # Read Hive's overclock file last, because the miner's own values override it.
    for variables, name in overclocks:
        hive.read_overclock(variables, name, draft)
    return draft


def _as_typed(text: str) -> str:
    """Undo what a web page does to a command: no-break spaces, and a long dash for a flag's two hyphens."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    return re.sub(r"(?<!\S)[\N{EN DASH}\N{EM DASH}]-?(?=[A-Za-z])", "--", text)


def _read_text(path: Path) -> str:
    from hashfleet.importing.draft import refusal

    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise refusal(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE_BYTES:
        raise refusal(
            f"{path} is over the limit of 64 KiB; give the script or the flight sheet, not the miner"
        )
    if b"\0" in data:
        raise refusal(f"{path} is not UTF-8 text; save it as UTF-8, which Notepad offers under Save As")
    # A comment in an old Windows code page does no harm, and a damaged value is refused later.
    return data.decode("utf-8-sig", errors="replace")


def add_commands(app: typer.Typer) -> None:
    app.command("import", epilog=IMPORT_EXAMPLES)(import_settings)
