import select
import signal
import subprocess
import sys

import pytest

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware import locks
from tests.support.waiting import eventually

HASHFLEET = [sys.executable, "-m", "hashfleet"]
CRASH = """
import asyncio, os, pathlib, sys
from hashfleet_agent.hardware.host import HostHardware, TuningOptions
from hashfleet_proto.v1.settings_pb2 import Settings
async def main():
    hardware = HostHardware(TuningOptions(allowed=True), pathlib.Path(sys.argv[1]), print)
    await hardware.start()
    devices = [hardware.attach(card.address) for card in hardware.cards]
    for device in devices:
        device.configure(Settings(power_limit_w=200, fan_percent=80))
    while not all(device.settled for device in devices):
        await asyncio.sleep(0.01)
    os.kill(os.getpid(), 9)
asyncio.run(main())
"""


def run(*arguments):
    return subprocess.run([*HASHFLEET, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("by", ["reset", "next start"])
async def test_settings_are_put_back_after_kill_9(host, start, tmp_path, by):
    card, (_, hwmon) = host.add_nvidia(), host.add_amd()
    assert subprocess.run([sys.executable, "-c", CRASH, tmp_path]).returncode == -9
    assert (card["fan0"], hwmon["power1_cap"]) == (80, 200 * 10**6)
    if by == "reset":
        card.set(write_error=4)
        refused = run("reset", "--state-dir", tmp_path)
        assert (refused.returncode, "needs root" in refused.stderr) == (1, True)
        card.set(write_error=None)
        assert "power_limit_w is back at 450" in run("reset", "--state-dir", tmp_path).stdout
    else:
        amd = (await start()).cards[0]
        assert amd.tunable["power_limit_w"].baseline == 300
        assert not amd.tunable["fan_percent"].HasField("baseline")
    assert (card.changes(), hwmon["power1_cap"], hwmon["pwm1_enable"]) == ({}, 300 * 10**6, 2)


@pytest.mark.parametrize(("command", "status"), [(["sh", "-c", "exit 7"], 7), (["no-such-program"], 127)])
def test_hold_needs_no_agent_and_returns_the_status(host, command, status):
    assert run("hold", "--", *command).returncode == status


def test_hold_passes_signals_on_except_what_nohup_ignores(host):
    command = ["nohup", *HASHFLEET, "hold", "--", "sh", "-c", "echo started; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as holder:
        assert holder.stdout.readline() == b"started\n"
        holder.send_signal(signal.SIGHUP)
        holder.terminate()
        # The command keeps the pipe open for as long as it lives.
        assert select.select([holder.stdout], [], [], 60)[0]
        assert holder.wait() == 128 + signal.SIGTERM


async def test_a_hold_waits_for_the_workers_and_ends_when_it_is_killed(start, apply, tmp_path):
    device, started = (await start()).attach("cpu"), tmp_path / "started"
    await apply(device)
    device.set_workers([7])
    command = [*HASHFLEET, "hold", "--", "sh", "-c", 'touch "$0"; exec cat', started]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as holder:
        await eventually(lambda: device.permit.end_worker, "the hold")
        with pytest.raises(AgentError, match="did not free"), locks.hold(0.2):
            pass
        assert not started.exists()
        device.set_workers([])
        await eventually(started.exists, "the command")
        holder.kill()
        await eventually(lambda: device.permit.may_mine, "mining to resume")


def test_there_is_one_bench_at_a_time(host):
    with locks.bench_lock():
        assert locks.try_bench_lock() is None
    locks.try_bench_lock().close()
