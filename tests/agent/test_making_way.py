"""Taking a device out of mining, for a hold or a measurement."""

import asyncio

import pytest

from hashfleet_agent.hardware import locks
from hashfleet_agent.host import Host
from hashfleet_agent.link.reconnecting import Reconnector
from hashfleet_agent.options import AgentOptions
from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.waiting import eventually


@pytest.mark.daemon
async def test_a_measurement_and_a_hold_each_end_the_worker_until_they_are_over(
    coordinator, workers, tmp_path
):
    host = Host(AgentOptions(tmp_path, devices="cpu"))
    await host.hardware.start()
    await host.discover()
    linking = asyncio.create_task(Reconnector([coordinator.address], coordinator.token, {}, host).run())
    try:
        await coordinator.state("WAITING")
        await coordinator.post_job()
        await coordinator.assign(settings=Settings(duty_cycle_percent=20))
        await coordinator.set_mining()

        supervisor = host.supervisors["cpu"]
        async with supervisor.measuring("a bench"):
            assert not workers()
            assert (await coordinator.state("MEASURING")).reason == "a bench"
            supervisor.set_trial(Settings(duty_cycle_percent=70))
            await eventually(lambda: supervisor.hardware.permit.duty_cycle_percent == 70, "the trial")
        await coordinator.set_mining(first=100)
        assert supervisor.hardware.permit.duty_cycle_percent == 20

        hold = locks.hold()
        await asyncio.to_thread(hold.__enter__)
        assert not workers()
        await coordinator.state("PAUSED")
        hold.__exit__(None, None, None)
        await coordinator.set_mining(first=200)
    finally:
        linking.cancel()
        await host.stop_workers()
        await host.hardware.stop()
