"""Spreading a fleet over several connections to a pool that limits each one's submits."""

from collections.abc import Iterator
from math import ceil

from hashfleet_coordinator.mining.members import FleetDevice
from hashfleet_coordinator.mining.pools import Pool, PoolConnection

# Shares come in bursts, so a connection is planned for this part of its limit.
_PLANNED_LOAD = 0.5
# Rates wander; devices move only for a difference larger than this part of the busier connection's.
_TOLERATED_IMBALANCE = 0.2


def connections_wanted(pool: Pool) -> int:
    job, present = pool.job, len(pool.connections)
    if not job or not job.terms.max_submit_rate:
        return present
    shares_per_s = sum(connection.rate for connection in pool.connections) / job.terms.algorithm.work_at(
        job.terms.target
    )
    needed = ceil(shares_per_s / (job.terms.max_submit_rate * _PLANNED_LOAD))
    needed = max(
        min(
            needed, pool.spec.max_connections, sum(len(connection.devices) for connection in pool.connections)
        ),
        1,
    )
    # Closing a connection loses its shares in flight, so spare ones stay until they are the greater part.
    return present if needed <= present <= 2 * needed else needed


def balancing_moves(pool: Pool) -> Iterator[tuple[FleetDevice, PoolConnection]]:
    """Moves that even out the live connections' rates. The caller makes each before it takes the next."""
    rates = {connection: connection.rate for connection in pool.live_connections}
    while len(rates) > 1:
        busiest, quietest = max(rates, key=rates.__getitem__), min(rates, key=rates.__getitem__)
        gap = rates[busiest] - rates[quietest]
        device = next((device for device in busiest.devices if 0 < device.rate < gap * 0.9), None)
        if not device or gap < rates[busiest] * _TOLERATED_IMBALANCE:
            return
        rates[busiest] -= device.rate
        rates[quietest] += device.rate
        yield device, quietest
