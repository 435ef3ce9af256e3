"""Fleet files, jobs and feed replies for the earnings tests."""

import json
from dataclasses import replace
from random import Random

from hashfleet_coordinator.earnings.market import Market, SeenJob
from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_kernels.registry import choose
from tests.support.modelled_fleet import fleet_file

# Monday 2027-01-04, 00:00 UTC.
NOW = 1_799_020_800
# The numbers of a real reply, for another coin.
REPLY = {
    "block_time": "177.0",
    "block_reward": 2252.15,
    "nethash": 57388423882767740112,
    "exchange_rate": 0.0000228306,
    "revenue": "$6.86",
    "btc_revenue": "0.00008330",
    "lagging": False,
    "timestamp": NOW,
}


def reply(**changes):
    return json.dumps(REPLY | changes).encode()


class MockFeed:
    """Answers each request with `status` and `body`, or with nothing if `body` is None."""

    def __init__(self):
        self.status, self.body, self.paths = 200, reply(), []

    async def serve(self, reader, writer):
        self.paths.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        if self.body is None:
            await reader.read()
        else:
            writer.write(f"HTTP/1.1 {self.status} X\r\nLocation: /other\r\n\r\n".encode() + self.body)
        writer.close()


def pool(algorithm, **keys):
    return {"algorithm": algorithm, "url": "stratum+tcp://pool.example:1", "user": "wallet", **keys}


def configuration(**sections):
    return fleet_file(json.dumps(sections)).configuration


def job(algorithm, block_target=None, header=None, solo=False):
    chosen = choose(algorithm).algorithm
    work = chosen.sample_work(Random(1))
    work = replace(work, header=header or work.header)
    return SeenJob.of(PoolJob("1", chosen, work, 1, block_target, True, 60, solo), NOW)


def market(config, readings=None, now=NOW, **jobs):
    """Every pool is live with a job that tells nothing, unless `jobs` gives it another job or None."""
    jobs = {name: job(each.algorithm) for name, each in config.pools.items()} | jobs
    return Market(config, {name: each for name, each in jobs.items() if each}, readings or {}, now)
