"""One seeded schedule: a fleet, the faults that befall it, and a calm in which it must recover."""

from collections import Counter
from math import inf
from random import Random

from hashfleet_agent.standby.timing import LONGEST_STEADY_S
from hashfleet_coordinator.mining.dispatch import USED_UP
from tests.support.promises import Record
from tests.support.simulation.agents import ModelAgent
from tests.support.simulation.coordinators import ModelCoordinator
from tests.support.simulation.services import ModelDatabase, ModelPool
from tests.support.simulation.standby import FALLBACK_AFTER_S, LoneAgent
from tests.support.simulation.toy import WIDE

_STORMY_ROUNDS = 45
_CALM_ROUNDS = 14
_DRAINING_ROUNDS = 8


class World:
    def __init__(self, seed, *, worker_names=False, direct_fallback=False):
        self.rng = rng = Random(seed)
        self.now, self.record, self.faults = 0.0, Record(), Counter()
        self.paused = set()
        self.database = ModelDatabase(rng, self.record)
        self.pools = {
            name: ModelPool(name, rng, self.record, worker_names)
            for name in ("main", "backup")[: rng.randint(1, 2)]
        }
        self.coordinators = [ModelCoordinator(self) for _ in range(rng.choice([1, 2, 2, 3]))]
        self.fallback_pools = tuple(self.pools)[rng.choice([0, -1]) :] if direct_fallback else ()
        self.stretches_alone = self.shares_from_backlogs = self.rounds_split = 0
        kind = LoneAgent if direct_fallback else ModelAgent
        self.agents = [kind(f"rig-{n}", rng.randint(1, 2), self) for n in range(rng.randint(1, 3))]
        self._luck = rng.choice([0.7, 0.9, 0.98])
        # Each schedule has only some kinds of fault, so that the rare ones are not drowned out.
        self._kinds = [fault for fault in FAULTS if rng.random() < 0.5] or FAULTS
        if worker_names:
            self._kinds = [*self._kinds, *LOGIN_FAULTS]
        if direct_fallback:
            self._kinds = [*self._kinds, *PARTITION_FAULTS]
        self._found, self._narrow_spaces, self._warned, self._recovered = set(), {}, set(), set()

    def is_lucky(self):
        """False when a message is to be held up."""
        return self.rng.random() < self._luck

    def note_found(self, pow_hash):
        (self.record.found_again if pow_hash in self._found else self.record.owed).add(pow_hash)
        self._found.add(pow_hash)

    def note_job(self, job):
        if (width := job.work.extranonce.size) < WIDE:
            space = job.work.with_time(bytes(4)).header
            self._narrow_spaces[space] = f"{job.algorithm.name}/{job.pool_extranonce.hex()}/{width}"

    def note_warning(self, cursor_key):
        """None stands for every cursor."""
        self._warned.add(cursor_key)

    def run(self):
        for _ in range(_STORMY_ROUNDS):
            if self.rng.random() < 0.25:
                _any_pool(self).new_job()
            if self.rng.random() < 0.4:
                fault = self.rng.choice(self._kinds)
                self.faults[fault.__name__] += 1
                fault(self)
            self._round()
        if self.fallback_pools:
            self._calm_partition()
        self._calm()
        self.record.stuck += self._stuck_devices()
        self._drain()
        return self.record

    def _round(self):
        self.now += self.rng.uniform(0, 4)
        actors = [*self.coordinators, *self.agents]
        self.rng.shuffle(actors)
        for actor in actors:
            if self.now >= actor.frozen_until:
                actor.turn(self.now)
        if self.fallback_pools:
            mining = [agent for agent in self.agents if any(it.is_mining for it in agent.workers.values())]
            self.rounds_split += len({bool(agent.standby) for agent in mining}) == 2

    def _calm_partition(self):
        """With all else well, cut some rigs off. Each must mine on, and hand back when the partition ends."""
        cut_off = [agent for agent in self.agents if self.rng.random() < 0.5]
        self._end_partitions()
        for agent in cut_off:
            agent.cut_off_until = inf
        self._calm(settling_s=2 * FALLBACK_AFTER_S)
        self.record.stuck += (f"{device}, in a partition" for device in self._stuck_devices())
        self._end_partitions()
        self.record.stuck += [f"{agent.name} is still alone" for agent in self.agents if agent.standby]

    def _end_partitions(self):
        for agent in self.agents:
            agent.cut_off_until = 0
        self._calm(settling_s=LONGEST_STEADY_S)

    def _calm(self, settling_s=0):
        self._luck, self.database.is_up = 1, True
        self.paused.clear()
        for actor in (*self.coordinators, *self.agents):
            actor.frozen_until = 0
        for coordinator in self.coordinators:
            coordinator.configure()
        for pool in self.pools.values():
            pool.is_up, pool.refused_user = True, None
            pool.new_job()
        for agent in self.agents:
            if agent.connection and agent.connection.is_one_way:
                agent.connection.is_broken = True
        self._recovered, settled_at = set(), self.now + settling_s
        while self.now < settled_at:
            self._round()
        for number in range(_CALM_ROUNDS):
            self._round()
            if number >= _CALM_ROUNDS // 2:
                self._recovered |= {worker for worker in self._workers() if _is_served(worker)}

    def _workers(self):
        return [worker for agent in self.agents for worker in agent.workers.values()]

    def _stuck_devices(self):
        for worker in self._workers():
            if worker not in self._recovered:
                yield f"{worker.address} ({worker.assignment and worker.assignment.idle_reason})"

    def _drain(self):
        """Pause everything, so that all that was found can reach the history."""
        self.paused = {agent.name for agent in self.agents}
        for coordinator in self.coordinators:
            coordinator.configure()
        for _ in range(_DRAINING_ROUNDS):
            self._round()
        self.database.sweep({coordinator.run for coordinator in self.coordinators})
        for coordinator in self.coordinators:
            coordinator.record_events()
        self.record.stuck += [f"{agent.name} still resends" for agent in self.agents if agent.unacknowledged]
        if self.fallback_pools:
            self.record.stuck += [f"{agent.name} keeps a backlog" for agent in self.agents if agent.backlog]
        self.record.warned_spaces = {
            space for space, key in self._narrow_spaces.items() if self._warned & {key, None}
        }


