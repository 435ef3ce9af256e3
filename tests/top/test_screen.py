"""`top` under Textual's pilot, on made-up fleets."""

from textual.events import Key

from hashfleet.failures import CommandError
from hashfleet.top.app import TopApp
from hashfleet_proto.v1.device_pb2 import DeviceInfo, Telemetry
from hashfleet_proto.v1.history_pb2 import EventView
from tests.support.waiting import eventually
from tests.top.screens import QUICK_REFRESH_S, MadeUpRemote, device, pool, screen_of, shown


def mixed_fleet():
    return [
        device("a", 2e9, telemetry=Telemetry(power_w=300, temperature_c=61)),
        device("b", 3e9, telemetry=Telemetry(power_w=200, temperature_c=75), labels={"site": "garage"}),
        device("c", 250, algorithm="equihash-192-7", unit="solutions"),
        device("d", 0, "QUARANTINED", reason="it crashed 5 times"),
        device("e", 0, "PAUSED", reason="paused by admin"),
    ]


def agents_in(app):
    return "".join(row.view.agent for row in app.table.rows)


async def test_everything_fits_80_by_24_with_the_sick_card_first():
    events = [EventView(kind="crashed", message="the worker ended", agent="d", device="cpu")] * 20
    pools = [pool(shares={"accepted": 7}), *(pool(f"spare-{number}") for number in range(9))]
    app = TopApp(MadeUpRemote(mixed_fleet(), pools, events))
    async with app.run_test(size=(80, 24)):
        await shown(app, "crashed d/cpu: the worker ended")
        await shown(app, "row 1 of 5")
        lines = [" ".join(line.split()) for line in (await shown(app, "EARNING")).splitlines()]
    assert lines[:2] == [
        "EARNING 3 of 5 mining 500 W 1 needs attention",
        "decred 5 GH/s equihash-192-7 250 Sol/s",
    ]
    assert lines[3].startswith("d/cpu quarantined")
    assert lines[4].startswith("a/cpu mining 2 GH/s ▇")
    assert lines[4].endswith("300 W 61 °C")
    assert {
        "quarantined: it crashed 5 times",
        "CRITICAL d/cpu: quarantined: it crashed 5 times",
        "main live 0 - - 7 accepted",
        "… `coordinatorctl pools` lists all",
    } < {*lines}
    assert lines[23].startswith("p pause")
    assert lines[23].endswith("q quit")


async def test_a_phone_shows_each_rigs_whole_name_with_its_rate_and_heat():
    fields = {
        "info": DeviceInfo(address="0000:0a:00.0"),
        "telemetry": Telemetry(power_w=300, temperature_c=61),
    }
    views = [device(name, 36.5e9, number=3, **fields) for name in ("rig7", "garage-north-12")]
    app = TopApp(MadeUpRemote([*views, device("shed", 0, "MISSING")]))
    async with app.run_test(size=(45, 24)):
        await shown(app, "600 W 1 needs attention")
        lines = {" ".join(line.split()) for line in (await shown(app, "row 1 of 3")).splitlines()}
    assert {
        "garage-north-12/3 mining 36.5 GH/s 61 °C",
        "1 needs attention",
        "CRITICAL shed/cpu: missing",
    } < lines
    assert "p pause r resume s sort / filter q quit" in lines


async def test_sorting_and_filtering():
    app = TopApp(MadeUpRemote(mixed_fleet()))
    async with app.run_test(size=(80, 24)) as pilot:
        await shown(app, "row 1 of 5")
        for key, heading, agents in [
            ("s", "RATE▼", "bacde"),
            ("s", "POWER▼", "abcde"),
            ("s", "TEMP▼", "bacde"),
            ("S", "TEMP▲", "cdeab"),
        ]:
            await pilot.press(key)
            await shown(app, heading)
            assert agents_in(app) == agents
        await pilot.press("slash", *"GARAGE")
        await eventually(lambda: agents_in(app) == "b", "a label to match")
        await pilot.press("x")
        await shown(app, "no device matches")
        await pilot.press("escape", "slash", "!", "enter")
        await eventually(lambda: agents_in(app) == "d", "only the sick card")
        await pilot.press("escape")
        await shown(app, "of 5 p pause")


async def test_a_filter_typed_in_one_burst_gives_no_commands():
    remote = MadeUpRemote(mixed_fleet())
    app = TopApp(remote)
    async with app.run_test():
        await shown(app, "row 1 of 5")
        for character in "/c/cp":
            app.post_message(Key("slash" if character == "/" else character, character))
        await eventually(lambda: agents_in(app) == "c", "the filter")
    assert not remote.paused


async def test_keys_reach_the_chosen_device_after_the_rows_have_moved():
    remote = MadeUpRemote(mixed_fleet())
    app = TopApp(remote, QUICK_REFRESH_S)
    async with app.run_test() as pilot:
        await shown(app, "row 1 of 5")
        await pilot.press("down")
        remote.devices = [*mixed_fleet(), device("f", 0, "MISSING")]
        await shown(app, "row 3 of 6")
        await pilot.press("p")
        await shown(app, "a/cpu: paused")
    assert remote.paused == ["a/cpu"]


async def test_the_last_of_8000_devices_is_one_key_away_at_any_size():
    app = TopApp(MadeUpRemote([device(f"rig-{number:04}") for number in range(8000)]))
    async with app.run_test() as pilot:
        await shown(app, "row 1 of 8000")
        await pilot.press("end")
        await shown(app, "row 8000 of 8000")
        assert "rig-0000" not in await shown(app, "rig-7999/cpu mining")
        await pilot.resize_terminal(10, 3)
        await pilot.resize_terminal(200, 50)
        await shown(app, "WORK/J")
        await pilot.click(app.table, offset=(2, app.table.size.height - 2))
        await shown(app, "row 7999 of 8000")


async def test_text_from_others_is_shown_as_text():
    text = "[red]x[/]\x1b[2J\n"
    views = [device("a", 0, "FAILED", reason=text, pool=text, info=DeviceInfo(address="cpu", model=text))]
    app = TopApp(MadeUpRemote(views, [pool(state="down", reason=text)], [EventView(message=text)]))
    async with app.run_test(size=(220, 30)):
        as_text = r"[red]x[/]\x1b[2J\n"
        await eventually(
            lambda: screen_of(app).count(as_text) == 8,
            "two each of models, notes and problems, a pool, an event",
        )
        assert "\x1b" not in screen_of(app)


async def test_an_empty_fleet_and_a_failing_history_are_shown():
    class WithoutHistory(MadeUpRemote):
        def events(self, limit):
            raise CommandError("the database is down")

    app = TopApp(WithoutHistory([]))
    async with app.run_test() as pilot:
        await shown(app, "NOT EARNING 0 of 0 mining")
        await pilot.press("down", "p", "plus")
        assert "no devices yet" in await shown(app, "the database is down")
