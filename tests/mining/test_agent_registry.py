"""The registry of agents: two coordinators that both hold a stream of one agent, and agents that leave."""

import time

import pytest
from sqlalchemy import select

from hashfleet_coordinator.api.rpc.agents import REPORT_INTERVAL_S
from hashfleet_coordinator.auth.agent_registry import AgentRegistry
from hashfleet_coordinator.auth.authority import Authority
from hashfleet_coordinator.auth.tokens import TokenStore
from hashfleet_coordinator.database.tables.fleet import agents
from hashfleet_coordinator.errors import Forbidden, Unauthenticated
from hashfleet_proto.v1.agent_pb2 import Hello
from tests.support.simulation.bench import Bench, Rig


@pytest.fixture
def gone():
    """The names of the coordinators that have stopped, whose agents the others list."""
    return set()


@pytest.fixture
async def join(database, gone):
    """Connects the one agent to a new coordinator."""
    tokens = TokenStore(database, Authority.generate())
    token = await tokens.create("rigs", "join", None)

    async def join(coordinator, silent_s=0):
        bench = Bench("main")
        registry = AgentRegistry(database, tokens, bench.fleet, coordinator, gone.__contains__)
        await registry.admit("rig", "k" * 64, token.credential)
        registry.note(Rig(bench, now=time.monotonic() - silent_s).agent)
        await registry.save()
        return bench, registry

    return join


def holder(database):
    with database.transaction() as connection:
        return connection.scalar(select(agents.c.coordinator))


async def test_a_silent_stream_ends_once_its_agent_is_with_another_coordinator(join, database):
    bench, registry = await join("one", silent_s=2 * REPORT_INTERVAL_S)
    await registry.refresh()
    assert not bench.ended

    await join("other")
    await registry.refresh()
    ((agent, error),) = bench.ended
    assert (str(error), agent.is_listed) == ("it has moved to coordinator other", False)
    registry.note(agent)
    await registry.save()
    assert holder(database) == "other"


async def test_a_stream_that_still_reports_wins_its_agent_back(join, database):
    bench, registry = await join("one")
    await join("other")
    await registry.refresh()
    await registry.save()
    assert (bench.ended, bench.fleet.agents["rig"].is_listed, holder(database)) == ([], True, "one")


async def test_a_forgotten_agent_leaves_nothing_behind(join):
    bench, registry = await join("one")
    await registry.forget("rig", "admin")
    assert not bench.fleet.agents
    assert [name for name, kept in vars(registry).items() if isinstance(kept, dict | set) and kept] == []


async def test_a_refresh_under_way_does_not_bring_a_forgotten_agent_back(join, database, monkeypatch):
    bench, registry = await join("one")

    async def forget_once_read(work):
        monkeypatch.undo()
        rows = await database.run(work)
        await registry.forget("rig", "admin")
        return rows

    monkeypatch.setattr(database, "run", forget_once_read)
    await registry.refresh()
    with pytest.raises(Unauthenticated):
        await registry.admit("rig", "k" * 64, "")
    assert not bench.fleet.agents


async def test_a_revoked_agent_holds_its_logins_until_it_has_been_refused(join, database):
    async def stored_logins():
        await registry.save()
        with database.transaction() as connection:
            return Hello.FromString(connection.scalar(select(agents.c.hello))).standby_logins

    bench, registry = await join("one")
    agent = bench.fleet.agents["rig"]
    agent.hello.standby_logins["main"] = "old"
    await registry.revoke("rig", "admin")
    registry.note(agent)
    assert await stored_logins() == {"main": "old"}
    with pytest.raises(Forbidden):
        await registry.admit("rig", "k" * 64, "")
    assert not agent.hello.standby_logins
    assert not await stored_logins()


def listed_logins(bench):
    return [dict(agent.hello.standby_logins) for agent in bench.fleet.agents.values() if agent.is_listed]


@pytest.mark.parametrize("has_noticed", [True, False])
async def test_a_refusal_by_another_coordinator_clears_the_logins_everywhere(join, database, has_noticed):
    bench, registry = await join("one")
    agent = bench.fleet.agents["rig"]
    agent.hello.standby_logins["main"] = "old"
    registry.note(agent)
    await registry.save()

    other_bench, tokens = Bench("main"), TokenStore(database, Authority.generate())
    other = AgentRegistry(database, tokens, other_bench.fleet, "other", lambda _: False)
    await other.refresh()
    await other.revoke("rig", "admin")
    if has_noticed:
        await registry.refresh()
    assert listed_logins(bench) == [{"main": "old"}]
    with pytest.raises(Forbidden):
        await other.admit("rig", "k" * 64, "")
    await other.save()
    # The first coordinator stores what it last knew only now.
    registry.note(agent)
    await registry.save()
    await registry.refresh()
    await other.refresh()
    assert (listed_logins(bench), listed_logins(other_bench)) == ([], [{}])


async def test_an_agent_that_is_listed_again_has_the_logins_that_it_last_reported(join, gone):
    bench, registry = await join("one", silent_s=2 * REPORT_INTERVAL_S)
    bench.fleet.agents["rig"].hello.standby_logins["main"] = "old"
    other_bench, other = await join("other")
    other_bench.fleet.agents["rig"].hello.standby_logins["main"] = "new"
    other.note(other_bench.fleet.agents["rig"])
    await other.save()
    await registry.refresh()
    assert listed_logins(bench) == []

    gone.add("other")
    await registry.refresh()
    assert listed_logins(bench) == [{"main": "new"}]
