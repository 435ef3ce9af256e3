"""The `hashfleet doctor` command, which checks drivers, permissions and cards."""

import asyncio
from typing import Annotated

import typer

from hashfleet import display
from hashfleet.application import examples
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, print_rows
from hashfleet.options import DEFAULT_STATE_DIR, DevicesOption, StateDirOption
from hashfleet_agent.diagnosis import CheckResult, Finding, diagnose
from hashfleet_kernels.registry import choose

DOCTOR_EXAMPLES = examples("hashfleet doctor", "hashfleet doctor --algorithm decred --devices 0")

COLUMNS = (Column("check"), Column("result"), Column("detail"))


def doctor(
    algorithm: Annotated[str, typer.Option(metavar="NAME", help="The algorithm to self-test.")] = "quantus",
    devices: DevicesOption = None,
    state_dir: StateDirOption = DEFAULT_STATE_DIR,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Check drivers and permissions, self-test every card, and say what to fix."""
    chosen = choose(algorithm).algorithm
    findings = asyncio.run(diagnose(chosen, devices, state_dir))
    print_rows([_row(finding, chosen.unit) for finding in findings], COLUMNS, output_format)
    if failed := [finding.check for finding in findings if finding.result is CheckResult.FAILED]:
        raise CommandError(f"these checks failed: {', '.join(failed)}")


def _row(finding: Finding, unit: str) -> Row:
    rate = f", at about {display.rate(finding.rate, unit)}" if finding.rate else ""
    return {"check": finding.check, "result": finding.result.value, "detail": finding.detail + rate}


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=DOCTOR_EXAMPLES)(doctor)
