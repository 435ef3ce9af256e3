"""Each fault lasts for as long as its `with` block."""

import time
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import psutil
from sqlalchemy import func, select

from hashfleet_coordinator.database.tables.history import shares
from tests.support.waiting import wait_until


def _any_agent(site):
    return site.rng.choice(list(site.agents.values()))


@contextmanager
def frozen(target):
    target.freeze()
    try:
        yield
    finally:
        target.thaw()


@contextmanager
def killed(coordinator):
    coordinator.kill()
    yield
    coordinator.start()
    coordinator.wait_until_serving()


@contextmanager
def _cut(paths):
    """Nothing passes and nothing is closed, as when a cable is pulled."""
    for path in paths:
        path.stall()
    yield
    for path in paths:
        path.resume()


@contextmanager
def kill_worker(site):
    for worker in _any_agent(site).workers():
        with suppress(psutil.NoSuchProcess):
            worker.kill()
    yield


@contextmanager
def kill_agent(site):
    (agent := _any_agent(site)).kill()
    yield
    agent.start()


def freeze_agent(site):
    return frozen(_any_agent(site))


def cut_off_agent(site):
    return _cut(site.paths[site.rng.choice(list(site.agents))])


@contextmanager
def _refused(paths):
    for path in paths:
        path.refusing = True
        path.hang_up()
    yield
    for path in paths:
        path.refusing = False


@contextmanager
def _partition(site, how):
    """One rig loses every coordinator and mines alone, while the other keeps its own. Yields its name."""
    name = site.rng.choice(list(site.agents))
    with how(site.paths[name]):
        site.wait_until_alone(name)
        assert not any(site.standbys(other) for other in site.agents if other != name)
        yield name


def partition(site):
    return _partition(site, _refused)


def silent_partition(site):
    return _partition(site, _cut)


@contextmanager
def kill_standby(site):
    with partition(site) as name:
        (standby,) = site.standbys(name)
        standby.kill()
        wait_until(lambda: standby not in site.standbys(name), "the standby to end")
        site.wait_until_alone(name)
        yield


@contextmanager
def reboot_alone(site):
    with partition(site) as name:
        site.agents[name].kill()
        site.agents[name].start()
        site.wait_until_alone(name)
        yield


def kill_coordinator(site):
    return killed(site.rng.choice(site.coordinators))


def freeze_coordinator(site):
    return frozen(site.rng.choice(site.coordinators))


def cut_off_coordinator(site):
    number = site.rng.randrange(len(site.coordinators))
    return _cut([paths[number] for paths in site.paths.values()])


def kill_pool(site):
    return _refused([site.pool_path])


def freeze_pool(site):
    return _cut([site.pool_path])


@contextmanager
def kill_database(site):
    site.postgres.stop()
    yield
    site.postgres.start()
    site.database.engine.dispose()


def freeze_database(site):
    return frozen(site.postgres)


def cut_off_database(site):
    return _cut([site.database_path])


def fill_disk(site):
    process = site.coordinators[0].process
    return site.disk.full(process.pid) if process.poll() is None else nullcontext()


@contextmanager
def jump_clocks(site):
    """The coordinators' wall clock and the agents' go apart, and then come back."""
    offset_s = site.rng.choice([3600, 86400])
    site.clocks["coordinator"].set(offset_s)
    site.clocks["agent"].set(-offset_s)
    yield
    for clock in site.clocks.values():
        clock.set(0)


def wait_for_share_from_the_future(site):
    latest = select(func.max(shares.c.time))
    wait_until(lambda: site.read(latest)[0][0] > time.time() + 1800, "a share recorded by the wrong clock")


_EVERYWHERE = [
    *(kill_worker, kill_agent, freeze_agent, cut_off_agent),
    *(kill_coordinator, freeze_coordinator, cut_off_coordinator),
    *(kill_pool, freeze_pool, jump_clocks),
]


def faults_for(site):
    """The database's faults come last."""
    partitions = [partition, silent_partition, kill_standby, reboot_alone] if site.has_direct_fallback else []
    storage = [kill_database, freeze_database, cut_off_database] if site.is_shared else [fill_disk]
    return _EVERYWHERE + partitions + storage


def suffer(site, faults, seconds):
    """Keep the faults up together, end them in reverse order, and return the seconds that recovery took."""
    with ExitStack() as stack:
        for fault in faults:
            stack.enter_context(fault(site))
        time.sleep(seconds)
        ended_at = time.monotonic()
    site.wait_until_recovered()
    return time.monotonic() - ended_at


def move_agents(site, how):
    """Take an agent's coordinator away for as long as the move takes, and return those seconds."""
    lost = wait_until(lambda: site.coordinator_of("rig-0"), "rig-0 to mine")
    (survivor,) = (each for each in site.coordinators if each is not lost)
    with how(lost):
        lost_at = time.monotonic()
        wait_until(lambda: site.mining_for(survivor) == site.agents.keys(), "the agents to move")
        return time.monotonic() - lost_at
