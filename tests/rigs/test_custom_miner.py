"""The archive as a custom miner. Its scripts are called as Hive OS and mmpOS call them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from hashfleet.custom_miner import stats
from hashfleet.custom_miner.launch import FlightSheet, command_for, environment_for
from hashfleet.failures import CommandError
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.discovery.known_cards import KnownCards
from hashfleet_kernels.backends.base import Language
from hashfleet_proto.v1.local_pb2 import LocalReply
from tests.support.fleet import run
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.requirements import REPOSITORY
from tests.support.waiting import DEADLINE_S, wait_until

TOKEN = "hf1.0123456789abcdef.secret.ca"
SHEET = {
    "CUSTOM_URL": "pool.example:3333",
    "CUSTOM_TEMPLATE": "wallet.rig",
    "CUSTOM_PASS": "x",
    "CUSTOM_ALGO": "blake3-decred",
}
# Hive sources its settings without exporting them, sources h-config.sh in a function, and runs h-run.sh.
HIVE_START = """
. "$1"; generate() { . "$2/h-manifest.conf"; . "$2/h-config.sh"; }; generate "$@"
cd "$2" && "$2/h-run.sh"
"""
HIVE_STATS = 'set -eu; . "$1/h-stats.sh"; echo "[$khs, $stats]"'


@pytest.fixture
def miner(tmp_path, monkeypatch):
    """An unpacked archive, whose Python is this one."""
    folder = shutil.copytree(REPOSITORY / "archive/files", tmp_path / "custom/hashfleet", symlinks=True)
    (folder / "python").mkdir()
    (folder / "python/python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (folder / "python/python").chmod(0o755)
    monkeypatch.setenv("HASHFLEET_MINER_ROOT", str(tmp_path / "root"))
    monkeypatch.setenv("HASHFLEET_CPU_THREADS", "1")
    monkeypatch.setenv("HASHFLEET_WEB_LISTEN", "127.0.0.1:0")
    return folder


@contextmanager
def started(*command):
    """Run a command in a process group of its own, as in a terminal, and end it with Ctrl-C."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **output) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGINT)
            process.output = process.communicate(timeout=DEADLINE_S)[0]
            print(process.output)


def hive_start(miner, settings):
    (wallet_conf := miner.parents[1] / "wallet.conf").write_text(settings)
    return "bash", "-c", HIVE_START, "miner-run", wallet_conf, miner


def hive_stats(miner):
    return json.loads(run("bash", "-c", HIVE_STATS, "agent", miner).stdout)


@pytest.mark.daemon
def test_hive_mines_its_flight_sheet_alone_and_never_an_earlier_one(miner, tmp_path):
    files = set(miner.rglob("*"))
    assert hive_stats(miner) == [0, None]
    with running(Dcrpool(4_000_000)) as pool:
        settings = f"""
            WORKER_NAME="Rig 7" CUSTOM_URL={pool.url} CUSTOM_TEMPLATE="{pool.user}" CUSTOM_PASS='pa$$ word'
            CUSTOM_ALGO=blake3-decred CUSTOM_USER_CONFIG='--devices cpu\n--network "simnet"'
        """
        with started(*hive_start(miner, settings)) as hive:
            wait_until(lambda: pool.accepted or hive.poll() is not None, "a share")
            khs, figures = wait_until(lambda: (now := hive_stats(miner))[1]["ar"][0] and now, "its verdict")
            children = psutil.Process(hive.pid).children(recursive=True)
            assert "pa$$" not in str([child.cmdline() for child in children])
        assert {share.user for share in pool.accepted} == {pool.user}
        assert "pa$$ word" in str(pool.received)

    assert khs == pytest.approx(figures["hs"][0] / 1000)
    assert khs > 0
    assert figures.items() >= {"hs_units": "hs", "algo": "decred", "bus_numbers": [None]}.items()
    assert figures["ar"][0] <= len(pool.accepted)
    assert not psutil.wait_procs(children, DEADLINE_S)[1]
    log = (tmp_path / "root/var/log/miner/hashfleet/hashfleet.log").read_text()
    assert log == hive.output
    assert "Rig-7" in log
    assert "shares:" in log.splitlines()[-1] + log.splitlines()[-2]
    assert set(miner.rglob("*")) == files

    emptied = run(*hive_start(miner, "CUSTOM_ALGO=decred"))
    assert (emptied.returncode, "has no pool" in emptied.stdout) == (2, True)


def test_mmpos_joins_a_fleet_which_reads_its_log_and_then_retires_it(miner, fleet):
    with running(Dcrpool(4_000_000)) as pool:
        hub = fleet.coordinator("--config", fleet.fleet_file(pools={"main": pool.keys}))
        token = hub.join_token.read_text().strip()
        flags = ("--coin", "BTC", "--pool", hub.address, "--user", "w.rig", "--password", token)
        extra = ("--api-port", "4444", "--devices", "cpu", "--name", "rig")

        def with_a_share():
            figures = json.loads(run(miner / "mmp-stats.sh", 1, "miner.log").stdout)
            return figures if figures["shares"]["accepted"][0] else None

        with started(miner / "mmp-launch.sh", *flags, *extra) as mmpos:
            wait_until(lambda: pool.accepted or mmpos.poll() is not None, "a share")
            figures = wait_until(with_a_share, "its verdict")
            assert (figures["busid"], figures["hash"][0] > 0) == (["cpu"], True)
            log = hub.listing("agents", "logs", "rig")
            assert f"connected to the coordinator at {hub.address}" in [line["message"] for line in log]

            hub.ctl("agents", "remove", "rig")
            assert any("rig was removed from this fleet" in line for line in mmpos.stdout)
            assert hub.agents() == hub.devices() == []
    assert token not in str(log) + mmpos.output


