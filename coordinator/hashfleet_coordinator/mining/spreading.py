"""Which of a pool's connections each device uses.

A device uses a connection of its own login. If the pool limits the submits on each connection, the login's
devices are spread over several. If the pool has no room for the login, its devices share a connection that
pays the same wallet.
"""

from collections.abc import Iterable, Iterator
from math import ceil

from hashfleet_coordinator.mining.members import FleetDevice
from hashfleet_coordinator.mining.pools import Pool, PoolConnection, PoolLogin

# The cap on one login's connections, when the pool's `max_connections` is not set.
CONNECTIONS_PER_LOGIN = 64
# Plan to load each connection to this fraction of its limit, because shares come in bursts.
_PLANNED_LOAD = 0.5
# Rates wander, so devices move only for a difference larger than this part of the busier connection's rate.
_TOLERATED_IMBALANCE = 0.2


def pick_connection(pool: Pool, login: PoolLogin, device: FleetDevice, now: float) -> PoolConnection | None:
    """Return a live connection for the device, preferring the one that it has."""
    current = device.connection
    if current and current.login is login and current.job:
        return current
    if own := [connection for connection in login.connections if connection.job]:
        return min(own, key=lambda connection: len(connection.devices))
    if not login.may_share or login.is_awaited(now):
        return None
    same_wallet = pool.live_by_wallet.get(login.wallet, {})
    return current if current in same_wallet else next(iter(same_wallet), None)


def connections_needed(pool: Pool, login: PoolLogin) -> int:
    """Return how many connections keep the login's devices under the pool's submit limit."""
    capacity = next((_capacity(each) for each in login.connections if each.job), None)
    if not capacity:
        return 1
    needed = ceil(sum(device.rate for device in login.devices) / capacity)
    needed = max(min(needed, pool.spec.max_connections or CONNECTIONS_PER_LOGIN, len(login.devices)), 1)
    # Closing a connection loses its shares in flight, so spare connections are closed only when they
    # outnumber the needed ones.
    present = login.connections_needed
    return present if needed <= present <= 2 * needed else needed


def balancing_moves(pool: Pool) -> Iterator[tuple[FleetDevice, PoolConnection]]:
    """Yield moves that even out the connections' loads. The caller makes each before it takes the next."""
    for login in pool.logins.values():
        if len(login.connections) > 1:
            yield from _even_out(connection for connection in login.connections if connection.job)
    for connections in pool.live_by_wallet.values():
        yield from _spill_guests(list(connections))


def _capacity(connection: PoolConnection) -> float | None:
    """Return the rate that the connection is planned to carry, or None if it has no submit limit."""
    terms = connection.job.terms if connection.job else None
    if not terms or not terms.submits_per_s:
        return None
    return terms.submits_per_s * _PLANNED_LOAD * terms.algorithm.work_at(terms.target)


def _even_out(connections: Iterable[PoolConnection]) -> Iterator[tuple[FleetDevice, PoolConnection]]:
    rates = {connection: connection.rate for connection in connections}
    while len(rates) > 1:
        busiest, quietest = max(rates, key=rates.__getitem__), min(rates, key=rates.__getitem__)
        gap = rates[busiest] - rates[quietest]
        device = next((device for device in busiest.devices if 0 < device.rate < gap * 0.9), None)
        if not device or gap < rates[busiest] * _TOLERATED_IMBALANCE:
            return
        rates[busiest] -= device.rate
        rates[quietest] += device.rate
        yield device, quietest


def _spill_guests(connections: list[PoolConnection]) -> Iterator[tuple[FleetDevice, PoolConnection]]:
    """Move other rigs' devices off a shared connection that has passed its submit limit."""
    rates: dict[PoolConnection, float] = {}
    for shared in connections:
        if not (capacity := _capacity(shared)):
            continue
        for guest in [device for device in shared.devices if device not in shared.login.devices]:
            rates = rates or {connection: connection.rate for connection in connections}
            quietest = min(rates, key=rates.__getitem__)
            if rates[shared] <= capacity or rates[quietest] + guest.rate >= rates[shared] * 0.9:
                break
            rates[shared] -= guest.rate
            rates[quietest] += guest.rate
            yield guest, quietest
