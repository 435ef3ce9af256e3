import asyncio
import sqlite3
import sys
import threading
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, select, text

from hashfleet_coordinator.database import schema
from hashfleet_coordinator.database.leadership import Leadership
from hashfleet_coordinator.database.opening import database_at, open_database
from hashfleet_coordinator.database.tables import whole_schema
from hashfleet_coordinator.database.tables.history import agent_labels
from hashfleet_coordinator.errors import BadInput, CoordinatorError, DatabaseUnavailable
from tests.support.databases import PASSWORD
from tests.support.waiting import eventually


def add_agent(connection):
    connection.execute(agent_labels.insert().values(agent="rig", labels={}))


def count_agents(connection):
    return connection.scalar(select(func.count()).select_from(agent_labels))


def test_migrations_build_the_schema_that_the_code_uses(database):
    with database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), whole_schema()) == []


async def test_a_failed_call_is_rolled_back(database):
    def fail(connection):
        add_agent(connection)
        raise KeyError

    with pytest.raises(KeyError):
        await database.run(fail)
    assert await database.run(count_agents) == 0


async def test_long_queries_hold_up_no_write_and_see_one_snapshot(database):
    started, written = threading.Event(), threading.Event()

    def long_query(connection):
        before = count_agents(connection)
        started.set()
        assert written.wait(90)
        return before, count_agents(connection)

    query = asyncio.create_task(database.read(long_query))
    await eventually(started.is_set, "the query to start")
    await database.run(add_agent)
    written.set()
    assert await query == (0, 0)


def test_a_newer_schema_is_refused(database, database_url):
    with database.transaction() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(CoordinatorError, match=r"schema 9999.*upgrade Hashfleet"):
        open_database(database_url)


def test_a_newer_file_keeps_every_byte(tmp_path):
    path = tmp_path / "history.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
    before = path.read_bytes()
    with pytest.raises(CoordinatorError, match="newer"):
        open_database(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


def test_sqlite_is_backed_up_before_a_migration_and_stays_private(tmp_path):
    old = database_at(tmp_path / "history.db")
    with old.transaction() as connection:
        schema.migrate(connection, "0001")
        add_agent(connection)
    old.close()
    with closing(open_database(tmp_path / "history.db")) as upgraded, upgraded.transaction() as connection:
        assert schema.stored_revision(connection, "") == schema.known_revisions()[0]
        assert {each.stat().st_mode & 0o777 for each in tmp_path.iterdir()} == {0o600}
    with closing(sqlite3.connect(tmp_path / "history.db.schema-0001.backup")) as backup:
        assert backup.execute("SELECT version_num, agent FROM alembic_version, agent_labels").fetchall() == [
            ("0001", "rig")
        ]


def test_a_damaged_file_is_named_and_kept(tmp_path):
    path = tmp_path / "history.db"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(CoordinatorError, match=r"history\.db.*restore it from a backup"):
        open_database(path)
    assert path.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize(
    "url",
    [
        "",
        "hunter2",
        "sqlite://",
        "mysql://me:hunter2@127.0.0.1/x",
        "postgresql://me:hunter2@127.0.0.1:port/x",
        "postgresql://me:a@hunter2@127.0.0.1/x",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(BadInput, match="postgresql://USER") as refusal:
        database_at(url)
    assert "hunter2" not in str(refusal.value)


def test_a_wrong_password_is_not_shown(postgres_url):
    with pytest.raises(DatabaseUnavailable, match="authentication failed") as refusal:
        open_database(postgres_url.replace(PASSWORD, "hunter2"))
    assert "hunter2" not in str(refusal.value)


def test_a_missing_extra_is_named(monkeypatch, postgres_url):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "hashfleet_coordinator.database.postgres", raising=False)
    with pytest.raises(CoordinatorError, match=r"hashfleet\[postgres\]"):
        open_database(postgres_url)


async def test_coordinators_that_start_together_migrate_once_and_one_leads(postgres_url):
    databases = await asyncio.gather(*(asyncio.to_thread(open_database, postgres_url) for _ in range(2)))
    rivals = [Leadership(each) for each in databases]
    tasks = {each: asyncio.create_task(each.run()) for each in rivals}
    for _ in databases:
        [leader] = await eventually(lambda: [each for each in rivals if each.is_leader()], "a leader")
        tasks[leader].cancel()
        await asyncio.wait([tasks[leader]])
        assert not leader.is_leader()
    for each in databases:
        each.close()


async def test_a_frozen_server_fails_every_waiting_call_and_ends_leadership(postgres_server):
    with closing(open_database(postgres_server.url())) as database:
        leadership = Leadership(database)
        task = asyncio.create_task(leadership.run())
        await eventually(leadership.is_leader, "leadership")
        postgres_server.freeze()
        calls = await asyncio.gather(*(database.run(add_agent) for _ in range(1000)), return_exceptions=True)
        assert {type(each) for each in calls} == {DatabaseUnavailable}
        await eventually(lambda: not leadership.is_leader(), "the leader to step down")
        postgres_server.thaw()
        assert await database.run(count_agents) == 0
        await eventually(leadership.is_leader, "leadership again")
        task.cancel()
