"""The long run: python -m tests.support.chaos sqlite|postgresql [SEED [direct-fallback]]

The pool is a mock dcrpool that gives every connection the same 4-byte space, and every job twice. A proxy on
each path makes the cuts. The seed fixes the faults and their order, but not the timing.

With `direct-fallback`, rigs mine alone after 3 s. That adds four faults in which only one rig mines alone: a
partition that closes its connections, a silent partition, a killed standby and a killed agent.

A run needs PostgreSQL and libfaketime. The full disk is a 32 MB tmpfs or, where mounting is not allowed, a
limit on file size.
"""

import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.chaos import faults
from tests.support.chaos.site import Site
from tests.support.fleet import Fleet
from tests.support.promises import broken_promises

# The longest outlasts the keepalive, after which an agent gives a coordinator up.
_DURATIONS_S = (2, 8, 20)
_PAIRS = 4
# How a coordinator is lost, and the seconds within which its agents must hash for the other.
_MOVES = [(faults.killed, 10)] * 3 + [(faults.frozen, 25)]


def schedule(site):
    """Every fault alone, and then some in the middle of a database fault."""
    kinds = faults.faults_for(site)
    storage = [fault for fault in kinds if fault.__name__.endswith(("database", "disk"))]
    # A coordinator cannot start without its database, so the database comes back first.
    pairs = [[other, site.rng.choice(storage)] for other in site.rng.sample(kinds[: -len(storage)], _PAIRS)]
    return [[fault] for fault in site.rng.sample(kinds, len(kinds))] + pairs


def main(database, seed="0", mode=""):
    folder = Path(tempfile.mkdtemp(prefix="hashfleet-faults-"))
    os.environ["HASHFLEET_LOCK_DIR"] = str(folder)
    print(f"logs are in {folder}", flush=True)
    fleet = Fleet(folder)
    shared = {"sqlite": False, "postgresql": True}[database]
    direct_fallback = {"": False, "direct-fallback": True}[mode]
    with Site(fleet, int(seed), shared=shared, direct_fallback=direct_fallback) as site:
        site.wait_until_recovered()
        for together in schedule(site):
            seconds = site.rng.choice(_DURATIONS_S)
            recovery_s = faults.suffer(site, together, seconds)
            names = " + ".join(fault.__name__ for fault in together)
            print(f"{names} for {seconds} s: recovered in {recovery_s:.1f} s", flush=True)
        slow_moves = []
        for how, most_s in _MOVES if site.is_shared else ():
            moved_s = faults.move_agents(site, how)
            print(f"coordinator {how.__name__}: hashing elsewhere in {moved_s:.1f} s")
            slow_moves += [f"coordinator {how.__name__}: the move took over {most_s} s"] * (moved_s > most_s)
            site.wait_until_recovered()
        site.finish()
        record = site.record()
        stretches = site.events("mined-alone")
    broken = broken_promises(record) + slow_moves
    broken += [f"a traceback in {name}.log" for name, log in fleet.close().items() if "Traceback" in log]
    print(f"{len(record.searches)} launches, {len(record.receipts)} shares at the pool", end="; ")
    print(f"{len(stretches)} stretches alone", end="; ")
    print(f"history: {dict(Counter(record.rows.values()))}")
    print(*broken or ["every promise was kept"], sep="\n")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
