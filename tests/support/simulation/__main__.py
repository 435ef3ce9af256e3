"""Run many schedules: python -m tests.support.simulation [COUNT [FIRST_SEED [direct-fallback]]]

A schedule uses a toy algorithm. Messages are delayed, and lost with their stream. Most narrow spaces start
nearly used up. In a schedule with an even seed, each rig has its own pool connection.

With `direct-fallback`, partitions also cut rigs off, and standbys are killed. Every schedule then ends with a
partition. Each rig must mine during it, and hand back afterwards.
"""

import sys
from collections import Counter

from tests.support.promises import broken_promises, meetings
from tests.support.simulation.world import World

_PROGRESS_EVERY = 250


def main(count=10_000, first_seed=0, mode=""):
    direct_fallback = {"": False, "direct-fallback": True}[mode]
    totals = Counter()
    for done, seed in enumerate(range(first_seed, first_seed + count), 1):
        world = World(seed, worker_names=seed % 2 == 0, direct_fallback=direct_fallback)
        record = world.run()
        broken = broken_promises(record)
        totals.update(record.rows.values())
        totals.update(
            faults=world.faults.total(),
            leases=len(record.leases),
            launches=len(record.searches),
            shares=len(record.rows),
            stretches_alone=world.stretches_alone,
            schedules_with_overlap=any(meetings(record.searches)),
            schedules_failed=bool(broken),
        )
        if broken:
            print(f"seed {seed}: {broken[0]}", flush=True)
        if done % _PROGRESS_EVERY == 0 or done == count:
            summary = ", ".join(f"{total} {name}" for name, total in sorted(totals.items()))
            print(f"{done} schedules: {summary}", flush=True)
    return int(totals["schedules_failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3]), *sys.argv[3:]))
