"""Benches, tunes and a canary's trial through real coordinators and agents, on the CPU."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress

import psutil

from hashfleet_agent.hardware import locks
from hashfleet_proto.protocol import VERSION
from tests.support.fleet import COORDINATORCTL, HASHFLEET, run
from tests.support.waiting import DEADLINE_S, wait_until

QUICK = ("--windows", "2", "--window", "0.1s", "--warm-up", "0")
ENDLESS = ("--window", "10m")


@contextmanager
def in_background(coordinator, *arguments):
    command = [*COORDINATORCTL, "--state-dir", coordinator.state_dir, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_line(process, text):
    assert any(text in line for line in process.stderr), f'it ended without saying "{text}"'


def measuring_processes(agent):
    found = []
    for child in psutil.Process(agent.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if "hashfleet_agent.measuring" in child.cmdline() else []
    return found


def test_a_fleet_bench_waits_its_turn_outlives_its_caller_and_gives_way_to_heat(fleet, host, monkeypatch):
    card = host.add_nvidia("cpu")
    monkeypatch.setenv(locks.LOCK_DIR_VARIABLE, host.variables[locks.LOCK_DIR_VARIABLE])
    up = fleet.up("--algorithm", "decred", env=host.environment)
    up.wait_for_devices()

    local = run(*HASHFLEET, "bench", "--algorithm", "decred", *QUICK, env=host.environment)
    assert (local.returncode, "the agent on this host is paused" in local.stderr) == (0, True), local.stderr

    with locks.bench_lock(), in_background(up, "bench", "host", *QUICK) as caller:
        wait_for_line(caller, "waiting for another bench")
        caller.kill()
        assert not measuring_processes(up)
    up.wait_for_log("as benchmark 1")
    up.wait_for_devices()

    [fresh] = up.listing("bench", "all", *QUICK)
    second, first = up.listing("benchmarks")
    assert second == fresh | {"relative_rate": fresh["rate"] / first["rate"]}
    stored = {"model": "NVIDIA GeForce RTX 4090", "power_limit_w": 450, "version": VERSION, "parity": "ok"}
    assert stored.items() <= first.items()
    assert first["driver"]

    with in_background(up, "bench", "host", *ENDLESS) as caller:
        wait_for_line(caller, "window 1")
        up.wait_for_devices(state="measuring")
        assert not up.workers()
        assert locks.try_bench_lock() is None
        card.set(temperature_c=94)
        wait_for_line(caller, "it overheated")
        assert caller.wait(DEADLINE_S) == 1
    assert not measuring_processes(up)


def test_a_tune_backs_away_from_a_crash_and_saves_a_revision(fleet, host):
    card = host.add_nvidia("cpu")
    tuning = ("--allow-tuning", "--ceiling", "core_offset_mhz=40")
    up = fleet.up("--algorithm", "decred", *tuning, env=host.environment)
    up.wait_for_devices()

    with in_background(up, "tune", "host", "--only", "memory_offset_mts", "--trial", "2s") as caller:
        wait_until(lambda: card["memory_offset"] and measuring_processes(up), "the first offset")[0].kill()
        wait_for_line(caller, "memory_offset_mts=400: unstable")
        wait_until(lambda: 0 < card["memory_offset"] < 400, "a lower offset")
    up.wait_for_devices()
    wait_until(lambda: not card.changes(), "the card to be put back")
    [notes] = up.state_dir.glob("tune-*.json")
    assert json.loads(notes.read_text()) == [["memory_offset_mts", 400]]

    flags = ("--goal", "efficiency", "--only", "core_offset_mhz", "--trial", "0.1s", "--rounds", "1")
    with in_background(up, "tune", "host", *flags, "--format", "json") as caller:

        def draw_power_until_done():
            # So large a saving outweighs any noise in the CPU's speed.
            card.set(power_mw=3000 if card["core_offset"] else 300_000)
            return caller.poll() is not None

        wait_until(draw_power_until_done, "the tune to end")
        rows, progress = caller.communicate()
    assert [row["keys"] for row in json.loads(rows)] == [{"core_offset_mhz": 40}], progress
    assert min(map(int, re.findall(r"(\d+) hits checked", progress))) >= 300
    up.wait_for_log("revision 1 (tune for efficiency)")
    up.wait_for_devices()
    wait_until(lambda: card.changes() == {"core_offset": 40}, "the saved offset to be applied")


def test_tasks_reach_a_peers_device_and_fail_with_its_stream(fleet, postgres_url):
    flags = ("--algorithm", "decred", "--database", postgres_url)
    asked, holder = fleet.coordinator(*flags, name="asked"), fleet.coordinator(*flags, name="holder")
    agent = fleet.agent("rig", holder)
    asked.wait_for_devices()

    # The change can only be refused, but a canary gets that far only if its first trial succeeds.
    change = fleet.fleet_file(profiles={"capped": {"power_limit_w": 200}})
    result = asked.try_ctl("apply", "-f", change, "--canary", "1", "--wait")
    assert "refused power_limit_w" in result.stderr
    assert "running a bench" in agent.log

    with in_background(asked, "bench", "rig", *ENDLESS) as caller:
        wait_for_line(caller, "window 1")
        [measuring] = wait_until(lambda: measuring_processes(agent), "the measuring process")
        agent.kill()
        wait_for_line(caller, "rig/cpu: its agent's connection ended")
    wait_until(
        lambda: not measuring.is_running() or measuring.status() == "zombie", "it to die with its agent"
    )
