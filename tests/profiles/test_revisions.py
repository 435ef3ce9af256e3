import asyncio
from datetime import datetime

import pytest

from hashfleet_coordinator.config import reports
from hashfleet_coordinator.config.fleetfile.writing import to_yaml
from hashfleet_coordinator.config.policy import fingerprint
from hashfleet_coordinator.config.selectors import Selector
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.errors import BadInput, Conflict, DatabaseUnavailable, NotFound
from tests.support.modelled_fleet import ModelledFleet, apply
from tests.support.waiting import eventually

FIRST, LAST = "rig0/0000:00:00.0", "rig1/0000:01:00.0"
POOLS = """
pools:
  b: {algorithm: decred, url: "b.example:1", user: u, password: hunter2}
  a: {algorithm: decred, url: "a.example:1", user: u}
"""


def launch(ms, name="default"):
    return f"profiles: {{{name}: {{launch_ms: {ms}}}}}"


def printed(steering):
    return to_yaml(steering.live.snapshot.configuration, steering.live.snapshot.state.revision)


async def test_profiles_layer_key_by_key_and_explain_names_each_source(steering, modelled):
    layers = """
profiles:
  strong: {match: {agent: RIG1, device: "01:00.0"}, priority: 5, fan_percent: 70, core_offset_mhz: 900}
  host: {match: {agent: rig1}, launch_ms: 30, pools: a, knobs: {group_size: 64}, reserve_memory_mb: 1GB}
  default: {launch_ms: 10, temperature_target_c: 65, yield_quiet_time: 2m}
"""
    await apply(steering, POOLS + layers)
    first, last, policy = modelled.devices[FIRST], modelled.devices[LAST], modelled.policies[-1]
    assert (policy.pools_for(first.facts), policy.pools_for(last.facts)) == (("b", "a"), ("a",))
    assert (first.card.settings.launch_ms, first.card.settings.temperature_target_c) == (10, 65)
    settings = last.card.settings
    assert (settings.launch_ms, settings.fan_percent, settings.yield_quiet_time_s) == (30, 70, 120)
    assert not settings.HasField("temperature_target_c")
    assert settings.knobs == {"group_size": 64, "reserve_memory_mb": 1024}
    rows = {row.key: row for row in reports.explain(policy, last.view(), is_preview=False).settings}
    assert (rows["launch_ms"].source, rows["core_offset_mhz"].refusal) == ("profiles.host", "out of range")
    progress = reports.progress(policy, await modelled.list_devices())
    assert [(each.device, each.key) for each in progress.refusals] == [(LAST, "core_offset_mhz")]


async def test_only_a_windows_edge_changes_the_fingerprint(steering, modelled):
    await apply(steering, "profiles: {peak: {match: {when: {hours: 16-21, zone: UTC}}, enabled: no}}")
    early, before, after = (
        datetime.fromisoformat(f"2027-01-04T{each}Z").timestamp() for each in ("09:00", "15:59", "16:00")
    )
    snapshot, device = steering.live.snapshot, modelled.devices[FIRST].facts
    assert fingerprint(snapshot, early) == fingerprint(snapshot, before) != fingerprint(snapshot, after)
    reasons = [
        steering.live.policy_at(each).directive_for(device, "").pause_reason for each in (before, after)
    ]
    assert reasons == ["", "disabled by the profile peak"]


async def test_a_refused_dry_or_repeated_apply_changes_nothing(steering, modelled):
    await apply(steering, POOLS)
    with pytest.raises(BadInput, match=r'fleet.yaml:3: .*"bb" is not a defined pool; did you mean b\?'):
        await apply(steering, "profiles:\n  x:\n    pools: [a, bb]")
    preview = await apply(steering, "profiles: {x: {match: {agent: rig1}, launch_ms: 5}}", dry_run=True)
    assert [(each.entry[:4], each.key, each.after) for each in preview.device_changes] == [
        ("rig1", "launch_ms", "5")
    ] * 2
    assert (await apply(steering, printed(steering))).changes == []
    await steering.live.refresh()
    assert (steering.live.snapshot.state.revision, len(modelled.policies)) == (1, 2)
    assert modelled.pools["b"].password == "hunter2"


