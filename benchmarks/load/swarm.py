"""The simulated agents, and the hashing that they share."""

import asyncio
import os
import signal
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count
from random import Random

from benchmarks.load.agent import Observations, SimulatedAgent
from benchmarks.load.pacing import ticks, wait_until
from benchmarks.load.workload import Workload
from hashfleet_agent.link.reconnecting import Reconnector
from hashfleet_agent.measuring.process_pool import process_pool
from hashfleet_kernels.quantus import QUANTUS
from hashfleet_kernels.work import Proof
from hashfleet_proto import protocol
from hashfleet_proto.channels import Address
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.agent_pb2 import Job

# Within one hash interval, agents take their turn in this many groups.
_TURNS = 10
_NICENESS = 10
# One process serves all the agents. On a busy machine, more than this would run into their deadlines.
_JOINING_AT_ONCE = 30


def _prepare_hasher() -> None:
    os.nice(_NICENESS)
    # Ctrl-C reaches this process too, but its parent ends it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _pow_hashes(proofs: list[Proof]) -> list[int | None]:
    return QUANTUS.pow_hashes(proofs)


@dataclass(frozen=True, slots=True)
class Identity:
    name: str
    key: str


@dataclass(frozen=True, slots=True)
class _Member:
    identity: Identity
    agent: SimulatedAgent
    link: Reconnector
    running: asyncio.Task[None]


class Swarm:
    def __init__(self, workload: Workload, address: Address, token: Token) -> None:
        self.observations = Observations()
        # Held while simulated devices hash, which real ones do on their own hosts.
        self.hashing = asyncio.Lock()
        self._workload = workload
        self._address = address
        self._token = token
        self._rng = Random(1)
        self._numbers = count()
        self._members: list[_Member] = []

    def jobs(self) -> list[Job]:
        """One for each agent that has any."""
        return [member.agent.job for member in self._members if member.agent.job]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start the whole fleet. Hashing has a process of its own, so that it delays no report."""
        with process_pool(1, _prepare_hasher) as hasher:
            await asyncio.wrap_future(hasher.submit(_pow_hashes, []))
            async with asyncio.TaskGroup() as self._tasks:
                mining = self._tasks.create_task(self._keep_mining(hasher))
                await self._join()
                yield
                for task in (mining, *(member.running for member in self._members)):
                    task.cancel()

    async def _join(self) -> None:
        agents = self._workload.agents
        async for number in ticks(self._workload.joining_s / agents, agents):
            self._members.append(self._start(self.new_identity()))
            if number >= _JOINING_AT_ONCE:
                await self._until_served(self._members[number - _JOINING_AT_ONCE].agent)
        for member in self._members:
            await self._until_served(member.agent)

    async def _until_served(self, agent: SimulatedAgent) -> None:
        async def has_job() -> bool:
            return agent.job is not None

        await wait_until(has_job, "an agent's first job", interval_s=0.02)

    def new_identity(self) -> Identity:
        return Identity(f"rig-{next(self._numbers):05}", self._rng.randbytes(32).hex())

    async def stop(self, place: int, *, politely: bool) -> Identity:
        """End an agent as a shutdown would, or with no last report."""
        member = self._members[place]
        if politely:
            member.link.leave()
        else:
            member.running.cancel()
        await asyncio.wait([member.running])
        return member.identity

    def replace(self, place: int, identity: Identity) -> None:
        self._members[place] = self._start(identity)

    @contextmanager
    def withholding_shares(self) -> Iterator[None]:
        """Shares stay with their agents meanwhile, so that the number sent stands still."""
        self.observations.is_withholding = True
        yield
        self.observations.is_withholding = False

    def _start(self, identity: Identity) -> _Member:
        agent = SimulatedAgent(self._workload.devices, self.observations, self._rng)
        metadata = {protocol.AGENT_NAME_KEY: identity.name, protocol.AGENT_SECRET_KEY: identity.key}
        link = Reconnector([self._address], self._token, metadata, agent)
        return _Member(identity, agent, link, self._tasks.create_task(link.run()))

    async def _keep_mining(self, hasher: Executor) -> None:
        async for number in ticks(self._workload.hash_interval_s / _TURNS):
            async with self.hashing:
                await self._mine(self._members[number % _TURNS :: _TURNS], hasher)

    async def _mine(self, members: list[_Member], hasher: Executor) -> None:
        tries = []
        for agent in (member.agent for member in members if not member.running.done()):
            tries += [(agent, agent.outbox.stream, each) for each in agent.attempts(time.monotonic())]
            await asyncio.sleep(0)
        hashes = await asyncio.wrap_future(hasher.submit(_pow_hashes, [each.proof for _, _, each in tries]))
        for (agent, stream, attempt), pow_hash in zip(tries, hashes, strict=True):
            if pow_hash is not None and pow_hash <= attempt.target:
                agent.found(attempt, pow_hash, stream)