def _is_served(worker):
    return worker.is_mining or (worker.assignment and worker.assignment.idle_reason == USED_UP)


def _any_pool(world):
    return world.rng.choice(list(world.pools.values()))


def _any_agent(world):
    return world.rng.choice(world.agents)


def _freeze(world, actors):
    world.rng.choice(actors).frozen_until = world.now + world.rng.choice([5, 20, 150])


def kill_worker(world):
    world.rng.choice(list(_any_agent(world).workers.values())).restart(world.rng)


def kill_agent(world):
    _any_agent(world).kill()


def freeze_agent(world):
    _freeze(world, world.agents)


def break_stream(world):
    if connection := _any_agent(world).connection:
        connection.is_broken = True
        connection.downward.clear()


def lose_responses(world):
    if connection := _any_agent(world).connection:
        connection.is_one_way = True


def forge_share(world):
    _any_agent(world).forge_share()


def kill_coordinator(world):
    world.rng.choice(world.coordinators).kill()


def freeze_coordinator(world):
    _freeze(world, world.coordinators)


def pause_or_resume(world):
    world.paused ^= {_any_agent(world).name}
    for coordinator in world.coordinators:
        coordinator.configure()


def reconfigure_pool(world):
    world.rng.choice(world.coordinators).configure(reconnect=[_any_pool(world).name])


def pool_hangs_up(world):
    pool = _any_pool(world)
    pool.is_up = world.rng.random() < 0.7
    pool.hang_up()


def drop_one_connection(world):
    if sessions := _any_pool(world).sessions:
        world.rng.choice(sessions).is_open = False


def refuse_one_login(world):
    _any_pool(world).refused_user = f"W.{_any_agent(world).name}"


def repeat_job(world):
    _any_pool(world).repeat_job()


def change_extranonce(world):
    _any_pool(world).change_extranonce()


def change_target(world):
    _any_pool(world).change_target()


def database_outage(world):
    world.database.is_up = not world.database.is_up


def restore_database(world):
    world.database.restore()


def jump_wall_clock(world):
    world.rng.choice(world.coordinators).fleet.effects.unix_offset += world.rng.uniform(-1e7, 1e7)


def stall_everything(world):
    """As when hosts are suspended: every steady clock leaps, with messages under way."""
    world.now += world.rng.choice([30, 130, 400])


def cut_off_rigs(world):
    """Some rigs, or all, lose every coordinator and can still reach the pools."""
    until = world.now + world.rng.choice([4, 15, 60])
    for agent in world.rng.sample(world.agents, world.rng.randint(1, len(world.agents))):
        agent.cut_off_until = until


def kill_standby(world):
    _any_agent(world).kill_standby()


PARTITION_FAULTS = [cut_off_rigs, cut_off_rigs, kill_standby]
LOGIN_FAULTS = [drop_one_connection, refuse_one_login]
FAULTS = [
    *(kill_worker, kill_agent, freeze_agent, break_stream, lose_responses, forge_share),
    *(kill_coordinator, freeze_coordinator, pause_or_resume, reconfigure_pool),
    *(pool_hangs_up, repeat_job, change_extranonce, change_target),
    *(database_outage, restore_database, jump_wall_clock, stall_everything),
]
