"""The `hashfleet solve` command, which solves one Equihash header."""

import asyncio
import logging
from contextlib import closing
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.device_options import AlgorithmOption, BackendOption, KnobOption, parse_knobs
from hashfleet.failures import CommandError
from hashfleet.options import DevicesOption
from hashfleet_agent.hardware.inventory import find_cards
from hashfleet_agent.measuring.local import choose_devices
from hashfleet_agent.worker.loading import load_kernel
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.algorithm import Unit
from hashfleet_kernels.equihash.searcher import MOST_HEADER_BYTES
from hashfleet_kernels.registry import Choice, choose
from hashfleet_kernels.search.hits import Outcome, check_hits
from hashfleet_kernels.work import NO_BYTES, Work

log = logging.getLogger(__name__)

SOLVE_EXAMPLES = examples('hashfleet solve --algorithm zclassic --header "$(cat header.hex)"')


def solve(
    algorithm: AlgorithmOption,
    header: Annotated[str, typer.Option(metavar="HEX", help="The whole header, its nonce included.")],
    personalization: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The 8 characters, where no coin name gives them.")
    ] = None,
    devices: DevicesOption = None,
    backend: BackendOption = None,
    knob: KnobOption = None,
) -> None:
    """Print the Equihash solutions of one header, one a line, minimal-encoded and in hex."""
    choice = choose(algorithm)
    solver = choice.algorithm
    if solver.unit is not Unit.SOLUTIONS:
        raise CommandError(f"{solver.name} has no solutions; give one such as equihash-192-7", status=2)
    work = Work(_header(header), NO_BYTES, personalization=_personalization(personalization, choice))
    knobs = parse_knobs("--knob", knob, solver)
    device, *_ = asyncio.run(choose_devices(find_cards(), devices, backend))
    target = solver.target_for(1)
    config = KernelConfig(solver.name, backend or device.backends[0], knobs)
    with closing(load_kernel(device.address, config).searcher) as searcher:
        hits = check_hits(solver, work, target, searcher.submit(work, 0, 1, target).wait().hits)
    solutions = [each.proof.solution for each in hits if each.outcome is Outcome.GOOD]
    for solution in solutions:
        print(solution.hex())
    if wrong := len(hits) - len(solutions):
        raise CommandError(f"{device.address} also gave {wrong} wrong solutions; take back any overclock")
    if not solutions:
        log.info("no solution was found; some headers have none, so try another nonce")


def _header(text: str) -> bytes:
    try:
        header = bytes.fromhex("".join(text.split()).lower().removeprefix("0x"))
    except ValueError:
        raise CommandError("--header must be pairs of hex digits", status=2) from None
    if not 0 < len(header) <= MOST_HEADER_BYTES:
        raise CommandError(f"--header has {len(header)} bytes; give 1 to {MOST_HEADER_BYTES}", status=2)
    return header


def _personalization(text: str | None, choice: Choice) -> bytes:
    if text is None:
        return choice.personalization
    if not text.isascii() or len(text) != len(choice.personalization):
        raise CommandError(
            f"--personalization takes {len(choice.personalization)} ASCII characters", status=2
        )
    return text.encode()


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=SOLVE_EXAMPLES)(solve)
