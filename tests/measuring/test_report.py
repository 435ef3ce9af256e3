"""`hashfleet bench --algorithm all --report FILE`."""

import json
import socket

import pytest
import typer
from typer.testing import CliRunner

from hashfleet.bench_report import markdown_report
from hashfleet.bench_rows import figures_row
from hashfleet.commands import bench
from hashfleet_agent.measuring.runner import Bandwidth
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement
from tests.support.requirements import REPOSITORY


def table(text):
    lines = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]


@pytest.mark.daemon
def test_every_algorithm_is_run_on_one_card_of_each_model(tmp_path, monkeypatch):
    cards, report = {"0000:01:00.0": "", "0000:02:00.0": "abort"}, tmp_path / "report.md"
    (tmp_path / "cards").write_text(json.dumps(cards))
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/support/stand_in_cuda"))
    monkeypatch.setenv("STAND_IN_CUDA_CARDS", str(tmp_path / "cards"))
    names = ["decred", "equihash-48-5"]
    monkeypatch.setattr(bench, "ALGORITHMS", {name: ALGORITHMS[name] for name in names})
    app = typer.Typer()
    app.command()(bench.bench)
    flags = ["--windows", "1", "--window", "0.1s", "--devices", ",".join(cards), "--report", str(report)]
    result = CliRunner().invoke(app, ["--algorithm", "All", *flags], catch_exceptions=False)
    assert result.exit_code == 0
    decred, equihash = table(text := report.read_text())
    assert [(row["Algorithm"], row["Parity"]) for row in (decred, equihash)] == [
        (name, "ok") for name in names
    ]
    assert (decred["Model"], decred["Sol/s per GB/s"]) == ("Stand-in", "-")
    assert "group_size=" in decred["Form"]
    assert equihash["Sol/s per GB/s"].endswith("GB/s, measured)")
    assert not [each for each in ("01:00", f" {socket.gethostname()} ", str(tmp_path)) if each in text]


@pytest.mark.daemon
def test_an_interrupted_bench_keeps_its_finished_rows(tmp_path, monkeypatch):
    report, measure, left_by_a_kill = tmp_path / "report.md", bench._measure, []

    def measure_only_the_first(setup, *arguments):
        if setup.algorithm == "decred":
            return measure(setup, *arguments)
        left_by_a_kill.append(report.read_text())
        raise KeyboardInterrupt

    monkeypatch.setattr(bench, "ALGORITHMS", {name: ALGORITHMS[name] for name in ("decred", "quantus")})
    monkeypatch.setattr(bench, "_measure", measure_only_the_first)
    app = typer.Typer()
    app.command()(bench.bench)
    flags = ["--windows", "1", "--window", "0.1s", "--devices", "cpu", "--report", str(report)]
    result = CliRunner().invoke(app, ["--algorithm", "all", *flags])
    assert result.exit_code != 0
    assert "decred" in result.stdout
    for text in (*left_by_a_kill, report.read_text()):
        assert [(row["Algorithm"], row["Parity"]) for row in table(text)] == [("decred", "ok")]


def test_a_row_has_the_rated_bandwidth_keeps_a_drivers_text_as_text_and_leaves_errors_out():
    measured = Measurement(
        algorithm="equihash-192-7",
        unit="solutions",
        backend="cuda",
        knobs={"bucket_bits": 13, "reserve_memory_mb": 256},
        window_rates=[56],
        power_w=151.2,
        power_limit_w=180,
        memory_clock_mhz=14_000,
    )
    card = {"address": "0000:01:00.0", "model": "RTX|<b>\n", "driver": "/home/ann/bin/580.1"}
    rows = [
        {**card, **figures_row(measured), "error": ""},
        {**card, **figures_row(Measurement(algorithm="quantus")), "error": "cannot read /home/ann/x"},
    ]
    text = markdown_report(rows, {card["address"]: Bandwidth(400, 128)}, BenchOrder(windows=3, window_s=10))
    good, failed = table(text)
    assert list(good.values()) == [
        r"RTX\|\<b\>\\n",
        "580.1",
        "equihash-192-7",
        "180 W",
        "56 Sol/s",
        "151 W",
        "ok",
        "`cuda bucket_bits=13`",
        "0.1250 (of 448 GB/s)",
    ]
    assert (failed["Algorithm"], failed["Parity"]) == ("quantus", "did not finish")
    assert "ann" not in text
