"""Listings as tables, JSON and CSV, and where they are written to."""

import csv
import io
import json
import os
import signal
import subprocess
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from hashfleet.ctl.fleet import DEVICE_COLUMNS
from hashfleet.ctl.main import app
from hashfleet.listing import Column, Format, print_rows
from hashfleet_coordinator.queries.rows import device_row
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from tests.support.fleet import COORDINATORCTL, run
from tests.support.waiting import DEADLINE_S, wait_until

COLUMNS = (Column("name"), Column("offset_mhz", "offset"))


@pytest.fixture
def listed(capsys):
    def print_names(names, output_format, **others):
        print_rows(({"name": name, "offset_mhz": -50, **others} for name in names), COLUMNS, output_format)
        return capsys.readouterr().out

    return print_names


def test_a_table_lines_up_wide_characters_and_shows_control_characters(listed):
    assert listed(["矿机", "\x1b[2J\n", None], Format.TABLE).splitlines() == [
        "NAME       OFFSET",
        "矿机       -50",
        r"\x1b[2J\n  -50",
        "-          -50",
    ]


def test_json_keeps_every_key_and_every_character(listed):
    output = listed(["\x1b\x9b\n", None], Format.JSON, time=datetime(2030, 1, 2, tzinfo=UTC))
    rest = {"offset_mhz": -50, "time": "2030-01-02T00:00:00+00:00"}
    assert json.loads(output) == [{"name": "\x1b\x9b\n", **rest}, {"name": None, **rest}]
    assert output.isascii()


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((formula, f"'{formula}") for formula in ("=1+1", "+1", "-1+1", "@SUM(A1)", "  =1")),
        ("\t=1", r"\t=1"),
        ("a\r\n=1", r"a\r\n=1"),
        ('a,"=1"', 'a,"=1"'),
        (None, ""),
    ],
)
def test_csv_holds_no_formula_and_keeps_numbers(listed, name, cell):
    assert list(csv.reader(io.StringIO(listed([name], Format.CSV)))) == [
        ["name", "offset_mhz"],
        [cell, "-50"],
    ]


def test_the_devices_table_says_why_a_card_is_not_on_its_best_backend(capsys):
    view = DeviceView(backend="opencl", detail={"backend_reason": "install hashfleet[cuda]"})
    print_rows([device_row(view)], DEVICE_COLUMNS, Format.TABLE)
    assert "install hashfleet[cuda]" in capsys.readouterr().out


def test_empty_listings(listed):
    assert [listed([], each) for each in Format] == ["NAME  OFFSET\n", "[]\n", "name,offset_mhz\n"]


def start(coordinator, *words, stdout):
    command = [*COORDINATORCTL, "--state-dir", coordinator.state_dir, *words]
    return subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True)


def test_watch_lists_again_until_ctrl_c(shared_coordinator):
    with start(shared_coordinator, "tokens", "list", "--watch", stdout=subprocess.PIPE) as watching:
        try:
            assert watching.stdout.readline().startswith("NAME")
            shared_coordinator.ctl("tokens", "create", "latecomer")
            assert any(line.startswith("latecomer") for line in watching.stdout)
        finally:
            watching.send_signal(signal.SIGINT)
        assert (watching.communicate(timeout=DEADLINE_S)[1], watching.returncode) == ("", 0)


@pytest.mark.parametrize("listing", ["agents", "devices"])
def test_a_watch_of_several_rigs_waits_for_a_coordinator_that_is_down(fleet, listing):
    coordinator = fleet.coordinator()
    coordinator.stop()
    with start(coordinator, listing, "rig1,rig2", "--watch", stdout=subprocess.DEVNULL) as watching:
        try:
            assert "trying again" in watching.stderr.readline()
        finally:
            watching.kill()


def test_watch_outlasts_its_coordinator_and_finds_it_on_another_port(fleet):
    first = fleet.coordinator()
    with start(first, "events", "--watch", stdout=subprocess.PIPE) as watching:
        try:
            assert watching.stdout.readline().startswith("TIME")
            first.stop()
            assert "trying again" in watching.stderr.readline()
            port = fleet.coordinator().address.partition(":")[2]
            assert any(f"listening on 127.0.0.1:{port}" in line for line in watching.stdout)
        finally:
            watching.send_signal(signal.SIGINT)
        assert (watching.communicate(timeout=DEADLINE_S)[1], watching.returncode) == ("", 0)


@pytest.mark.parametrize(
    ("listing", "field"),
    [
        ("agents", "devices_mining"),
        ("devices", "claimed_rate"),
        ("leases", "last"),
        ("benchmarks", "window_rates"),
    ],
)
def test_an_empty_csv_listing_names_the_fields_that_its_table_leaves_out(shared_coordinator, listing, field):
    words = ["--state-dir", str(shared_coordinator.state_dir), listing, "--format", "csv"]
    (header,) = csv.reader(CliRunner().invoke(app, words, catch_exceptions=False).stdout.splitlines())
    assert field in header


@pytest.mark.parametrize("flags", [(), ("--watch",)])
def test_a_closed_pipe_ends_a_listing_quietly(shared_coordinator, flags):
    reader, writer = os.pipe()
    os.close(reader)
    listing = start(shared_coordinator, "pools", *flags, stdout=writer)
    os.close(writer)
    assert (listing.communicate(timeout=DEADLINE_S)[1], listing.returncode) == ("", 1)


def test_a_full_disk_is_named(shared_coordinator):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        listing = start(shared_coordinator, "pools", stdout=full)
    assert (
        listing.communicate(timeout=DEADLINE_S)[1]
        == "error: cannot write the output: No space left on device\n"
    )
    assert listing.returncode == 1


def test_variables_meant_for_a_coordinator_or_an_agent_do_no_harm(shared_coordinator):
    env = os.environ | {
        "HASHFLEET_COORDINATOR": f"{shared_coordinator.address},{shared_coordinator.address}",
        "HASHFLEET_TOKEN_FILE": str(shared_coordinator.admin_token),
        "HASHFLEET_POOL": "practice://local",
        "HASHFLEET_FORMAT": "JSON",
    }
    wait_until(lambda: shared_coordinator.listing("events"), "the first event")
    assert "coordinator-started" in run(*COORDINATORCTL, "events", env=env).stdout
    refusal = run(*COORDINATORCTL, "tokens", "revoke", env=env | {"HASHFLEET_AGENT": "rig"})
    assert refusal.returncode == 2