def hive_command(home, **changes):
    words = command_for(FlightSheet.from_hive(SHEET | changes), home)
    index = words.index("--state-dir")
    return " ".join(words[:index] + words[index + 2 :]), Path(words[index + 1])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "--pool pool.example:3333 --algorithm blake3-decred --user wallet.rig"),
        ({"CUSTOM_URL": "a:1\r\nssl://b:2 "}, "--pool a:1 --pool ssl://b:2 --algorithm"),
        ({"CUSTOM_USER_CONFIG": "--algorithm=zcl"}, ":3333 --user wallet.rig --algorithm zcl"),
        ({"CUSTOM_USER_CONFIG": "--pool b:2 --user other"}, "--user wallet.rig --pool b:2 --user other"),
        ({"CUSTOM_USER_CONFIG": "--config /f.yaml"}, "up --no-cpu-fallback --config /f.yaml"),
        ({"CUSTOM_USER_CONFIG": f"\N{EM DASH}token {TOKEN}"}, "join-token --coordinator pool.example:3333"),
        ({"CUSTOM_PASS": TOKEN}, "join-token --coordinator pool.example:3333"),
        ({"CUSTOM_USER_CONFIG": f"--coordinator hub --token {TOKEN}"}, "join-token --coordinator hub"),
    ],
)
def test_a_flight_sheet_becomes_a_command(tmp_path, changes, expected):
    command, _ = hive_command(tmp_path, **changes)
    assert expected in command
    assert TOKEN not in command


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"CUSTOM_ALGO": ""}, "no algorithm"),
        ({"CUSTOM_TEMPLATE": "%WAL%.rig"}, "still holds %WAL%"),
        ({"CUSTOM_USER_CONFIG": "--allow-tuning"}, "OS sets clocks"),
        ({"CUSTOM_USER_CONFIG": "--state-dir=/var/old"}, "remove --state-dir"),
        ({"CUSTOM_USER_CONFIG": "--label 'a=b"}, "never closed"),
        ({"CUSTOM_USER_CONFIG": "--coordinator hub"}, "needs a join token"),
        ({"CUSTOM_PASS": TOKEN, "CUSTOM_URL": "stratum+tcp://pool.example:3333"}, "coordinator's HOST:PORT"),
    ],
)
def test_a_flight_sheet_that_cannot_work_is_refused(tmp_path, changes, cause):
    with pytest.raises(CommandError, match=cause):
        hive_command(tmp_path, **changes)


def test_mmpos_may_leave_a_value_out():
    sheet = FlightSheet.from_mmpos(["--pool", "a:1", "--password", "--api-port", "--devices", "0"])
    assert (sheet.pools, sheet.password, sheet.extra) == (["a:1"], "", ["--devices", "0"])


def test_each_wallet_has_its_own_state_and_only_the_latest_are_kept(tmp_path):
    folders = [hive_command(tmp_path, CUSTOM_TEMPLATE=f"wallet{number}")[1] for number in range(8)]
    assert len(set(folders)) == 8
    assert len(list(folders[0].parent.iterdir())) == 5
    assert hive_command(tmp_path, CUSTOM_TEMPLATE="wallet7")[1] == folders[7]


def test_a_card_that_hive_disabled_is_hidden_and_does_not_count_as_lost(tmp_path, monkeypatch):
    variables = environment_for({"CUDA_VISIBLE_DEVICES": "0,2", "HASHFLEET_ALLOW_TUNING": "1"}, tmp_path)
    wanted = {"CUDA_VISIBLE_DEVICES": "0,2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert variables.items() >= (wanted | {"HASHFLEET_ALLOW_TUNING": "false"}).items()

    card = DiscoveredDevice("0000:02:00.0", "GPU-1", "RTX", "nvidia", "", 0, (Language.CUDA,), "")
    KnownCards(tmp_path, None).store([card])
    assert KnownCards(tmp_path, None).absent_from([]) == [card]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    assert KnownCards(tmp_path, None).absent_from([]) == []


def test_each_cards_figures_stand_at_its_bus_number():
    hot = {"temperature_c": 66.6, "fan_percent": 0}
    reply = LocalReply(
        devices=[
            {
                "address": "0000:0a:00.0",
                "rate": 61.5,
                "telemetry": hot,
                "shares": {"accepted": 9, "stale": 2},
            },
            {"address": "0001:c1:00.0", "shares": {"submitted": 1, "invalid": 4, "unanswered": 7}},
        ]
    )
    khs, hive = map(json.loads, stats.hive_stats(reply).splitlines())
    assert (khs, hive["hs"], hive["bus_numbers"], hive["ar"]) == (0.0615, [61.5, 0], [10, 193], [10, 6])
    assert (hive["temp"], hive["fan"]) == ([67, None], [0, None])
    mmpos = json.loads(stats.mmpos_stats(reply))
    assert (mmpos["busid"], mmpos["air"]) == ([10, 193], ["10", "4", "2"])
    assert mmpos["shares"] == {"accepted": [9, 1], "invalid": [0, 4], "rejected": [2, 0]}
