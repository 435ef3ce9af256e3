"""The `hashfleet bench` command, which measures this host's cards."""

import asyncio
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.bench_options import BRIEF_WINDOWS, USUAL_WINDOWS, WarmUpOption, bench_order, window_seconds
from hashfleet.bench_report import markdown_report
from hashfleet.bench_rows import figures_row, print_figures
from hashfleet.device_options import BackendOption, KnobOption, parse_knobs
from hashfleet.display import rate
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, print_rows
from hashfleet.options import DevicesOption, option_group
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.hardware import locks
from hashfleet_agent.hardware.card import Card
from hashfleet_agent.hardware.inventory import find_cards
from hashfleet_agent.measuring.local import (
    BenchResult,
    Setup,
    ThisBuild,
    Variant,
    choose_devices,
    measure_bandwidths,
    one_of_each_model,
    run_bench,
    warn_of_other_processes,
)
from hashfleet_agent.measuring.other_build import OtherBuild
from hashfleet_agent.measuring.windows import combined
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.registry import ALGORITHMS, choose
from hashfleet_proto.protocol import MOST_WINDOWS, VERSION
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement

log = logging.getLogger(__name__)

BENCH_EXAMPLES = examples(
    "hashfleet bench --algorithm quantus",
    "hashfleet bench --algorithm all --report report.md",
    "hashfleet bench --algorithm zclassic --windows 3 --window 5s --profile",
    "hashfleet bench --algorithm decred --knob group_size=128 --compare group_size=256",
    "hashfleet bench --algorithm decred --against /opt/hashfleet-old/bin/hashfleet",
)

_ALL = "all"
_COLUMNS = (Column("address"), Column("model"), Column("variant"))
_KERNEL_COLUMNS = (
    Column("address"),
    Column("variant"),
    Column("algorithm"),
    Column("kernel"),
    Column("launch_ms", "a launch", lambda row: f"{row['launch_ms']:.3f} ms"),
    Column("share", render=lambda row: f"{row['share']:.1%}"),
)


def _setups(
    algorithm: Annotated[str, typer.Option(metavar="NAME", help="An algorithm, a coin, or all.")],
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
) -> list[Setup]:
    is_all = algorithm.strip().lower() == _ALL
    if is_all and knob:
        raise CommandError("--knob needs one algorithm, since each has its own knobs", status=2)
    return [
        Setup(each.name, backend, parse_knobs("--knob", knob, each), launch_ms, solo, profile)
        for each in (ALGORITHMS.values() if is_all else [choose(algorithm).algorithm])
    ]


@option_group("setups", _setups)
def bench(
    setups: list[Setup],
    windows: Annotated[
        int | None,
        typer.Option(
            min=1, max=MOST_WINDOWS, help="How many windows to time.", show_default="5, or 3 for all"
        ),
    ] = None,
    window: Annotated[
        float | None,
        typer.Option(
            parser=window_seconds(),
            metavar="TIME",
            help="The length of each window.",
            show_default="30s, or 10s for all",
        ),
    ] = None,
    warm_up: WarmUpOption = None,
    devices: DevicesOption = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="Take turns with these knobs, laid over those of --knob."),
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Take turns with another installed hashfleet.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write a Markdown table that holds nothing personal."),
    ] = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Measure this host's cards, all at once, and check their results on the CPU. Pauses the local agent."""
    is_all = len(setups) > 1
    if (is_all or report) and (compare or against):
        raise CommandError("--compare and --against need one algorithm, and no --report", status=2)
    if report:
        _check_writable(report)
    default_windows, default_window_s = BRIEF_WINDOWS if is_all else USUAL_WINDOWS
    order = bench_order(windows or default_windows, window or default_window_s, warm_up)
    compared = parse_knobs("--compare", compare, ALGORITHMS[setups[0].algorithm])
    other_builds = [OtherBuild(against, setups[0], order)] if against else []
    cards = {card.info.address: card for card in find_cards()}
    chosen = asyncio.run(choose_devices(list(cards.values()), devices, setups[0].backend))
    if is_all or report:
        chosen = one_of_each_model(chosen)
    subjects = {device: cards.get(device.address) for device in chosen}
    with locks.bench_lock(lambda: log.info("waiting for another bench on this host")), locks.hold() as paused:
        if paused:
            log.info("the agent on this host is paused until the bench ends")
        for card in filter(None, subjects.values()):
            warn_of_other_processes(card)
        bandwidths = asyncio.run(measure_bandwidths(chosen)) if report else {}
        rows: list[Row] = []
        try:
            for setup in setups:
                rows += _measure(setup, order, subjects, compared, other_builds)
                # A later algorithm may take the host down. A pipe cannot be rewritten, so it has to wait.
                if report and setup is not setups[-1] and (report.is_file() or not report.exists()):
                    with suppress(OSError):
                        _write_report(report, markdown_report(rows, bandwidths, order))
        finally:
            # An interrupted bench still gives the rows that it has finished.
            if rows:
                _print(rows, output_format)
            if rows and report:
                _hand_in_report(report, markdown_report(rows, bandwidths, order))
    if failed := [row for row in rows if row["error"] or row["parity_fault"]]:
        raise CommandError("\n".join(_failure(row, names_algorithm=is_all) for row in failed))


