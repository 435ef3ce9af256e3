"""The `hashfleet reset` command, which restores cards' original settings."""

import sys

import typer

from hashfleet.application import examples
from hashfleet.display import plain
from hashfleet.failures import CommandError
from hashfleet.options import DEFAULT_STATE_DIR, StateDirOption

RESET_EXAMPLES = examples("hashfleet reset", "hashfleet reset --state-dir /var/lib/hashfleet")


def reset(state_dir: StateDirOption = DEFAULT_STATE_DIR) -> None:
    """Put back the hardware settings that an agent changed and could not restore."""
    from hashfleet_agent.hardware.restoring import reset_cards

    restoration = reset_cards(state_dir)
    for line in restoration.done:
        print(plain(line))
    if restoration.failed:
        raise CommandError("\n".join(restoration.failed))
    if not restoration.done:
        print(f"Nothing to put back: no agent has left changed settings in {state_dir}.", file=sys.stderr)


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=RESET_EXAMPLES)(reset)
