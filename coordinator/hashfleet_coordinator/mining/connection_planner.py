"""Deciding which connections to a pool are open.

A pool that no device mines keeps one connection, so that it has a job when it is needed. Once that
connection is live, each login that devices want gets a connection of its own, as far as there is room.
"""

from collections.abc import Callable, Iterable, Mapping
from math import inf

from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.pool_terms import DisconnectCause
from hashfleet_coordinator.mining.pools import LOGIN_CAUSES, NO_ROOM_CAUSES, Pool, PoolConnection, PoolLogin
from hashfleet_proto.pacing import TokenBucket

MOST_CONNECTIONS = 10_000
# A login that no device uses stays connected this long, for shares in flight and for a rig that restarts.
UNUSED_LOGIN_KEPT_S = 15
# A pool counts as full when it has turned away this many connections in a row, while others are live.
TURNED_AWAY_TO_STOP = 3
# After this long, a full pool is asked for more connections again.
FULL_POOL_RETRY_S = 60
# While every login has been refused, other rigs' logins are tried, since the fault may be one rig's name.
# A wrong wallet must not get the address banned, so only a few are tried at once, and then one at intervals.
_TRIAL_LOGINS = 4
_TRIAL_LOGIN_INTERVAL_S = 30


class ConnectionPlanner:
    """Opens and closes one pool's connections, through the two functions that it is given."""

    def __init__(
        self,
        pool: Pool,
        agents: Mapping[str, Agent],
        open_connection: Callable[[PoolConnection], None],
        close_connection: Callable[[PoolConnection, float], None],
    ) -> None:
        self._pool = pool
        self._agents = agents
        self._open_connection = open_connection
        self._close_connection = close_connection
        self._trials = TokenBucket(_TRIAL_LOGINS, 1 / _TRIAL_LOGIN_INTERVAL_S)
        self._trials_made = 0
        self._turned_away: set[PoolConnection] = set()
        self._full_until = -inf

    def plan(self, now: float) -> None:
        """Bring the pool's connections in line with what its devices want."""
        pool = self._pool
        # Discount connections that failed just before the whole pool went down: they do not indicate a
        # connection limit.
        if now >= self._full_until or pool.health.live_since is None:
            pool.observed_limit = None
        if pool.live_connections:
            self._resize(self._allot(now), now)
        else:
            self._seek_first_job(now)
        for login in [each for each in pool.logins.values() if not (each.devices or each.connections)]:
            del pool.logins[login.user]

    def close_all(self, now: float) -> None:
        self._close(list(self._pool.connections), now)

    def went_live(self, connection: PoolConnection) -> None:
        self._turned_away.clear()
        connection.login.has_displaced_another = False

    def failed(self, connection: PoolConnection, now: float) -> None:
        """Learn the pool's limit on connections from those that it turns away."""
        pool, login = self._pool, connection.login
        if connection.cause not in NO_ROOM_CAUSES or not pool.live_connections:
            self._turned_away.discard(connection)
            return
        login.turned_away_at = now
        self._turned_away.add(connection)
        # A wallet with no connection earns nothing, so it takes over the connection of a rig that can share
        # another.
        needs_a_place = login.wallet not in pool.live_by_wallet and not login.has_displaced_another
        if needs_a_place or len(self._turned_away) >= TURNED_AWAY_TO_STOP:
            login.has_displaced_another |= needs_a_place
            pool.observed_limit, self._full_until = len(pool.live_connections), now + FULL_POOL_RETRY_S

    def _allot(self, now: float) -> dict[PoolLogin, int]:
        """Return the number of connections for each login of a live pool."""
        pool, room = self._pool, self._room()
        wanted = [login for login in pool.logins.values() if login.devices]
        lingering = [
            login
            for login in pool.logins.values()
            if not login.devices and now - login.unused_since < UNUSED_LOGIN_KEPT_S and login.is_live
        ]
        # Closing the only live connection would take the pool's job away.
        is_served = any(login.is_live for login in (*wanted, *lingering))
        standby = [] if is_served else [next(iter(pool.live_connections)).login]
        wanted.sort(key=lambda each: (not each.is_live, not each.connections, each.turned_away_at))
        # Each wallet gets one connection before any wallet gets a second.
        first_of_wallet = {login.wallet: login for login in reversed(wanted)}
        leaders = [login for login in wanted if first_of_wallet[login.wallet] is login]
        counts = dict.fromkeys(list(dict.fromkeys([*leaders, *standby, *wanted, *lingering]))[:room], 1)
        room -= len(counts)
        for login in counts:
            extra = min(login.connections_needed - 1, room)
            counts[login] += extra
            room -= extra
        return counts

    def _room(self) -> int:
        pool = self._pool
        room = pool.spec.max_connections or MOST_CONNECTIONS
        if pool.observed_limit is None:
            return room
        # A refused login takes no place at the pool while it waits to be tried again.
        refused = sum(each.cause is DisconnectCause.LOGIN_FAILED for each in pool.connections)
        return min(room, pool.observed_limit + refused)

    def _resize(self, counts: Mapping[PoolLogin, int], now: float) -> None:
        surplus: list[PoolConnection] = []
        for login in self._pool.logins.values():
            if len(login.connections) > (count := counts.get(login, 0)):
                surplus += sorted(login.connections, key=lambda each: each.job is None)[count:]
        self._close(surplus, now)
        for login, count in counts.items():
            while len(login.connections) < count:
                self._open(login)

    def _seek_first_job(self, now: float) -> None:
        """Keep one connection trying, for a pool that has no job."""
        pool = self._pool
        if not pool.template.is_per_agent and not pool.connections:
            self._open(pool.login_state(pool.template.fill("", {})))
            pool.health.expect_answer(now)
        refused = [each for each in pool.connections if each.cause in LOGIN_CAUSES]
        hopeful = [each for each in pool.connections if each.cause not in LOGIN_CAUSES]
        most = (
            min(_TRIAL_LOGINS, pool.spec.max_connections or _TRIAL_LOGINS)
            if pool.template.is_per_agent
            else 1
        )
        if not pool.health.is_awaited(now):
            self._close([*hopeful[:1], *refused][most:] + hopeful[1:], now)
        if hopeful or not pool.template.is_per_agent or self._trials.wait_s(now):
            return
        if login := self._next_trial_login():
            self._trials.spend(1, now)
            if not pool.connections:
                pool.health.expect_answer(now)
            self._close(pool.connections[: max(len(pool.connections) + 1 - most, 0)], now)
            self._open(login)

    def _next_trial_login(self) -> PoolLogin | None:
        """Return a connected rig's login that is not being tried yet. Prefer one with an untried wallet."""
        pool = self._pool
        users = {each.login.user for each in pool.connections}
        wallets = {each.login.wallet for each in pool.connections}
        logins = (pool.login_of(agent) for agent in self._agents.values() if agent.stream)
        untried = [login for login in logins if not login.error and login.user not in users]
        untried = [login for login in untried if login.wallet not in wallets] or untried
        if not untried:
            return None
        self._trials_made += 1
        return pool.login_state(untried[(self._trials_made - 1) % len(untried)])

    def _open(self, login: PoolLogin) -> None:
        connection = PoolConnection(self._pool, login)
        login.connections.append(connection)
        self._pool.connections.append(connection)
        self._open_connection(connection)

    def _close(self, connections: Iterable[PoolConnection], now: float) -> None:
        if not (closed := dict.fromkeys(connections)):
            return
        self._pool.connections = [each for each in self._pool.connections if each not in closed]
        for connection in closed:
            connection.login.connections.remove(connection)
            self._turned_away.discard(connection)
            self._close_connection(connection, now)
