"""Which database a coordinator agrees to start on, and what it makes of a damaged one."""

import asyncio
import resource
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import func, select

from hashfleet_coordinator.api.rpc.server import watch_open_files
from hashfleet_coordinator.config.fleetfile.loading import read_fleet_file
from hashfleet_coordinator.coordinator import run_coordinator
from hashfleet_coordinator.database.backup import backup_chunks
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.history import agent_labels, shares
from hashfleet_coordinator.errors import CoordinatorError, DatabaseUnavailable
from hashfleet_coordinator.history.recorder import Recorder
from hashfleet_coordinator.options import CoordinatorOptions, StartupConfiguration
from hashfleet_proto.channels import Address
from tests.history.records import share
from tests.support.databases import shared_server
from tests.support.waiting import eventually

ANY_PORT = Address("127.0.0.1", 0)


def coordinator(folder, database=None):
    return run_coordinator(CoordinatorOptions(folder, ANY_PORT, ANY_PORT, database), StartupConfiguration())


async def start_and_stop(folder, database=None):
    async with coordinator(folder, database):
        return (folder / "join-token").read_text()


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.daemon
async def test_a_lost_database_is_refused_until_its_tokens_are_deleted(tmp_path):
    token, path = await start_and_stop(tmp_path), tmp_path / "history.db"
    for lose in (lambda: execute(path, "DELETE FROM fleet_values"), lambda: path.write_text(""), path.unlink):
        lose()
        with pytest.raises(CoordinatorError, match=r"from a backup.*on purpose, delete .*join-token"):
            await start_and_stop(tmp_path)
    assert (path.exists(), (tmp_path / "join-token").read_text()) == (False, token)
    for each in tmp_path.glob("*-token"):
        each.unlink()
    assert await start_and_stop(tmp_path) != token


@pytest.mark.daemon
async def test_a_fleet_on_postgresql_is_not_started_without_it(tmp_path):
    await start_and_stop(tmp_path, shared_server().create_database())
    with pytest.raises(CoordinatorError, match="add its --database"):
        await start_and_stop(tmp_path)
    with pytest.raises(CoordinatorError, match="is empty"):
        await start_and_stop(tmp_path, shared_server().create_database())


@pytest.mark.daemon
async def test_a_database_that_has_moved_is_not_mistaken_for_the_copy_that_was_left(tmp_path):
    await start_and_stop(tmp_path)
    execute(tmp_path / "history.db", f"VACUUM INTO '{tmp_path}/moved.db'")
    await start_and_stop(tmp_path, f"sqlite:///{tmp_path}/moved.db")
    with pytest.raises(CoordinatorError, match="add its --database"):
        await start_and_stop(tmp_path)
    for url in (f"sqlite:///{tmp_path}/history.db", None):
        await start_and_stop(tmp_path, url)


@pytest.mark.daemon
async def test_a_second_coordinator_on_one_sqlite_file_is_refused(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "a" / "history.db")
    async with coordinator(tmp_path / "a"):
        with pytest.raises(CoordinatorError, match="another coordinator is using the database"):
            await start_and_stop(tmp_path / "b", f"sqlite:///{tmp_path}/link.db")


@pytest.mark.daemon
async def test_a_damaged_agent_row_is_a_warning_and_a_damaged_ca_a_refusal(tmp_path, caplog):
    await start_and_stop(tmp_path)
    for name, last_heard, hello in (("a", 1, "x'ffff'"), ("b", "'soon'", "x''"), ("c", 1, "'text'")):
        row = f"'{name}', 'key', 0, 'gone:1', {last_heard}, {hello}"
        execute(tmp_path / "history.db", f"INSERT INTO agents VALUES ({row})")
    await start_and_stop(tmp_path)
    assert caplog.text.count("is damaged") == 3
    execute(tmp_path / "history.db", "UPDATE fleet_values SET value = substr(value, 1, 200)")
    with pytest.raises(CoordinatorError, match="damaged: the fleet's CA"):
        await start_and_stop(tmp_path)


@pytest.mark.daemon
async def test_a_damaged_token_is_replaced_and_a_damaged_name_is_left_out(tmp_path, caplog):
    await start_and_stop(tmp_path)
    path, tokens = tmp_path / "history.db", [tmp_path / "admin-token", tmp_path / "join-token"]
    before = [each.read_text() for each in tokens]
    execute(path, "UPDATE tokens SET expires = 'soon' WHERE role = 'admin'")
    execute(path, "INSERT INTO agents VALUES (x'ff00', 'key', 0, 'gone:1', 1, x'')")
    async with coordinator(tmp_path) as running:
        assert not await running.queries.agents()
    assert "token admin is damaged" in caplog.text
    assert [each.read_text() in before for each in tokens] == [False, True]
    execute(path, "UPDATE agents SET name = CAST(x'ff' AS TEXT)")
    with pytest.raises(CoordinatorError, match="backup"):
        await start_and_stop(tmp_path)


async def shares_in_backup(database, path):
    path.write_bytes(b"".join([chunk async for chunk in backup_chunks(database)]))
    with closing(open_database(path)) as copy:
        return await copy.read(lambda connection: connection.scalar(select(func.count()).select_from(shares)))


async def test_a_backup_holds_what_was_committed_and_opens_as_a_database(database, tmp_path):
    (recorder := Recorder(database)).share(share(1))
    await recorder.flush()
    with database.transaction() as writing:
        writing.execute(shares.delete())
        assert await shares_in_backup(database, tmp_path / "copy.db") == 1


async def test_a_database_that_is_deleted_in_use_is_noticed_and_can_be_rescued(tmp_path):
    with closing(open_database(tmp_path / "a #1?%41.db")) as database:
        (recorder := Recorder(database)).share(share(1))
        await recorder.flush()
        assert not database.is_deleted
        for path in tmp_path.glob("a #1*"):
            path.unlink()
        assert database.is_deleted
        assert await shares_in_backup(database, tmp_path / "copy.db") == 1


async def test_the_open_file_limit_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (3, 3))
    watching = asyncio.create_task(watch_open_files())
    await eventually(lambda: "the limit is 3" in caplog.text, "the warning")
    watching.cancel()


@pytest.mark.daemon
async def test_an_edited_config_file_and_a_deleted_database_are_listed_as_problems(tmp_path):
    (config := tmp_path / "fleet.yaml").write_text("profiles: {a: {launch_ms: 5}}")
    options = CoordinatorOptions(tmp_path, ANY_PORT, ANY_PORT)
    async with run_coordinator(options, StartupConfiguration(read_fleet_file(config))) as running:
        config.write_text("profiles: {a: {launch_ms: 6}}")
        (tmp_path / "history.db").unlink()
        await eventually(
            lambda: (
                {"config-edited", "database-deleted"}
                <= {each.kind for each in running.queries.latest.problems}
            ),
            "both problems",
        )


async def test_damage_in_a_json_column_is_named_as_damage(tmp_path):
    with closing(open_database(tmp_path / "history.db")) as database:
        with database.transaction() as connection:
            connection.exec_driver_sql("INSERT INTO agent_labels VALUES ('rig', '{cut')")
        with pytest.raises(DatabaseUnavailable, match="damaged: a stored value"):
            await database.read(lambda connection: connection.execute(select(agent_labels)).all())