async def test_a_stored_password_never_goes_to_a_changed_url_or_proxy(steering):
    await apply(steering, POOLS)
    for old, new in [
        ("b.example", "c.example"),
        ("user: u", "user: u\n    proxy: c.example"),
        (" b:", " c:"),
    ]:
        with pytest.raises(BadInput, match="give it again"):
            await apply(steering, printed(steering).replace(old, new))


async def test_prune_and_rollback(steering, modelled):
    await apply(steering, POOLS + launch(5))
    await apply(steering, launch(6, "other"), prune=True)
    assert (list(modelled.pools), modelled.devices[FIRST].card.settings.launch_ms) == (["practice"], 6)
    assert (await steering.rollback(None, "bob")).revision == 3
    assert (list(modelled.pools), modelled.devices[FIRST].card.settings.launch_ms) == (["b", "a"], 5)
    assert [event.actor for event in modelled.events] == ["alice", "alice", "bob", "bob"]
    with pytest.raises(NotFound):
        await steering.rollback(9, "bob")


async def test_reordering_pools_is_a_revision(steering, modelled):
    await apply(steering, POOLS)
    _, section, b, a = POOLS.splitlines()
    await apply(steering, "\n".join([section, a, b]))
    assert modelled.policies[-1].pools_for(modelled.devices[FIRST].facts) == ("a", "b")


async def test_an_edit_of_an_older_get_cannot_overwrite_another_operators(steering):
    await apply(steering, launch(5))
    seen = printed(steering)
    for edited in ("6", "7"):
        await apply(steering, seen.replace("5", edited), "alice", "mine.yaml")
    with pytest.raises(Conflict, match=r"alice changed profiles\.default in revision 3"):
        await apply(steering, seen.replace("5", "9"), "bob")
    assert (await apply(steering, "revision: 1\n" + launch(9, "other"), "bob")).revision == 4


async def test_two_coordinators_lose_no_revision_and_follow_each_other(database):
    here, there = ModelledFleet(), ModelledFleet()
    async with here.steered(database) as one, there.steered(database, is_leader=False) as other:
        outcomes = await asyncio.gather(*(apply((one, other)[n % 2], launch(5, f"p{n}")) for n in range(8)))
        assert sorted(each.revision for each in outcomes) == list(range(1, 9))
        await one.pause(Selector.parse("all"), None, "alice")
        await eventually(there.paused, "the pause to reach the other coordinator")
        assert len(other.live.snapshot.configuration.profiles) == 8


async def test_a_pause_expires_while_the_database_is_down(postgres_server, modelled):
    database = open_database(postgres_server.create_database())
    async with modelled.steered(database) as steering:
        await apply(steering, launch(5))
        await steering.pause(Selector.parse("all"), 1.5, "alice")
        await asyncio.to_thread(postgres_server.stop)
        with pytest.raises(DatabaseUnavailable):
            await apply(steering, launch(6))
        await eventually(lambda: not modelled.paused(), "the pause to expire")
        assert modelled.devices[FIRST].card.settings.launch_ms == 5
    database.close()


async def test_a_pause_outlasts_apply_rollback_and_a_restart(sqlite, modelled):
    async with modelled.steered(sqlite) as steering:
        await steering.pause(Selector.parse("all"), None, "alice")
        await steering.resume(Selector.parse("rig1"), "alice")
        await steering.pause(Selector.parse(LAST), 3600, "bob")
        await apply(steering, launch(5))
        await steering.rollback(0, "alice")
    larger = ModelledFleet(agents=3)
    async with larger.steered(sqlite) as steering:
        assert larger.devices.keys() - larger.paused() == {"rig1/0000:00:00.0"}
        assert larger.devices[LAST].taken.pause_reason.startswith("paused by bob until")
        await steering.resume(Selector.parse("all"), "alice")
        assert (larger.paused(), steering.live.snapshot.state.pauses) == (set(), ())