def _measure(
    setup: Setup,
    order: BenchOrder,
    subjects: Mapping[DiscoveredDevice, Card | None],
    compared: KnobValues,
    other_builds: Sequence[OtherBuild],
) -> list[Row]:
    """Bench one algorithm, and return a row for each device and variant."""
    variants: list[Variant] = [
        ThisBuild("base" if compared or other_builds else "", VERSION, setup, order, subjects)
    ]
    if compared:
        name = ",".join(f"{knob}={value}" for knob, value in compared.items())
        changed = replace(setup, knobs={**setup.knobs, **compared})
        variants.append(ThisBuild(name, VERSION, changed, order, subjects))
    log.info("measuring %s on %s", setup.algorithm, ", ".join(device.address for device in subjects))
    results = asyncio.run(run_bench([*variants, *other_builds], list(subjects), order.windows, _log_window))
    bases = {each.device: each for each in reversed(results)}
    return [_row(each, bases[each.device], setup.algorithm) for each in results]


def _check_writable(report: Path) -> None:
    """Refuse a bad path now, and not after minutes of measuring. An existing file stays as it is."""
    is_new = not os.path.lexists(report)
    try:
        report.open("a").close()
        if is_new:
            report.unlink()
    except OSError as error:
        raise CommandError(f"cannot write --report {report}: {error.strerror}", status=2) from None


def _write_report(report: Path, text: str) -> None:
    with report.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        if report.is_file():
            os.fsync(file.fileno())


def _hand_in_report(report: Path, text: str) -> None:
    try:
        _write_report(report, text)
    except OSError as error:
        raise CommandError(f"cannot write --report {report}: {error.strerror}") from None
    log.info("wrote %s. Nothing was sent anywhere; post it if you like", report)


def _label(address: str, variant: str) -> str:
    return f"{address} ({variant})" if variant else address


def _log_window(result: BenchResult) -> None:
    window = result.windows[-1]
    log.info(
        "%s: window %d: %s",
        _label(result.device.address, result.variant.name),
        len(result.windows),
        rate(window.window_rates[0], window.unit),
    )


def _print(rows: Sequence[Row], output_format: Format) -> None:
    print_figures(rows, _COLUMNS, output_format)
    if output_format is Format.TABLE and (kernels := [each for row in rows for each in _kernel_rows(row)]):
        print()
        print_rows(kernels, [each for each in _KERNEL_COLUMNS if kernels[0][each.key] != ""], output_format)


def _failure(row: Row, *, names_algorithm: bool) -> str:
    label = _label(row["address"], row["variant"] or (row["algorithm"] if names_algorithm else ""))
    return f"{label}: {row['error'] or 'parity failed: ' + row['parity_fault']}"


def _row(result: BenchResult, base: BenchResult, algorithm: str) -> Row:
    device = result.device
    # Compare each window with the one measured next to it, since both had the same heat and background load.
    pairs = zip(result.windows, base.windows, strict=False) if result is not base else ()
    ratios = [own.window_rates[0] / other.window_rates[0] for own, other in pairs if other.window_rates[0]]
    return {
        "address": device.address,
        "model": device.model,
        "driver": device.driver,
        "version": result.variant.version,
        "variant": result.variant.name,
        **figures_row(combined(result.windows) if result.windows else Measurement(algorithm=algorithm)),
        "relative_rate": median(ratios) if ratios else None,
        "error": result.error,
    }


def _kernel_rows(row: Row) -> list[Row]:
    total_s = sum(row["kernel_s"].values())
    return [
        {**row, "kernel": name, "launch_ms": 1000 * seconds / row["launches"], "share": seconds / total_s}
        for name, seconds in row["kernel_s"].items()
    ]


def add_commands(app: typer.Typer) -> None:
    app.command(epilog=BENCH_EXAMPLES)(bench)
