"""Run many schedules: python -m tests.support.simulation [COUNT] [FIRST_SEED]"""

import sys
from collections import Counter

from tests.support.promises import broken_promises, meetings
from tests.support.simulation.world import World


def main(count=10_000, first_seed=0):
    totals = Counter()
    for seed in range(first_seed, first_seed + count):
        world = World(seed)
        record = world.run()
        broken = broken_promises(record)
        totals.update(record.rows.values())
        totals.update(
            faults=world.faults.total(),
            leases=len(record.leases),
            launches=len(record.searches),
            shares=len(record.rows),
            schedules_with_overlap=any(meetings(record.searches)),
            schedules_failed=bool(broken),
        )
        if broken:
            print(f"seed {seed}: {broken[0]}", flush=True)
    print(f"{count} schedules:", ", ".join(f"{total} {name}" for name, total in totals.items()))
    return int(totals["schedules_failed"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