async def test_restart_raises_only_the_selected_counts(steering, modelled):
    await steering.restart(Selector.parse(LAST), "alice")
    assert [device.taken.restart_count for device in modelled.devices.values()] == [0, 0, 0, 1]
    assert (modelled.events[-1].agent, modelled.events[-1].actor) == ("rig1", "alice")


async def test_a_devices_own_keys_outrank_others_and_can_be_removed(steering, modelled):
    await apply(steering, "profiles: {default: {priority: 50, power_limit_w: 300}}")
    await steering.set_device_keys(LAST, {"power_limit_w": "250W"}, "alice", "set")
    await steering.set_device_keys(LAST, {"knobs.group_size": 64}, "alice", "set")
    assert [device.card.settings.power_limit_w for device in modelled.devices.values()] == [
        300,
        300,
        300,
        250,
    ]
    with pytest.raises(BadInput, match="fan_percent: 400 is out of range"):
        await steering.set_device_keys(LAST, {"fan_percent": 400}, "alice", "set")
    await steering.set_device_keys(LAST, {"power_limit_w": "", "knobs.group_size": None}, "alice", "set")
    assert list(steering.live.snapshot.configuration.profiles) == ["default"]


async def test_tuned_knobs_apply_to_their_algorithm_alone(steering, modelled):
    outcome = await steering.set_device_keys(
        LAST, {"knobs.group_size": 64, "launch_ms": 16}, "a", "tune", "decred"
    )
    assert outcome.revision == 1
    tuned, other = (
        modelled.policies[-1].directive_for(modelled.devices[LAST].facts, name).settings
        for name in ("decred", "quantus")
    )
    assert (dict(tuned.knobs), tuned.launch_ms) == ({"group_size": 64}, 16)
    assert (dict(other.knobs), other.launch_ms) == ({}, 16)


@pytest.mark.parametrize(
    ("text", "count"),
    [("all", 4), ("rig*", 4), ("rig0", 2), ("rig1/01:00.0", 1), ("rig0,rig1", 4), ("*/0000:01:*", 2),
     ("model=*rtx,site=barn", 1), ("labels.site=b*", 1), ("algorithm=Decred,vendor=nvidia", 4),
     ("all,rig0", 4), ("all,rig1/01:00.0", 4), ("All,site=barn", 1)],
)  # fmt: skip
async def test_selectors(modelled, text, count):
    modelled.devices[LAST].labels["site"] = "barn"
    assert len(Selector.parse(text).select(await modelled.list_devices())) == count


async def test_a_selector_that_matches_nothing_suggests_a_name(modelled):
    for text in ("rig-1", "zzzz,rig-1", "model=4090,rig0,rig-1"):
        with pytest.raises(NotFound, match=r"did you mean rig1\?"):
            Selector.parse(text).select(await modelled.list_devices())
    for text in ("", "rig0,", "model=", "rig0,rig1/cpu"):
        with pytest.raises(BadInput):
            Selector.parse(text)


async def test_a_misspelt_part_of_a_selector_is_found(modelled):
    views = await modelled.list_devices()
    assert Selector.parse("rig0, rig9").unmatched_parts(views) == ["rig9"]
    assert Selector.parse("rig0/0000:00:00.0,rig1/5").unmatched_parts(views) == ["rig1/5"]
    assert Selector.parse("rig0,rig1,vendor=nvidia").unmatched_parts(views) == []


def test_all_is_no_misspelling_in_an_empty_fleet():
    assert Selector.parse("all").unmatched_parts([]) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("profiles: {a: {match: {agent: [rig0, rig9]}, launch_ms: 5}}", "profiles.a names rig9"),
        ("prices: {a: {match: {agent: [rig0, rig9]}, per_kwh: 1}}", "prices.a names rig9"),
        ("profiles: {a: {voltage_offset_mv: -50}}", "-50 is not supported by the card"),
        ("budgets: {a: {watts: 15}}", "15 W leaves some idle"),
    ],
)
async def test_apply_warns_of_what_will_not_work(steering, text, words):
    (warning,) = (await apply(steering, text)).warnings
    assert words in warning
