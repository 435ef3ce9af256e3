"""Running a pool client for each of the core's links."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.policy import Policy
from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, PoolState, Submission, Verdict
from hashfleet_coordinator.mining.sources import Link, PoolSpec
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.link import PoolLink


@dataclass(slots=True)
class _Listener:
    fleet: Fleet
    link: Link
    # A cancelled client still reports its own end.
    is_open: bool = True

    def job_arrived(self, job: PoolJob) -> None:
        if self.is_open:
            self.fleet.job_arrived(self.link, job, time.monotonic())

    def state_changed(self, state: PoolState, reason: str) -> None:
        if self.is_open:
            self.fleet.link_changed(self.link, state, reason, time.monotonic())

    def fleet_rate(self) -> float:
        # A device that has been timed counts before it mines, so the first job already suits it.
        return sum(
            device.status.rate for device in self.link.devices if device.status.algorithm == device.algorithm
        )


class _Client(NamedTuple):
    connection: PoolLink
    listener: _Listener
    task: asyncio.Task[None]


def _spec(config: PoolConfig) -> PoolSpec:
    return PoolSpec(
        name=config.name,
        url=config.display_url,
        algorithm=config.algorithm,
        failback_after_s=config.failback_after_s,
        max_connections=config.max_connections,
        is_practice=config.is_practice,
    )


class PoolLinks:
    """The only holder of pool credentials."""

    fleet: Fleet

    def __init__(self) -> None:
        self._configs: Mapping[str, PoolConfig] = {}
        self._running: dict[Link, _Client] = {}
        self._unanswered: set[asyncio.Future[Answer]] = set()

    def configure(self, configs: Mapping[str, PoolConfig], policy: Policy) -> None:
        changed = [name for name, earlier in self._configs.items() if configs.get(name, earlier) != earlier]
        self._configs = configs
        self.fleet.configure(map(_spec, configs.values()), changed, policy, time.monotonic())

    def open(self, link: Link) -> None:
        listener = _Listener(self.fleet, link)
        connection = PoolLink(self._configs[link.pool.name], listener)
        self._running[link] = _Client(connection, listener, asyncio.create_task(connection.run()))

    def close(self, link: Link) -> None:
        if client := self._running.pop(link, None):
            client.listener.is_open = False
            client.task.cancel()

    def submit(self, link: Link, submission: Submission, on_answer: Callable[[Answer], None]) -> None:
        if link not in self._running:
            asyncio.get_running_loop().call_soon(
                on_answer, Answer(Verdict.STALE, "the coordinator was stopping")
            )
            return
        answer = self._running[link].connection.submit(submission)
        self._unanswered.add(answer)
        answer.add_done_callback(lambda _: on_answer(answer.result()))
        answer.add_done_callback(self._unanswered.discard)

    async def stop(self, grace_s: float) -> None:
        """Give the shares in flight a moment, then hang up."""
        if self._unanswered:
            await asyncio.wait(self._unanswered, timeout=grace_s)
        tasks = [client.task for client in self._running.values()]
        for link in list(self._running):
            self.close(link)
        if tasks:
            await asyncio.wait(tasks, timeout=grace_s)
