"""`hashfleet status`, `pause` and `resume`."""

import asyncio
import json
import math
import os
import socket

import pytest

from hashfleet.application import build_command
from hashfleet.failures import CommandError
from hashfleet.main import app
from hashfleet_agent.card_loss import CardLossHandler
from hashfleet_agent.hardware.host import HostHardware
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.host import Host
from hashfleet_agent.local import client
from hashfleet_agent.local.pauses import LocalPauses
from hashfleet_agent.local.server import Responder
from hashfleet_agent.options import AgentOptions
from hashfleet_proto.v1.local_pb2 import LocalRequest
from hashfleet_proto.v1.settings_pb2 import Settings
from tests.support.stand_in_cards import GPU_LOST, StandInHost
from tests.support.waiting import eventually

ALICE, BOB, WEB_SERVER, NOBODY = 71001, 71002, 33, 65534
PAUSE, RESUME = LocalRequest(pause_s=math.inf), LocalRequest(resume=True)


@pytest.fixture
def hashfleet(capsys):
    command = build_command(app)

    async def run(*words):
        capsys.readouterr()
        await asyncio.to_thread(command, words, standalone_mode=False)
        return capsys.readouterr().out

    return run


async def test_an_owner_sees_the_card_takes_it_back_and_returns_it(
    coordinator, start_agent, hashfleet, workers
):
    with pytest.raises(CommandError, match="no agent is running"):
        await hashfleet("status")
    agent = start_agent()
    await coordinator.state("WAITING")
    with pytest.raises(CommandError, match="not mining: 1 of 1 card"):
        await hashfleet("status", "--check")
    waiting = asyncio.create_task(hashfleet("status", "--wait", "90s", "--check", "--format", "json"))
    await coordinator.post_job()
    await coordinator.assign(settings=Settings(duty_cycle_percent=10))
    await coordinator.set_mining()
    (card,) = json.loads(await waiting)
    assert card.items() >= {"name": "rig/cpu", "state": "mining", "temperature_c": None}.items()
    assert card["rate"] > 0

    assert "until `hashfleet resume`" in await hashfleet("pause")
    assert not workers()
    assert "paused on the rig by" in (await coordinator.state("PAUSED")).reason

    await agent.stop()
    await coordinator.stop()
    start_agent()
    assert "paused on the rig by" in await hashfleet("status", "--wait", "90s")

    await coordinator.start(coordinator.address.port)
    await coordinator.state("PAUSED")
    await coordinator.assign(paused=True, idle_reason="paused by admin")
    await eventually(lambda: coordinator.details["cpu"].applied_revision == coordinator.revision, "the order")
    assert "rig/cpu stays idle: paused by admin" in await hashfleet("resume")


async def test_a_person_ends_only_their_own_pause_and_a_service_makes_none(tmp_path):
    host = Host(AgentOptions(tmp_path))
    answer = Responder(host, "rig", LocalPauses(tmp_path, host.hardware.pause)).answer
    for uid in (WEB_SERVER, NOBODY):
        assert answer(PAUSE, uid).refusal
        assert not answer(LocalRequest(), uid).refusal
    for length_s in (0, -1, math.nan, 1e300):
        assert answer(LocalRequest(pause_s=length_s), ALICE).refusal
    assert not answer(LocalRequest(), ALICE).pause_reason

    answer(PAUSE, ALICE)
    assert f"user {ALICE} and user {BOB}," in answer(PAUSE, BOB).pause_reason
    assert f"by user {ALICE}," in answer(RESUME, BOB).pause_reason
    assert answer(RESUME, WEB_SERVER).pause_reason
    assert not answer(RESUME, os.geteuid()).pause_reason
    assert not LocalPauses(tmp_path, print).reason


async def test_a_timed_pause_ends_by_itself_and_a_damaged_file_is_no_pause(tmp_path):
    (tmp_path / "pauses.json").write_text("[")
    reasons = []
    LocalPauses(tmp_path, reasons.append).pause(ALICE, 0.05)
    await eventually(lambda: len(reasons) == 2, "the pause to end")
    assert f"by user {ALICE}, until 2" in reasons[0]
    assert reasons[1] == ""


async def test_a_paused_card_has_its_stock_clocks_and_keeps_a_budgets_limit(tmp_path, monkeypatch):
    cards = StandInHost(tmp_path)
    cards.install(monkeypatch)
    cards.add_nvidia("0000:01:00.0")
    hardware = HostHardware(TuningOptions.from_flags(True, ()), tmp_path, lambda _: None, poll_s=0.02)
    await hardware.start()
    device = hardware.attach("0000:01:00.0")

    async def applied():
        device.configure(Settings(memory_lock_mhz=810, power_limit_w=250, power_limit_required=True))
        await eventually(lambda: device.settled, "the settings")
        return {status.key for status in device.statuses if status.applied}

    try:
        assert await applied() == {"memory_lock_mhz", "power_limit_w"}
        hardware.pause("paused")
        assert await applied() == {"power_limit_w"}
        hardware.pause("")
        assert await applied() == {"memory_lock_mhz", "power_limit_w"}
    finally:
        await hardware.stop()


@pytest.mark.parametrize("garbage", [b"\xff" * 10, b"x" * 5000])
async def test_a_bad_request_gets_no_answer_and_harms_nothing(start_agent, hashfleet, garbage, monkeypatch):
    monkeypatch.setattr(Host, "discover", lambda _: asyncio.Event().wait())
    start_agent()
    (name,) = await eventually(client._socket_names, "the agent's socket")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"\0{name}")
        connection.sendall(garbage)
        connection.shutdown(socket.SHUT_WR)
        assert await asyncio.to_thread(connection.recv, 1) == b""
    with pytest.raises(CommandError, match="rig is still looking for cards"):
        await hashfleet("status", "--check")


async def test_a_lost_card_runs_the_hosts_command_but_not_while_its_owner_has_the_cards(
    coordinator, start_agent, hashfleet, tmp_path, monkeypatch, caplog
):
    cards = StandInHost(tmp_path)
    cards.install(monkeypatch)
    card, ran = cards.add_nvidia("cpu"), tmp_path / "ran"
    reviews = []
    review = CardLossHandler.review
    monkeypatch.setattr(CardLossHandler, "review", lambda *given: reviews.append(review(*given)))
    start_agent(on_card_lost=f"touch {ran}")
    await coordinator.state("WAITING")
    await hashfleet("pause")
    card.set(error=GPU_LOST)
    await coordinator.state("MISSING")
    reviews.clear()
    await eventually(lambda: len(reviews) > 2, "the grace to pass")
    assert "--on-card-lost" not in caplog.text

    await hashfleet("resume")
    await eventually(ran.exists, "the command")
    assert "the --on-card-lost command runs now" in coordinator.events[-1].message
