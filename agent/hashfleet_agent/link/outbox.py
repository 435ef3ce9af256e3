"""The queue of shares, events and task updates that wait to be sent to a coordinator."""

import asyncio
import secrets
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from hashfleet_agent.worker.messages import VerifiedHit
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import MAX_SHARES_PER_MESSAGE, MAX_TEXT_LENGTH
from hashfleet_proto.v1.agent_pb2 import DeviceEvent, JobKey, PoolClaim, Share, ShareVerdict
from hashfleet_proto.v1.tasks_pb2 import TaskUpdate

MAX_WAITING_SHARES = 10_000
MAX_WAITING_EVENTS = 200


def clipped(text: str) -> str:
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH - 3] + "..."


def _share(address: str, found: VerifiedHit) -> Share:
    job = found.targeted.job
    share = Share(
        id=secrets.randbits(64),
        address=address,
        job=JobKey(**job.key._asdict()),
        report_target_number=found.targeted.target_number,
        extranonce=found.extranonce,
        nonce=found.nonce,
        time=found.time,
        solution=found.solution,
    )
    if found.pow_hash <= job.target:
        pow_hash = found.pow_hash.to_bytes(ALGORITHMS[job.algorithm].hash_bits // 8)
        share.claim.CopyFrom(PoolClaim(pool=job.pool, algorithm=job.algorithm, hash=pow_hash))
    return share


class Outbox:
    """Pool shares stay here until they are acknowledged. Everything else is sent once."""

    def __init__(self, capacity: int = MAX_WAITING_SHARES) -> None:
        # Set when a message must be sent now, without waiting for the next report.
        self.is_urgent = asyncio.Event()
        # The number of the current stream. It goes up by 1 each time that a stream ends.
        self.stream = 0
        # True while that stream is to this host's own standby.
        self.is_for_standby = False
        # Each device's pool shares since the agent started, and the verdicts that coordinators have told.
        self.shares_found: Counter[str] = Counter()
        self.verdicts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._capacity = capacity
        self._unacknowledged: dict[int, Share] = {}
        self._unsent: deque[int] = deque(maxlen=capacity)
        self._proof_shares: deque[tuple[str, Share]] = deque()
        self._lost: dict[str, Counter[str]] = {}
        self._events: deque[DeviceEvent] = deque(maxlen=MAX_WAITING_EVENTS)
        self._task_updates: list[TaskUpdate] = []

    @property
    def unacknowledged(self) -> int:
        return len(self._unacknowledged)

    def unacknowledged_shares(self) -> list[Share]:
        return list(self._unacknowledged.values())

    def add_hit(self, address: str, found: VerifiedHit) -> None:
        share = _share(address, found)
        if share.HasField("claim"):
            self.shares_found[address] += 1
            self._unacknowledged[share.id] = share
            self._unsent.append(share.id)
            self.is_urgent.set()
            if len(self._unacknowledged) > self._capacity:
                oldest = self._unacknowledged.pop(next(iter(self._unacknowledged)))
                self._lose(oldest.claim.algorithm, oldest)
        elif found.stream == self.stream:
            self._proof_shares.append((found.targeted.job.algorithm, share))
            if len(self._proof_shares) > self._capacity:
                self._lose(*self._proof_shares.popleft())

    def add_event(self, address: str, kind: DeviceEvent.Kind.ValueType, message: str) -> None:
        self._events.append(DeviceEvent(address=address, kind=kind, message=clipped(message)))
        self.is_urgent.set()

    def add_task_update(self, update: TaskUpdate) -> None:
        self._task_updates.append(update)
        self.is_urgent.set()

    def acknowledge(self, share_ids: Iterable[int]) -> None:
        for share_id in share_ids:
            self._unacknowledged.pop(share_id, None)

    def count_verdicts(self, verdicts: Iterable[ShareVerdict]) -> None:
        for each in verdicts:
            if each.address in self.shares_found:
                self.verdicts[each.address][each.verdict] += 1

    def take_shares(self) -> list[Share]:
        """Return as many shares as fit in one message, pool shares first."""
        shares: list[Share] = []
        while self._unsent and len(shares) < MAX_SHARES_PER_MESSAGE:
            if share := self._unacknowledged.get(self._unsent.popleft()):
                shares.append(share)
        while self._proof_shares and len(shares) < MAX_SHARES_PER_MESSAGE:
            shares.append(self._proof_shares.popleft()[1])
        if self._unsent or self._proof_shares:
            self.is_urgent.set()
        return shares

    def take_events(self) -> list[DeviceEvent]:
        events = list(self._events)
        self._events.clear()
        return events

    def take_task_updates(self) -> list[TaskUpdate]:
        updates, self._task_updates = self._task_updates, []
        return updates

    def take_losses(self, address: str) -> Counter[str]:
        """Return how many of the device's shares a full queue has dropped, by algorithm."""
        return self._lost.pop(address, Counter())

    def end_stream(self) -> None:
        """Queue pool shares for resending. Drop proof shares, since their targets end with the stream."""
        self.stream += 1
        self._proof_shares.clear()
        self._task_updates.clear()
        for share_id in self._unacknowledged.keys() - self._unsent:
            self._unacknowledged[share_id].is_resend = True
        self._unsent = deque(self._unacknowledged, maxlen=self._capacity)

    def _lose(self, algorithm: str, share: Share) -> None:
        self._lost.setdefault(share.address, Counter())[algorithm] += 1
