"""Rigs that mine alone: the real core as their standby, and the real clock for going alone and back."""

from dataclasses import replace
from typing import NamedTuple

from hashfleet_agent.standby.timing import OutageClock
from hashfleet_coordinator.mining.cursors import reserve
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import ShareRecord
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse
from tests.support.simulation.agents import Connection, ModelAgent
from tests.support.simulation.coordinators import ModelCoordinator
from tests.support.simulation.toy import TOY, FixedPolicy

FALLBACK_AFTER_S = 6


class Plan(NamedTuple):
    pools: tuple
    paused: frozenset


class ModelStandby(ModelCoordinator):
    """A core with its rig's plan for a configuration, its rig's backlog for a history, and no database."""

    def __init__(self, world, agent):
        self._agent, self._cursors = agent, {}
        super().__init__(world)

    def configure(self, reconnect=()):
        plan = self._agent.plan
        specs = [self._world.pools[name].spec for name in plan.pools]
        self.fleet.configure(specs, reconnect, FixedPolicy(*plan), self._world.now)

    def turn(self, now):
        super().turn(now)
        # A share is stored in the same step that submits it.
        self._use_database(now)

    def _use_database(self, now):
        while self.edges.reservations:
            space, request = self.edges.reservations.popleft()
            reservation = reserve(self._cursors.get(request.key), request)
            self._cursors[request.key] = reservation.cursor
            self._world.note_warning(space.key)
            self.fleet.reserved(space, reservation, now)
        while self.edges.uncommitted:
            share, on_commit = self.edges.uncommitted.popleft()
            self._agent.keep(share)
            if on_commit:
                on_commit()


class LoneAgent(ModelAgent):
    """An agent with a plan. While alone, its `connection` is to its standby, and `held` to a coordinator."""

    def __init__(self, name, devices, world):
        super().__init__(name, devices, world)
        # These two are on its disk.
        self.plan, self.backlog = None, {}
        self.cut_off_until = 0
        self.standby = self.held = None
        self._clock = OutageClock(FALLBACK_AFTER_S, self._rng, world.now)

    def keep(self, share):
        if share.target or share.hash not in self.backlog:
            self.backlog[share.hash] = share

    def kill(self):
        self._end_standby()
        self._drop_held()
        stored = self._record.owed & self.backlog.keys()
        super().kill()
        self._record.owed |= stored
        self._clock = OutageClock(FALLBACK_AFTER_S, self._rng, self._world.now, silent_s=FALLBACK_AFTER_S)

    def kill_standby(self):
        if self.standby:
            self._end_standby()
            self._drop_held()
            self._lose_stream()

    def turn(self, now):
        if now < self.cut_off_until and (stream := self.held if self.standby else self.connection):
            stream.is_broken = True
        if self.standby:
            self._try_to_hand_back(now)
        elif not self.connection and self.plan and now >= self._clock.alone_at:
            self._go_alone(now)
        super().turn(now)
        if self.standby:
            self.standby.turn(now)
        elif self.connection and not self.connection.is_broken:
            self._send_backlog()

    def _is_stored(self, pow_hash):
        return pow_hash in self.backlog or super()._is_stored(pow_hash)

    def _connect(self):
        if self._world.now >= self.cut_off_until:
            super()._connect()

    def _receive(self, response, now):
        if not self.standby:
            self._note_answer(now)
        super()._receive(response, now)

    def _note_answer(self, now):
        if self._clock.connected_at > now:
            self._clock.connected(now)
        plan = Plan(self._world.fallback_pools, frozenset(self._world.paused))
        earlier, self.plan = self.plan, plan
        if self.standby and plan != earlier:
            self.standby.configure()

    def _lose_stream(self):
        if self.standby:
            # Its standby has cut it off, and exits.
            self._end_standby()
            self._drop_held()
        self._clock.lost(self._world.now)
        for share in self.unacknowledged.values() if self.plan else ():
            self.keep(ShareRecord(share.claim.hash, 0, self.name, "", "", TOY.name, Verdict.UNKNOWN))
        super()._lose_stream()

    def _go_alone(self, now):
        self._clock.went_alone(now)
        self._world.stretches_alone += 1
        self.standby, self.connection = ModelStandby(self._world, self), Connection(self.name)
        self.standby.accept(self.connection, self.hello)
        self._begin_stream()

    def _try_to_hand_back(self, now):
        if self.held and self.held.is_broken:
            self._drop_held()
        if not self.held and now >= self.cut_off_until:
            self.held, self._orders = Connection(self.name), []
            self._rng.choice(self._world.coordinators).accept(self.held, self.hello)
        while self.held and self.held.downward and self._world.is_lucky():
            self._orders.append(ConnectResponse.FromString(self.held.downward.popleft()))
            self._note_answer(now)
        if not (self.held and self._orders):
            return
        assignments = [each.desired.assignments for each in self._orders if each.HasField("desired")][-1]
        has_work = all(each.connection or each.paused for each in assignments)
        if now < self._clock.hand_back_at(has_work=has_work):
            self.held.upward.append(ConnectRequest())
            return
        self._clock.handed_back(now)
        self._end_standby()
        ModelAgent._lose_stream(self)
        self.connection, self.held = self.held, None
        self._begin_stream()
        for orders in self._orders:
            self._receive(orders, now)

    def _end_standby(self):
        if self.standby:
            self.standby.kill()
            self.standby = None

    def _drop_held(self):
        if self.held:
            self.held.is_broken, self.held = True, None
            self._clock.lost(self._world.now)

    def _send_backlog(self):
        """The acknowledgement is often lost, and the same records are then sent again."""
        database = self._world.database
        if database.is_up and self._clock.connected_at <= self._world.now and self._world.is_lucky():
            for share in self.backlog.values():
                verdict = Verdict.UNKNOWN if share.verdict is Verdict.PENDING else share.verdict
                database.write(replace(share, verdict=verdict), self.name)
                self._world.shares_from_backlogs += verdict is Verdict.ACCEPTED
            if self._world.is_lucky():
                self.backlog.clear()
