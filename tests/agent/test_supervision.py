"""Workers that crash, hang or cannot load, on stand-in cards."""

import signal

from hashfleet_agent.timeouts import Timeouts
from hashfleet_proto.v1.agent_pb2 import DeviceEvent
from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.waiting import eventually

GOOD, BAD = "0000:01:00.0", "0000:02:00.0"
GENTLY = Settings(duty_cycle_percent=20)


def kinds(coordinator, address):
    return [event.kind for event in coordinator.events if event.address == address]


async def test_a_crashed_worker_and_a_stopped_one_are_replaced(coordinator, start_agent, workers):
    start_agent(patience=Timeouts(first_retry_s=0.05, hang_s=3))
    await coordinator.state("WAITING")
    await coordinator.post_job()
    await coordinator.assign(settings=GENTLY)
    status = await coordinator.set_mining()
    for number, blow in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
        (worker,) = workers()
        worker.send_signal(blow)
        status = await coordinator.set_mining(first=100 * number, other_than=status.worker_id)
        assert not worker.is_running()
    assert kinds(coordinator, "cpu") == [DeviceEvent.KIND_WORKER_CRASHED, DeviceEvent.KIND_WORKER_HUNG]
    assert "signal 9" in coordinator.events[0].message
    assert sum(status.restarts for status in coordinator.statuses) == 2


async def test_a_card_fails_alone(coordinator, start_agent, set_cards):
    set_cards({GOOD: "", BAD: "memory"})
    start_agent(devices="1:00.0,2:00.0", patience=Timeouts(0.2, failures_to_quarantine=2, search_again_s=0.5))
    await coordinator.state("WAITING", BAD)
    await coordinator.post_job()
    await coordinator.assign(GOOD, settings=GENTLY)
    await coordinator.assign(BAD, settings=GENTLY)
    good = await coordinator.set_mining(GOOD)
    settled = len(coordinator.statuses)
    assert "5,000 bytes" in (await coordinator.state("FAILED", BAD)).reason
    assert not coordinator.events

    set_cards({GOOD: "", BAD: "abort"})
    assert "status 134" in (await coordinator.state("QUARANTINED", BAD)).reason
    assert coordinator.details[BAD].worker_log[-1] == "the driver's last words"
    assert kinds(coordinator, BAD) == [DeviceEvent.KIND_WORKER_CRASHED] * 2 + [DeviceEvent.KIND_QUARANTINED]

    set_cards({GOOD: ""})
    await coordinator.assign(BAD, restart_count=1)
    await coordinator.state("MISSING", BAD)
    assert DeviceEvent.KIND_DEVICE_MISSING in kinds(coordinator, BAD)

    set_cards({GOOD: "", BAD: ""})
    await coordinator.set_mining(BAD, first=100)
    others = [status for status in coordinator.statuses[settled:] if status.address == GOOD]
    assert {(status.state, status.worker_id) for status in others} == {(good.state, good.worker_id)}
    assert not kinds(coordinator, GOOD)


async def test_an_agent_with_no_card_connects_and_adopts_one_that_appears(
    coordinator, start_agent, set_cards
):
    set_cards({})
    start_agent(devices=None)
    await eventually(lambda: coordinator.hellos, "a hello")
    assert not {"cpu", GOOD} & {device.address for device in coordinator.hellos[0].devices}
    set_cards({GOOD: ""})
    await eventually(
        lambda: GOOD in [device.address for device in coordinator.hellos[-1].devices], "the card"
    )
