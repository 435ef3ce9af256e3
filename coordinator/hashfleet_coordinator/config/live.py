"""This coordinator's copy of the configuration and pauses, kept in step with the database and the clock."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from hashfleet_coordinator.config.policy import FleetPolicy, fingerprint
from hashfleet_coordinator.config.state import Snapshot
from hashfleet_coordinator.config.store import Edit, Store
from hashfleet_coordinator.mining.policy import Policy
from hashfleet_coordinator.mining.records import EventRecord
from hashfleet_coordinator.pools.config import PoolConfig

T = TypeVar("T")

RecordEvent = Callable[[EventRecord], object]
OnChange = Callable[[Mapping[str, PoolConfig], Policy], object]


class LiveState:
    """The configuration in force. It calls `on_change` whenever any device's settings or pools may change."""

    def __init__(
        self, store: Store, practice: PoolConfig, record_event: RecordEvent, on_change: OnChange
    ) -> None:
        self.store = store
        self.practice = practice
        self._record_event = record_event
        self._on_change = on_change
        self._snapshot: Snapshot | None = None
        self._fingerprint: object = None
        # Polls and edits take turns, so that a slow poll cannot overwrite the result of a later edit.
        self._turn = asyncio.Lock()

    @property
    def snapshot(self) -> Snapshot:
        assert self._snapshot is not None, "the first edit loads it"
        return self._snapshot

    def policy_at(self, moment: float) -> FleetPolicy:
        return FleetPolicy(self.snapshot, self.practice, moment)

    async def refresh(self) -> None:
        async with self._turn:
            self._snapshot = await self.store.load(self._snapshot)
        self.publish()

    async def edit(self, change: Callable[[Edit], T]) -> T:
        # The commit goes ahead even if the caller hangs up, so its events must be recorded too.
        return await asyncio.shield(self._edit(change))

    async def _edit(self, change: Callable[[Edit], T]) -> T:
        async with self._turn:
            result, self._snapshot, events = await self.store.edit(self._snapshot, change)
        for event in events:
            self._record_event(event)
        self.publish()
        return result

    def publish(self) -> None:
        now = time.time()
        if (current := fingerprint(self.snapshot, now)) != self._fingerprint:
            self._fingerprint = current
            policy = self.policy_at(now)
            self._on_change(policy.pools(), policy)
