"""A real `hashfleet agent`, mining on the CPU with a stand-in card's sensors and settings."""

import asyncio
import os
import pty
import signal
import sys

import psutil
import pytest

from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.stand_in_coordinator import StandInCoordinator
from tests.support.waiting import eventually


@pytest.fixture
async def coordinator():
    stand_in = StandInCoordinator()
    await stand_in.start()
    yield stand_in
    await stand_in.stop()


@pytest.mark.daemon
async def test_an_agent_tunes_cools_yields_and_puts_back_on_a_hang_up(host, coordinator, tmp_path):
    card = host.add_nvidia("cpu")
    (tmp_path / "token").write_text(coordinator.token.encode())
    flags = [
        "--coordinator",
        str(coordinator.address),
        "--token-file",
        tmp_path / "token",
        "--devices",
        "cpu",
    ]
    flags += ["--state-dir", tmp_path / "state", "--allow-tuning", "--ceiling", "core_offset_mhz=100"]
    terminal, output = pty.openpty()
    agent = await asyncio.create_subprocess_exec(
        *("env", "--default-signal=HUP", sys.executable, "-m", "hashfleet", "agent", *flags),
        stdout=output,
        stderr=output,
    )
    os.close(output)
    try:
        await coordinator.state("WAITING")
        await coordinator.post_job()
        profile = {"power_limit_w": 250, "core_offset_mhz": 150, "duty_cycle_percent": 20}
        await coordinator.assign(settings=Settings(yield_to_other_work=True, yield_quiet_time_s=0, **profile))
        await coordinator.set_mining()
        await coordinator.status_where(lambda status: status.telemetry.power_limit_w == 250, "the new limit")
        assert [each.key for each in coordinator.details["cpu"].settings if each.refusal] == [
            "core_offset_mhz"
        ]

        card.set(temperature_c=90)
        await coordinator.state("COOLING")
        card.set(temperature_c=60)
        await coordinator.state("MINING")

        workers = psutil.Process(agent.pid).children()
        card.set(processes="\n".join(f"{pid} 50" for pid in [1, *(worker.pid for worker in workers)]))
        await coordinator.state("YIELDING")
        await eventually(lambda: not any(worker.is_running() for worker in workers), "the worker to end")
    finally:
        # As when its terminal is closed: its output fails from here on, and it gets SIGHUP.
        os.close(terminal)
        agent.send_signal(signal.SIGHUP)
        assert await agent.wait() == 0
    assert card.writes() == ["power_limit_mw=250000", "power_limit_mw=450000"]
