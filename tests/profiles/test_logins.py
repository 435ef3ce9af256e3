"""The fleet pays whom its owner last said: restarts, edits of --config, and rollbacks."""

import json
import time

import pytest
from sqlalchemy import delete, update

from hashfleet.pool_flags import startup_configuration
from hashfleet_coordinator.config.applying import Deletion
from hashfleet_coordinator.database.tables.configuration import revisions
from hashfleet_coordinator.database.tables.fleet import fleet_values
from hashfleet_coordinator.errors import BadInput, CoordinatorError
from hashfleet_coordinator.mining.records import EventKind
from tests.profiles.test_canary import QUICK, verdict
from tests.support.modelled_fleet import apply
from tests.support.waiting import eventually

POOL = "pools:\n  main: {algorithm: decred, url: 'a.example:1', user: old}\n"
FILE = POOL + "profiles:\n  oc: {core_offset_mhz: 50, fan_percent: 70}\nprices:\n  day: {per_kwh: 0.3}\n"
NEW_WALLET = POOL.replace("old", "new")


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "fleet.yaml").write_text(FILE)
    return path


@pytest.fixture
def restart(modelled, sqlite, config):
    """Return a function that edits the file, and gives a context in which a coordinator runs with it."""

    def start(*edit):
        if edit:
            config.write_text(config.read_text().replace(*edit))
        modelled.events.clear()
        return modelled.steered(sqlite, startup_configuration(config=config))

    return start


def logins(modelled):
    return {name: pool.user for name, pool in modelled.pools.items()}


def offsets(modelled):
    return {device.card.settings.core_offset_mhz for device in modelled.devices.values()}


def clashes(modelled):
    return [event.message for event in modelled.events if event.kind is EventKind.CONFIG_CLASH]


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (("0.3", "0.4"), "main"),
        (("user: old", "user: old, max_job_age: 9m"), "main"),
        (("a.example:1", "a.example:2"), "main"),
        (("main", "primary"), "primary"),
    ],
)
async def test_an_edit_to_something_else_keeps_an_applied_login(restart, modelled, edit, name):
    async with restart() as steering:
        await apply(steering, NEW_WALLET)
    async with restart(*edit) as steering:
        assert (logins(modelled), steering.live.snapshot.state.revision) == ({name: "new"}, 3)
        assert bool(clashes(modelled)) is (name != "main")
    async with restart() as steering:
        assert (logins(modelled), steering.live.snapshot.state.revision) == ({name: "new"}, 3)


async def test_another_flag_keeps_an_applied_login(modelled, sqlite):
    flags = {"algorithm": "decred", "pool": ["a.example:1"], "user": "old"}
    async with modelled.steered(sqlite, startup_configuration(**flags)) as steering:
        await apply(steering, NEW_WALLET.replace("main", "'a.example:1'"))
    async with modelled.steered(sqlite, startup_configuration(**flags | {"pool": ["a.example:2"]})):
        assert logins(modelled) == {"a.example:2": "new"}


async def test_in_a_clash_the_later_change_wins_and_an_event_says_so(restart, modelled, config):
    async with restart() as steering:
        await apply(steering, NEW_WALLET)
    async with restart("old", "edited") as steering:
        assert logins(modelled) == {"main": "edited"}
        assert "pools.main.user was changed both in the file and by a command" in clashes(modelled)[0]
        config.write_text(FILE.replace("old", "forgotten"))
        await eventually(lambda: time.time() > config.stat().st_ctime + 0.05, "the edit to be in the past")
        await apply(steering, NEW_WALLET)
    async with restart():
        assert logins(modelled) == {"main": "new"}
        assert "after the file was saved" in clashes(modelled)[0]


async def test_a_file_that_was_applied_and_then_edited_back_takes_effect(restart, modelled, config):
    async with restart() as steering:
        config.write_text(FILE.replace("old", "new"))
        await eventually(lambda: steering.config_file.unapplied == ["pools.main"], "the edit to be noticed")
        await apply(steering, config.read_text())
        await eventually(lambda: not steering.config_file.unapplied, "the edit to count as applied")
        config.write_text("pools: [")
        await eventually(lambda: "fleet.yaml:" in steering.config_file.error, "the mistake to be noticed")
    config.write_text(FILE)
    async with restart():
        assert logins(modelled) == {"main": "old"}


async def test_what_a_command_removed_or_reordered_stays_so(restart, modelled):
    async with restart() as steering:
        await apply(steering, NEW_WALLET.replace("main", "other") + POOL.removeprefix("pools:\n"))
    async with restart("0.3", "0.4") as steering:
        assert list(modelled.pools) == ["other", "main"]
        await steering.apply(Deletion("pool", "main", "alice"))
    async with restart("a.example", "b.example"):
        assert (logins(modelled), len(clashes(modelled))) == ({"other": "new"}, 1)


async def test_renaming_an_entry_in_the_file_undoes_no_command(restart, modelled):
    async with restart() as steering:
        await apply(steering, NEW_WALLET.replace("main", "other") + "profiles: {oc: {core_offset_mhz: 10}}")
        await steering.apply(Deletion("pool", "main", "alice"))
    async with restart("oc:", "overclock:") as steering:
        assert list(steering.live.snapshot.configuration.profiles) == ["overclock"]
        assert (offsets(modelled), len(clashes(modelled))) == ({10}, 1)
    async with restart("main", "primary"):
        assert (logins(modelled), len(clashes(modelled))) == ({"other": "new"}, 1)


