"""Cards whose drivers answer only after the agent has started."""

import pytest

from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import eventually

ADDRESS = "0000:01:00.0"


@pytest.mark.parametrize("backend_is_first", [False, True])
async def test_a_late_card_is_held_to_its_heat_limits(
    coordinator, start_agent, set_cards, tmp_path, monkeypatch, backend_is_first
):
    host = StandInHost(tmp_path)
    host.install(monkeypatch)
    card = host.add_nvidia(ADDRESS, temperature_c=90)
    hidden = card.folder.rename(tmp_path / "hidden")
    set_cards({ADDRESS: ""} if backend_is_first else {})
    start_agent(devices=None)
    await eventually(lambda: coordinator.hellos, "a hello")
    hidden.rename(card.folder)
    set_cards({ADDRESS: ""})
    await coordinator.status_where(lambda status: True, "the card", ADDRESS)
    await coordinator.post_job()
    await coordinator.assign(ADDRESS)
    assert (await coordinator.state("COOLING", ADDRESS)).telemetry.temperature_c == 90
