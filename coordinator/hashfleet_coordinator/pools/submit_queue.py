"""Shares that wait for their turn on one connection."""

import asyncio
from collections import deque
from dataclasses import dataclass

from hashfleet_coordinator.mining.pool_terms import Answer, Submission, Verdict
from hashfleet_proto.pacing import TokenBucket

MOST_WAITING = 1024
# dcrpool allows a burst of 5 requests. We use 3, to leave room for pings and for network jitter.
_BURST = 3


@dataclass(slots=True)
class QueuedShare:
    """A share to send, and the future that gets its answer."""

    submission: Submission
    answer: asyncio.Future[Answer]
    attempts: int = 0

    def resolve(self, answer: Answer) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class SubmitQueue:
    """A bounded queue that sends blocks first, and keeps to the connection's submit limit."""

    def __init__(self) -> None:
        self._bucket: TokenBucket | None = None
        self._blocks: deque[QueuedShare] = deque()
        self._shares: deque[QueuedShare] = deque()
        self._arrived = asyncio.Event()

    def limit_rate(self, submits_per_s: float | None) -> None:
        if submits_per_s is None:
            self._bucket = None
        elif not self._bucket or self._bucket.per_s != submits_per_s:
            self._bucket = TokenBucket(max(min(_BURST, submits_per_s), 1), submits_per_s)

    def put(self, share: QueuedShare) -> None:
        (self._blocks if share.submission.is_block else self._shares).append(share)
        if len(self._blocks) + len(self._shares) > MOST_WAITING:
            reason = (
                f"over {MOST_WAITING} shares were waiting; raise max_connections or the pool's difficulty"
            )
            (self._shares or self._blocks).popleft().resolve(Answer(Verdict.STALE, reason))
        self._arrived.set()

    def put_back(self, share: QueuedShare) -> None:
        """Queue a throttled share again. The pool's token bucket is empty, so ours is emptied too."""
        if self._bucket:
            self._bucket.drain(asyncio.get_running_loop().time())
        self.put(share)

    async def take(self) -> QueuedShare:
        clock = asyncio.get_running_loop().time
        while True:
            if not (self._blocks or self._shares):
                self._arrived.clear()
                await self._arrived.wait()
            elif self._bucket and not self._bucket.spend(1, clock()):
                await asyncio.sleep(self._bucket.wait_s(clock()))
            else:
                return (self._blocks or self._shares).popleft()

    def drop_all(self, reason: str) -> None:
        while waiting := self._blocks or self._shares:
            waiting.popleft().resolve(Answer(Verdict.STALE, reason))
