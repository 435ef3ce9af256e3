"""Following the events as they are stored."""

import pytest
from sqlalchemy import delete

from hashfleet_coordinator.database.tables.history import events
from hashfleet_coordinator.queries.history import HistoryQueries
from hashfleet_proto.v1.history_pb2 import FollowEventsRequest


@pytest.fixture
def store(database):
    def store_ids(*ids, agent="rig"):
        texts = {"kind": "xid", "message": "", "agent": agent, "device": "", "pool": "", "actor": ""}
        with database.transaction() as connection:
            connection.execute(events.insert(), [{"id": each, "time": 1.0, **texts} for each in ids])

    return store_ids


async def test_each_event_comes_once_even_when_ids_are_committed_out_of_order(database, store):
    history, request = (
        HistoryQueries(database, dict),
        FollowEventsRequest(events={"filter": {"agent": "rig"}}),
    )

    async def new_ids():
        ids, has_more = [], True
        while has_more:
            response = await history.follow_events(request)
            request.cursor.CopyFrom(response.cursor)
            ids, has_more = [*ids, *(event.id for event in response.events)], response.has_more
        return ids

    store(1, 3)
    assert await new_ids() == []
    store(6)
    store(5, agent="other")
    assert await new_ids() == [6]
    store(2, 4, 7)
    assert (await new_ids(), await new_ids()) == ([2, 4, 7], [])
    store(*range(10**9, 10**9 + 1200))
    assert await new_ids() == list(range(10**9, 10**9 + 1200))

    with database.transaction() as connection:
        connection.execute(delete(events).where(events.c.id > 3))
    assert await new_ids() == []
    store(4)
    assert await new_ids() == [4]
