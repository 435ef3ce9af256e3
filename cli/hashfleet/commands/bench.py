"""`hashfleet bench`."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.bench_options import bench_order
from hashfleet.bench_rows import figures_row, print_figures
from hashfleet.device_options import AlgorithmOption, BackendOption, KnobOption, parse_knobs
from hashfleet.display import rate
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, print_rows
from hashfleet.option_groups import option_group
from hashfleet.options import DevicesOption
from hashfleet_agent.hardware import locks
from hashfleet_agent.hardware.inventory import find_cards
from hashfleet_agent.measuring.local import (
    BenchResult,
    Setup,
    ThisBuild,
    Variant,
    choose_devices,
    run_bench,
    warn_of_other_processes,
)
from hashfleet_agent.measuring.other_build import OtherBuild
from hashfleet_agent.measuring.windows import combined
from hashfleet_kernels.registry import choose
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement

log = logging.getLogger(__name__)

BENCH_EXAMPLES = examples(
    "hashfleet bench --algorithm quantus",
    "hashfleet bench --algorithm zclassic --windows 3 --window 5s --profile",
    "hashfleet bench --algorithm decred --knob group_size=128 --compare group_size=256",
    "hashfleet bench --algorithm decred --against /opt/hashfleet-old/bin/hashfleet",
)

_COLUMNS = (Column("address"), Column("model"), Column("variant"))
_KERNEL_COLUMNS = (
    Column("address"),
    Column("variant"),
    Column("kernel"),
    Column("launch_ms", "a launch", lambda row: f"{row['launch_ms']:.3f} ms"),
    Column("share", render=lambda row: f"{row['share']:.1%}"),
)


def _setup(
    algorithm: AlgorithmOption,
    backend: BackendOption = None,
    knob: KnobOption = None,
    launch_ms: Annotated[
        float | None,
        typer.Option(
            min=0.1, max=1000, help="The length of a launch, in milliseconds.", show_default="as in mining"
        ),
    ] = None,
    solo: Annotated[bool, typer.Option("--solo", help="Use work as a node gives it, not a pool.")] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each kernel.")] = False,
) -> Setup:
    chosen = choose(algorithm).algorithm
    return Setup(chosen.name, backend, parse_knobs("--knob", knob, chosen), launch_ms, solo, profile)


@option_group("setup", _setup)
@option_group("order", bench_order)
def bench(
    setup: Setup,
    order: BenchOrder,
    devices: DevicesOption = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="Take turns with these knobs, laid over those of --knob."),
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Take turns with another installed hashfleet.")
    ] = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Measure this host's cards, all at once, and check their results on the CPU. Pauses the local agent."""
    compared = parse_knobs("--compare", compare, choose(setup.algorithm).algorithm)
    other_builds = [OtherBuild(against, setup, order)] if against else []
    setups = {"base" if compared or against else "": setup}
    if compared:
        name = ",".join(f"{knob}={value}" for knob, value in compared.items())
        setups[name] = replace(setup, knobs={**setup.knobs, **compared})
    cards = {card.info.address: card for card in find_cards()}
    chosen = asyncio.run(choose_devices(list(cards.values()), devices, setup.backend))
    subjects = {device: cards.get(device.address) for device in chosen}
    own_builds = [ThisBuild(name, VERSION, each, order, subjects) for name, each in setups.items()]
    variants: list[Variant] = [*own_builds, *other_builds]
    with locks.bench_lock(lambda: log.info("waiting for another bench on this host")), locks.hold() as paused:
        if paused:
            log.info("the agent on this host is paused until the bench ends")
        for card in filter(None, subjects.values()):
            warn_of_other_processes(card)
        log.info("measuring %s on %s", setup.algorithm, ", ".join(device.address for device in chosen))
        results = asyncio.run(run_bench(variants, chosen, order.windows, _log_window))
    _report(results, output_format)


def _label(result: BenchResult) -> str:
    variant = result.variant.name
    return result.device.address + (f" ({variant})" if variant else "")


def _log_window(result: BenchResult) -> None:
    window = result.windows[-1]
    log.info(
        "%s: window %d: %s",
        _label(result),
        len(result.windows),
        rate(window.window_rates[0], window.unit),
    )


def _report(results: Sequence[BenchResult], output_format: Format) -> None:
    bases = {each.device: each for each in reversed(results)}
    rows = [_row(each, bases[each.device]) for each in results]
    print_figures(rows, _COLUMNS, output_format)
    if output_format is Format.TABLE and (kernels := [each for row in rows for each in _kernel_rows(row)]):
        print()
        print_rows(kernels, [each for each in _KERNEL_COLUMNS if kernels[0][each.key] != ""], output_format)
    failures = [
        f"{_label(result)}: {row['error'] or 'parity failed: ' + row['parity_fault']}"
        for result, row in zip(results, rows, strict=True)
        if row["error"] or row["parity_fault"]
    ]
    if failures:
        raise CommandError("\n".join(failures))


def _row(result: BenchResult, base: BenchResult) -> Row:
    device = result.device
    # Each window is set against its neighbour in time, which had the same heat and the same other load.
    pairs = zip(result.windows, base.windows, strict=False) if result is not base else ()
    ratios = [own.window_rates[0] / other.window_rates[0] for own, other in pairs if other.window_rates[0]]
    return {
        "address": device.address,
        "model": device.model,
        "driver": device.driver,
        "version": result.variant.version,
        "variant": result.variant.name,
        **figures_row(combined(result.windows) if result.windows else Measurement()),
        "relative_rate": median(ratios) if ratios else None,
        "error": result.error,
    }


def _kernel_rows(row: Row) -> list[Row]:
    total_s = sum(row["kernel_s"].values())
    return [
        {**row, "kernel": name, "launch_ms": 1000 * seconds / row["launches"], "share": seconds / total_s}
        for name, seconds in row["kernel_s"].items()
    ]
