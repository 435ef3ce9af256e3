"""Shares that wait for their turn on one connection."""

import asyncio
from collections import deque
from dataclasses import dataclass

from hashfleet_coordinator.mining.pool_terms import Answer, Submission, Verdict

MOST_WAITING = 1024
# dcrpool allows a burst of 5. The rest is left for pings, and for the network bunching requests up.
_BURST = 3


@dataclass(slots=True)
class QueuedShare:
    submission: Submission
    answer: asyncio.Future[Answer]
    attempts: int = 0

    def resolve(self, answer: Answer) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)


class Pace:
    """A token bucket, kept as the time at which it will be full again."""

    def __init__(self) -> None:
        self.rate: float | None = None
        self._full_at = 0.0

    def wait_s(self, now: float) -> float:
        if self.rate is None:
            return 0
        burst = max(min(_BURST, self.rate), 1)
        return max(self._full_at - (burst - 1) / self.rate - now, 0)

    def spend(self, now: float, tokens: int = 1) -> None:
        if self.rate is not None:
            self._full_at = max(self._full_at, now) + tokens / self.rate


class SubmitQueue:
    """Blocks leave first, and nothing leaves faster than `pace` allows."""

    def __init__(self) -> None:
        self.pace = Pace()
        self._blocks: deque[QueuedShare] = deque()
        self._shares: deque[QueuedShare] = deque()
        self._arrived = asyncio.Event()

    def put(self, ticket: QueuedShare) -> None:
        (self._blocks if ticket.submission.is_block else self._shares).append(ticket)
        if len(self._blocks) + len(self._shares) > MOST_WAITING:
            reason = (
                f"over {MOST_WAITING} shares were waiting; raise max_connections or the pool's difficulty"
            )
            (self._shares or self._blocks).popleft().resolve(Answer(Verdict.STALE, reason))
        self._arrived.set()

    def put_back(self, ticket: QueuedShare) -> None:
        """The pool's own bucket is empty, so ours is emptied too."""
        self.pace.spend(asyncio.get_running_loop().time(), _BURST)
        self.put(ticket)

    async def take(self) -> QueuedShare:
        clock = asyncio.get_running_loop().time
        while True:
            if not (self._blocks or self._shares):
                self._arrived.clear()
                await self._arrived.wait()
            elif wait_s := self.pace.wait_s(clock()):
                await asyncio.sleep(wait_s)
            else:
                self.pace.spend(clock())
                return (self._blocks or self._shares).popleft()

    def drop_all(self, reason: str) -> None:
        while waiting := self._blocks or self._shares:
            waiting.popleft().resolve(Answer(Verdict.STALE, reason))