async def test_keys_of_one_profile_merge(restart, modelled):
    async with restart() as steering:
        await apply(steering, "profiles: {oc: {core_offset_mhz: 60, temperature_target_c: 65}}")
    async with restart("fan_percent: 70", "fan_percent: 80, launch_ms: 5") as steering:
        settings = steering.live.snapshot.configuration.profiles["oc"].settings()
        assert settings == {"core_offset_mhz": 60, "fan_percent": 80, "launch_ms": 5}


async def test_an_edit_that_cannot_go_with_a_commands_change_leaves_the_entry_alone(
    restart, modelled, config
):
    pin = "a" * 64
    node = f"pools: {{main: {{algorithm: quantus, url: 'quic://a:1', cert_sha256: {pin}, password: one}}}}"
    config.write_text(node)
    async with restart() as steering:
        await apply(steering, node.replace("password: one", "user: wallet"))
    async with restart("one", "two"):
        assert (modelled.pools["main"].user, modelled.pools["main"].password) == ("wallet", "")
        assert ["stays as it is" in each for each in clashes(modelled)] == [True]


async def test_a_redacted_password_in_the_file_stays_with_its_pool(restart, modelled, config):
    config.write_text(FILE.replace("user: old", "user: old, password: hunter2"))
    for edit in [(), ("hunter2", "<redacted>"), ("old", "new")]:
        async with restart(*edit):
            assert modelled.pools["main"].password == "hunter2"
    with pytest.raises(BadInput, match="give it again"):
        async with restart("a.example", "b.example"):
            pass


async def test_a_database_of_release_0_1_0_keeps_an_applied_login(restart, modelled, sqlite):
    async with restart() as steering:
        await apply(steering, NEW_WALLET)
    await sqlite.run(lambda connection: connection.execute(delete(fleet_values)))
    async with restart("0.3", "0.4") as steering:
        assert (logins(modelled), steering.prices()["day"].per_kwh) == ({"main": "new"}, 0.4)


async def test_a_coordinator_with_an_outdated_copy_of_the_file_changes_no_login(database, modelled, config):
    async def start(origin, text):
        config.write_text(text)
        await modelled.started(database, startup_configuration(config=config), origin)
        return logins(modelled)["main"]

    new = FILE.replace("old", "new")
    starts = [
        ("a", FILE),
        ("b", FILE),
        ("a", new),
        ("b", FILE),
        ("b", FILE.replace("0.3", "0.4")),
        ("a", new),
    ]
    assert [await start(*each) for each in starts] == ["old"] * 2 + ["new"] * 4


async def test_a_failed_canary_returns_only_by_its_number(restart, modelled):
    async with restart() as steering:
        await apply(steering, "profiles: {oc: {core_offset_mhz: 400, fan_percent: 70}}", canary=QUICK)
        await verdict(steering)
        result = await steering.rollback(None, "bob")
        assert (offsets(modelled), result.changes) == ({50}, [])
        assert "revision 2 failed a canary" in result.warnings[0]
    async with restart("50", "400") as steering:
        assert (offsets(modelled), len(clashes(modelled))) == ({50}, 1)
        assert "failed its canary" in (await steering.rollback(2, "bob")).warnings[0]
        assert offsets(modelled) == {400}
        for _ in range(2):
            await steering.rollback(None, "bob")
            assert offsets(modelled) == {50}


async def test_a_rollback_or_an_old_file_that_changes_a_login_says_so(steering, modelled):
    await apply(steering, FILE)
    assert (await apply(steering, NEW_WALLET, name="wallet.yaml")).warnings == []
    (warning,) = (await apply(steering, FILE.replace("0.3", "0.4"))).warnings
    assert "goes back to old, which revision 2 had replaced with new" in warning
    assert (await steering.rollback(None, "bob")).warnings == [
        "the login of pools.main changes from old to new"
    ]
    assert modelled.events[-1].kind is EventKind.LOGIN_CHANGED


async def test_a_stored_revision_loads_whatever_would_refuse_it_today(modelled, sqlite, caplog):
    async def store(document):
        await sqlite.run(lambda connection: connection.execute(update(revisions).values(document=document)))

    async with modelled.steered(sqlite) as steering:
        await apply(steering, FILE)
    pool = {"algorithm": "decred", "url": "a.example:1", "user": "\u201cold\u201d"}
    profiles = {"a": {"knobs": {"gone": 1}}, "b": {"match": {"when": {"zone": "Atlantis"}}, "launch_ms": 5}}
    await store(json.dumps({"pools": {"main": pool}, "profiles": profiles}))
    async with modelled.steered(sqlite) as steering:
        assert logins(modelled) == {"main": pool["user"]}
        for words in ("pools.main.user: this holds a pasted", "knobs.gone", "profiles.b cannot be read"):
            assert words in caplog.text
        assert [problem.kind for problem in steering.problems()] == ["config-warning"]
        await apply(steering, FILE, prune=True)
        assert steering.live.snapshot.warnings == ()
    await store("{")
    with pytest.raises(CoordinatorError, match="damaged: revision 2"):
        async with modelled.steered(sqlite):
            pass
