"""The real core, with edges that are slow and unreliable."""

from collections import deque

from hashfleet_coordinator.errors import Conflict, OverLimit
from hashfleet_coordinator.mining.outgoing import take_outgoing
from hashfleet_coordinator.mining.pool_terms import Answer, DisconnectCause, PoolState, Verdict
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_proto.v1.agent_pb2 import ConnectResponse
from tests.support.promises import Claim
from tests.support.simulation.toy import TOY, Edges, FixedPolicy

# A stream takes no more than this many responses that have not been read.
_WINDOW = 2


class ModelCoordinator:
    def __init__(self, world):
        self._world, self._rng, self._record = world, world.rng, world.record
        self._start()

    def _start(self):
        self.edges = Edges(self._rng.getrandbits(64))
        self.fleet, self.frozen_until = self.edges.fleet, 0
        self.run = self.fleet.jobs.run
        self._greetings, self._checks, self._granted = deque(), deque(), deque()
        self._connections, self._sessions = {}, {}
        self.configure()

    def configure(self, reconnect=()):
        world = self._world
        policy = FixedPolicy(tuple(world.pools), frozenset(world.paused))
        self.fleet.configure([pool.spec for pool in world.pools.values()], reconnect, policy, world.now)

    def kill(self):
        """Another run takes its place at once."""
        for connection in [*self._connections.values(), *(each for each, _ in self._greetings)]:
            connection.is_broken = True
        for session in self._sessions.values():
            session.is_open = False
        self.record_events()
        self._start()

    def record_events(self):
        self._record.cut_off += self.edges.messages(EventKind.AGENT_CUT_OFF)

    def accept(self, connection, hello):
        self._greetings.append((connection, hello))

    def turn(self, now):
        steps = [self._greet, self._read, self._hash, self._serve_pools, self._use_database, self.fleet.tick]
        self._rng.shuffle(steps)
        for step in steps:
            step(now)
            self._write()

    def _due(self, waiting):
        """The items at the queue's head that are not held up until a later turn."""
        while waiting and self._world.is_lucky():
            yield waiting.popleft()

    def _greet(self, now):
        for connection, hello in self._due(self._greetings):
            if earlier := self.fleet.agents.get(connection.name):
                self.fleet.end_stream(earlier, Conflict("it connected again"), now)
            self._write()
            try:
                self._connections[self.fleet.agent_connected(connection.name, hello, "", now)] = connection
            except OverLimit:
                connection.is_broken = True

    def _read(self, now):
        for agent, connection in list(self._connections.items()):
            if not connection.is_broken:
                for request in self._due(connection.upward):
                    self._checks += self.fleet.agent_reported(agent, request, now) if agent.stream else ()
            elif self._world.is_lucky():
                del self._connections[agent]
                self.fleet.agent_disconnected(agent, "its connection ended", now)

    def _write(self):
        while self.edges.ended:
            self._connections.pop(self.edges.ended.pop()[0]).is_broken = True
        for agent in list(self.edges.woken):
            connection = self._connections.get(agent)
            if connection and len(connection.downward) >= _WINDOW:
                continue
            del self.edges.woken[agent]
            if connection and (wire := take_outgoing(agent)):
                self._record_leases(ConnectResponse.FromString(wire).leases)
                if not (connection.is_broken or connection.is_one_way):
                    connection.downward.append(wire)

    def _record_leases(self, leases):
        for lease in leases:
            first, end = int.from_bytes(lease.first), int.from_bytes(lease.last) + 1
            self._record.leases.append(Claim((self.run, lease.space), first, end, lease.worker_id, self.run))

    def _hash(self, now):
        for check in self._due(self._checks):
            self.fleet.shares.judge(check, TOY.pow_hash(check.proof), now)

    def _serve_pools(self, now):
        for pool_connection, submission, on_answer in self._due(self.edges.submissions):
            if (session := self._sessions.get(pool_connection)) and session.is_open:
                session.answers.append(
                    (on_answer, self._world.pools[pool_connection.pool.name].judge(submission))
                )
            else:
                on_answer(Answer(Verdict.STALE))
        for pool_connection, session in list(self._sessions.items()):
            if session.is_open and pool_connection in self.edges.connections:
                self._listen(pool_connection, session, now)
            else:
                self._hang_up(pool_connection, now)
        for pool_connection in list(self.edges.connections):
            if pool_connection in self.edges.connections and pool_connection not in self._sessions:
                self._connect(pool_connection, now)

    def _connect(self, pool_connection, now):
        pool = self._world.pools[pool_connection.pool.name]
        if not pool.is_up:
            cause = DisconnectCause.UNREACHABLE
        elif pool_connection.login.user == pool.refused_user:
            cause = DisconnectCause.LOGIN_FAILED
        elif sum(each.pool is pool_connection.pool for each in self._sessions) >= pool.admits:
            cause = DisconnectCause.TURNED_AWAY
        else:
            self._sessions[pool_connection] = pool.connect()
            return
        self.fleet.connection_changed(pool_connection, PoolState.DOWN, "refused", now, cause)

    def _listen(self, pool_connection, session, now):
        for on_answer, answer in self._due(session.answers):
            on_answer(answer)
        for job in self._due(session.jobs):
            if pool_connection not in self.edges.connections:
                return
            self.fleet.job_arrived(pool_connection, job, now)
            self._world.note_job(job)

    def _hang_up(self, pool_connection, now):
        session = self._sessions.pop(pool_connection)
        session.is_open = False
        for on_answer, _ in session.answers:
            on_answer(Answer(Verdict.UNANSWERED))
        if pool_connection in self.edges.connections:
            self.fleet.connection_changed(
                pool_connection, PoolState.DOWN, "it hung up", now, DisconnectCause.HANG_UP
            )

    def _use_database(self, now):
        # A tiny space needs several reservations to feed its devices for one round.
        for _ in range(self._rng.randint(1, 6)):
            self._exchange_with(self._world.database, now)

    def _exchange_with(self, database, now):
        for space, reservation in self._due(self._granted):
            self._noting_warnings(space, self.fleet.reserved, space, reservation, now)
        for space, request in self._due(self.edges.reservations):
            if not database.is_up:
                self._noting_warnings(space, self.fleet.reservation_failed, space, now)
                continue
            reservation, was_restored = database.reserve(request)
            self._granted.append((space, reservation))
            if was_restored:
                self.fleet.overlap_possible("the database has been restored", now)
                self._world.note_warning(None)
        if database.is_up:
            for share, on_commit in self._due(self.edges.uncommitted):
                database.write(share, self.run)
                if on_commit:
                    on_commit()

    def _noting_warnings(self, space, action, *arguments):
        earlier = len(self.edges.events)
        action(*arguments)
        if any(event.kind is EventKind.OVERLAP_POSSIBLE for event in self.edges.events[earlier:]):
            self._world.note_warning(space.key)
