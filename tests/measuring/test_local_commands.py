"""`hashfleet bench` and `hashfleet solve`, on the CPU."""

import json
import os
import sys
from pathlib import Path
from statistics import median

import pytest

from hashfleet import main
from tests.support.equihash_vectors import algorithm_of, cases_with
from tests.support.fleet import HASHFLEET, run

QUICK = ("--window", "0.1s", "--warm-up", "0")


@pytest.mark.daemon
def test_a_bench_gives_its_figures_and_names_other_processes(host):
    host.add_nvidia("cpu", processes="4242 50")
    flags = ("--algorithm", "equihash48_5", "--windows", "3", "--profile", "--format", "json")
    result = run(*HASHFLEET, "bench", *QUICK, *flags, env=host.environment)
    assert result.returncode == 0, result.stderr
    [row] = json.loads(result.stdout)
    assert len(row["window_rates"]) == 3
    assert row["rate"] == median(row["window_rates"])
    assert (row["parity"], row["hits_checked"]) == ("ok", row["work"])
    assert row["solutions_per_nonce"] == row["work"] / row["positions"]
    assert (row["power_w"], row["power_limit_w"], row["core_clock_mhz"]) == (300, 450, 2500)
    assert row["rate_per_watt"] == row["rate"] / 300
    assert row["kernel_s"]["leaves"] > 0
    assert "so the CPU is used" in result.stderr
    assert "other processes (4242)" in result.stderr


@pytest.mark.daemon
def test_a_bench_stops_on_a_card_that_is_too_hot(host):
    host.add_nvidia("cpu", temperature_c=110)
    result = run(*HASHFLEET, "bench", "--algorithm", "decred", "--window", "10m", env=host.environment)
    assert result.returncode == 1
    assert "its core temperature reached 88 °C" in result.stdout + result.stderr


@pytest.mark.daemon
def test_contenders_take_turns_and_a_failed_parity_fails_the_command(tmp_path):
    """The other build is this one, with its second answer spoilt."""
    other = tmp_path / "hashfleet"
    other.write_text(
        f"""#!/bin/sh
if [ -e {tmp_path}/answer ]; then sed 's/"parity_fault": ""/"parity_fault": "spoilt"/' {tmp_path}/answer
else {sys.executable} -m hashfleet "$@" | tee {tmp_path}/answer; fi
"""
    )
    other.chmod(0o755)
    flags = ("--algorithm", "decred", "--windows", "2", "--compare", "group_size=64", "--against", tmp_path)
    result = run(*HASHFLEET, "bench", *QUICK, *flags, "--devices", "cpu", "--format", "json")
    base, compared, against = json.loads(result.stdout)
    assert base["knobs"]["group_size"] != compared["knobs"]["group_size"] == 64
    ratios = [
        own / theirs for own, theirs in zip(compared["window_rates"], base["window_rates"], strict=True)
    ]
    assert (base["relative_rate"], compared["relative_rate"]) == (None, median(ratios))
    turns = [line.split("(")[1].split(")")[0] for line in result.stderr.splitlines() if "): window" in line]
    names = [base["variant"], compared["variant"], against["variant"]]
    assert turns == names + names[::-1]
    assert [row["parity"] for row in (base, compared, against)] == ["ok", "ok", "failed"]
    assert result.returncode == 1
    assert "parity failed: in window 2, spoilt" in result.stderr


@pytest.mark.daemon
def test_a_card_that_fails_does_not_stop_the_others(tmp_path):
    cards = {"0000:01:00.0": "", "0000:02:00.0": "abort", "0000:03:00.0": "memory"}
    (tmp_path / "cards").write_text(json.dumps(cards))
    stand_in = Path(__file__).parents[1] / "support/stand_in_cuda"
    env = os.environ | {"PYTHONPATH": str(stand_in), "STAND_IN_CUDA_CARDS": str(tmp_path / "cards")}
    flags = ("--algorithm", "decred", "--windows", "1", "--devices", ",".join(cards))
    result = run(*HASHFLEET, "bench", *QUICK, *flags, env=env)
    assert result.returncode == 1
    assert "ok (" in result.stdout.splitlines()[1]
    assert (
        "0000:02:00.0: the measuring process exited with status 134: the driver's last words" in result.stderr
    )
    assert "0000:03:00.0: 5,000 bytes of device memory are wanted" in result.stderr


@pytest.mark.daemon
def test_solve_prints_the_listed_solutions():
    cases = [case for case in cases_with("solutions") if algorithm_of(case).name == "equihash-48-5"]
    case = max(cases, key=lambda case: len(case["solutions"]))
    flags = ("--header", f" 0x{case['header'].upper()}\r\n", "--personalization", case["personal"])
    result = run(*HASHFLEET, "solve", "--algorithm", "equihash-48-5", "--devices", "cpu", *flags)
    assert sorted(result.stdout.split()) == sorted(case["solutions"]), result.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("bench --algorithm decred --knob group_size=big", "a name and a whole number"),
        ("bench --algorithm decred --against /nowhere", "is not a hashfleet command"),
        ("bench --algorithm all --knob group_size=64", "needs one algorithm"),
        ("bench --algorithm all --report /nowhere/report.md", "cannot write --report"),
        ("solve --algorithm decred --header 00", "has no solutions"),
        ("solve --algorithm zcash --header 0g", "pairs of hex digits"),
    ],
)
def test_bad_usage_is_named(command, cause, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["hashfleet", *command.split()])
    monkeypatch.setattr("hashfleet.application.start_logging", lambda: None)
    with pytest.raises(SystemExit) as ending:
        main.run()
    assert ending.value.code == 2
    assert cause in capsys.readouterr().err
