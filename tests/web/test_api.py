"""The JSON API's paging and errors, and what the charts are drawn from. test_browser.py compares its rows."""

import time
from contextlib import closing, suppress

import pytest

from hashfleet.failures import CommandError
from hashfleet_coordinator.api.web import charts
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.history import curves
from hashfleet_coordinator.history.recorder import Recorder
from hashfleet_coordinator.mining.records import EventKind, EventRecord, WorkRecord
from hashfleet_proto.v1.fleet_pb2 import AgentView
from tests.support.modelled_fleet import ModelledFleet


async def every_page(client, path, between_pages=None):
    pages = []
    while path:
        response = (await client.get(path)).raise_for_status()
        pages.append(response.json())
        path = response.links.get("next", {}).get("url")
        if between_pages:
            await between_pages(len(pages))
    return pages


async def test_pages_of_events_skip_and_repeat_nothing_while_more_arrive(serve, tmp_path):
    async with serve() as hub, hub.client(hub.admin_token) as client:
        with closing(open_database(tmp_path / "hub" / "history.db")) as database:
            recorder, began = Recorder(database), time.time() - 100

            async def record(*moments):
                for moment in moments:
                    recorder.event(EventRecord(moment, EventKind.XID, "a fault", f"rig{len(moments) % 2}"))
                await recorder.flush()

            # Several share a time, and one time is not a whole number of microseconds.
            await record(began, *[began + 1] * 4, began + 1.0000004, began + 2)
            [expected] = await every_page(client, "/api/v1/events?kind=xid")
            pages = await every_page(
                client, "/api/v1/events?kind=xid&since=1h&limit=2", lambda _: record(time.time(), time.time())
            )
        assert list(map(len, pages)) == [2, 2, 2, 1]
        assert [row for page in pages for row in page] == expected
        counts = await every_page(client, "/api/v1/events?kind=xid&by=agent&limit=1")
        assert [(row["agent"], row["count"]) for [row] in counts] == [("rig0", 8), ("rig1", 7)]


async def test_bad_input_is_named(serve):
    async with serve() as hub, hub.client(hub.admin_token) as client:
        for path, status, cause in [
            ("devices?agnet=rig", 400, "agnet"),
            ("devices?limit=0", 400, "limit"),
            ("devices?selector=nobody", 404, "nobody"),
            ("devices?state=minning", 400, "did you mean mining"),
            ("agents?state=down", 400, "offline"),
            ("events?since=soon", 400, "is not a time"),
            ("events?after=x", 400, "after"),
            ("shares?verdict=nice", 400, "is not a verdict"),
            ("history?by=colour", 400, "cannot group"),
            ("profit?by=colour", 400, "cannot group"),
            ("nothing", 404, "nothing at this address"),
        ]:
            response = await client.get(f"/api/v1/{path}")
            assert (response.status_code, cause in response.json()["error"]) == (status, True), path
        for path in (
            "devices?state=Min*",
            "problems?severity=Warning",
            "events?since=2026-01-31T14:30:00+01:00",
        ):
            assert (await client.get(f"/api/v1/{path}")).status_code == 200, path
        for body in (b"", b"[", b"\xff", b"{}", b'{"selector": 7}', b'{"selector": "all", "duration": 0}'):
            assert (await client.post("/api/v1/pause", content=body)).status_code == 400, body


async def test_steering_names_the_parts_of_a_list_that_match_nothing(serve, monkeypatch):
    async with serve() as hub, hub.client(hub.admin_token) as client:
        monkeypatch.setattr(hub.coordinator._steering, "list_devices", ModelledFleet(cards=1).list_devices)
        for action in ("pause", "resume", "restart"):
            for selector, unmatched in (("rig0", []), ("rig0, rgi1", ["rgi1"])):
                reply = await client.post(f"/api/v1/{action}", json={"selector": selector})
                assert reply.json() == {"devices": ["rig0/0000:00:00.0"], "unmatched": unmatched}


@pytest.mark.parametrize("command", ["devices", "agents", "pause", "bench", "tune", "agents upgrade"])
async def test_commands_warn_of_the_parts_of_a_list_that_match_nothing(serve, monkeypatch, command, caplog):
    async with serve() as hub:
        fleet = ModelledFleet(cards=1)
        monkeypatch.setattr(hub.coordinator._steering, "list_devices", fleet.list_devices)
        views = await fleet.list_devices()
        monkeypatch.setattr("hashfleet.ctl.fleet.list_devices", lambda _: views)
        monkeypatch.setattr("hashfleet.ctl.fleet.list_agents", lambda _: [AgentView(name="rig0")])
        # No agent is connected, so a task is then refused.
        with suppress(CommandError):
            await hub.try_ctl(*command.split(), "rig0", "rgi1")
    assert 'matches "rgi1"' in caplog.text
    assert 'matches "rig0"' not in caplog.text


async def test_an_upgrade_does_not_call_a_rig_with_no_device_misspelt(serve, monkeypatch, caplog):
    async with serve() as hub:
        monkeypatch.setattr("hashfleet.ctl.fleet.list_agents", lambda _: [AgentView(name="empty")])
        with suppress(CommandError):
            await hub.try_ctl("agents", "upgrade", "empty", "emtpy")
    assert 'matches "emtpy"; did you mean empty? `' in caplog.text
    assert 'matches "empty"' not in caplog.text


async def test_charts_add_up_devices_and_leave_a_gap_where_nothing_is_known(database, monkeypatch):
    recorder, now = Recorder(database), 1000 * 3600 + 1800 + 20
    for minute in [*range(-145, -120), *range(-60, 0)]:
        for agent, celsius in (("a", 60), ("b", 70)):
            figures = {"claimed_work": 600, "verified_work": 300, "energy_j": 6000, "temperature_c": celsius}
            recorder.work(
                WorkRecord(now - 20 + 60 * minute + 59.9, agent, "cpu", "main", "decred", 60, 60, **figures)
            )
    await recorder.flush()

    def read(*names):
        return database.read(lambda connection: curves.work_curves(connection, now, 86400, 900, *names))

    fleet, one = await read(), await read("a", "cpu")
    for found, rates in ((fleet, (20, 10, 200, 70)), (one, (10, 5, 100, 60))):
        lines = (
            found.claimed_rate["decred"],
            found.verified_rate["decred"],
            found.power_w,
            found.temperature_c,
        )
        assert [list(line.values()) for line in lines] == [
            pytest.approx([rate] * 6, rel=0.001) for rate in rates
        ]
    rate, _power = charts.work_charts(fleet, with_temperature=False)
    assert rate.lines[0].stroke.count("M") == 2
    assert rate.readings[-1][2] == "20 H/s claimed, 10 H/s verified"

    # A large fleet is drawn from hours. The first and last hours count only the part with records.
    monkeypatch.setattr(curves, "_MOST_MINUTE_ROWS", 0)
    assert (await read()).power_w == pytest.approx(
        {998 * 3600: 200 * 25 / 55, 999 * 3600: 100, 1000 * 3600: 200}, rel=0.001
    )
