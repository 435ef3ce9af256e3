"""A client with a recording listener, and a slow honest miner, for testing dialects without a fleet."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count

from hashfleet_coordinator.mining.pool_terms import Submission
from hashfleet_coordinator.pools.clients import ClientGroup, PoolClient
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.connection import PoolTimeouts
from hashfleet_coordinator.pools.urls import parse_url
from hashfleet_kernels.registry import ALGORITHMS
from tests.support.waiting import eventually

# Nothing times out unless a test shortens it.
PATIENT = PoolTimeouts(handshake_s=80, pong_s=80, answer_s=80, poll_s=0.02, retry_s=(0.01, 0.05))


def pool_config(keys, **changes):
    keys = keys | changes
    return PoolConfig("pool", ALGORITHMS[keys.pop("algorithm")], parse_url(keys.pop("url")), **keys)


class Miner:
    def __init__(self, config, timeouts, users):
        group = ClientGroup(config, timeouts)
        self.clients = [PoolClient(group, self, user) for user in users]
        self.client = self.clients[0]
        self.jobs, self.states, self.causes, self.rate = [], [], [], 0
        self._extranonces = count(1)

    def job_arrived(self, job):
        self.jobs.append(job)

    def state_changed(self, state, reason, cause):
        self.states.append((state, reason))
        self.causes.append(cause)

    def fleet_rate(self):
        return self.rate

    async def job(self, number=1):
        await eventually(lambda: len(self.jobs) >= number, f"job {number}; states: {self.states}")
        return self.jobs[number - 1]

    async def reason_for(self, state, words=""):
        def found():
            return [reason for each, reason in self.states if each is state and words in reason]

        return (await eventually(found, f"the state {state} with {words!r}; states: {self.states}"))[0]

    def find(self, job):
        """A share of a job whose algorithm needs no solver."""
        while True:
            proof = job.work.proof(next(self._extranonces), bytes(range(1, job.work.nonce.size + 1)))
            if (pow_hash := job.algorithm.pow_hash(proof)) <= job.target:
                return Submission(job, proof, pow_hash)

    def submit(self, job):
        return self.client.submit(self.find(job))


@asynccontextmanager
async def mining(keys, timeouts=(), users=("",), **changes):
    """Run a client for each of `users`. All report to one miner, which submits on the first."""
    miner = Miner(pool_config(keys, **changes), replace(PATIENT, **dict(timeouts)), users)
    tasks = [asyncio.create_task(client.run()) for client in miner.clients]
    try:
        yield miner
    finally:
        for task in tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
