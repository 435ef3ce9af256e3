"""`top` under Textual's pilot, against real coordinators and agents."""

import asyncio

from hashfleet.ctl.connection import Connection
from hashfleet.top.app import TopApp
from hashfleet.top.remote import Remote
from tests.support.stand_in_cards import NO_PERMISSION, StandInHost
from tests.support.waiting import eventually
from tests.top.screens import QUICK_REFRESH_S, shown


async def test_keys_steer_a_card_and_refusals_are_shown(fleet, tmp_path):
    host = StandInHost(tmp_path)
    card = host.add_nvidia("cpu")
    flags = ("--algorithm", "decred", "--allow-tuning", "--ceiling", "core_offset_mhz=40")
    up = fleet.up(*flags, env=host.environment)
    app = TopApp(Remote(up.connection()), QUICK_REFRESH_S)
    async with app.run_test() as pilot:
        await shown(app, "PRACTICE: EARNS NOTHING 1 of 1 mining 300 W")
        await pilot.press("p")
        await shown(app, "host/cpu paused")
        await pilot.press("r")
        await shown(app, "host/cpu mining")

        await pilot.press(*"---+]]]}")
        wanted = {"power_limit_mw": 430_000, "core_offset": 40, "memory_offset": 100}
        await eventually(lambda: card.changes() == wanted, "the steps to reach the card")
        await shown(app, "limit 430 W core 40 MHz memory 100 MT/s")
        await shown(app, "profile-changed")
        await pilot.press("]")
        await shown(app, "the core offset is at the end of its range")
        await pilot.press("0")
        await eventually(lambda: not card.changes(), "the card to be as it was found")

        card.set(write_error=NO_PERMISSION)
        await pilot.press("-")
        await shown(app, "power_limit_w refused")

    revisions = up.listing("revisions")
    assert revisions[0]["actor"] == "admin"
    (tmp_path / "viewer").write_text(up.ctl("tokens", "create", "viewer", "--role", "read-only"))
    app = TopApp(Remote(Connection(None, tmp_path / "viewer", up.state_dir)))
    async with app.run_test() as pilot:
        await shown(app, "host/cpu mining")
        await pilot.press("-", "p")
        await shown(app, "read-only")
    assert up.listing("revisions") == revisions
    assert up.devices()[0]["state"] == "mining"


async def test_it_finds_a_coordinator_that_comes_back_on_another_port(fleet):
    first = fleet.coordinator()
    app = TopApp(Remote(first.connection()), QUICK_REFRESH_S)
    async with app.run_test() as pilot:
        await shown(app, "NOT EARNING")
        first.kill()
        assert "practice" in await shown(app, "NO CONTACT trying again; the figures below are from")
        second = await asyncio.to_thread(fleet.coordinator)
        await shown(app, "NOT EARNING")
        assert second.address != first.address
        await pilot.press("q")
    assert app.return_code == 0
