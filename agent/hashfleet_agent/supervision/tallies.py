"""A device's counts since its last status, and its recent rate."""

from collections import Counter, deque
from dataclasses import asdict, fields

from hashfleet_agent.worker.messages import Progress, Tally
from hashfleet_proto.v1.device_pb2 import WorkTally

_RATE_WINDOW_S = 10
_MAX_JOB_SWITCHES = 1000


class PendingTallies:
    """The counts that have not been sent to the coordinator yet, by algorithm."""

    def __init__(self) -> None:
        self._tallies: dict[str, Tally] = {}

    def add(self, algorithm: str, tally: Tally) -> None:
        if tally == Tally():
            return
        total = self._tallies.setdefault(algorithm, Tally())
        for field in fields(Tally):
            setattr(total, field.name, getattr(total, field.name) + getattr(tally, field.name))
        del total.job_switch_s[:-_MAX_JOB_SWITCHES]

    def take(self, shares_lost: Counter[str]) -> list[WorkTally]:
        for algorithm, count in shares_lost.items():
            self.add(algorithm, Tally(hits_lost=count))
        tallies, self._tallies = self._tallies, {}
        return [WorkTally(algorithm=algorithm, **asdict(tally)) for algorithm, tally in tallies.items()]


class RateMeter:
    """A worker's rate and host share over its last 10 s of mining.

    It starts from the rate that the worker measured as it loaded, and keeps the last rate while it idles.
    """

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.host_share = 0.0
        # This does not vary by chance, as a rate of solutions does. It is 0 until the window is full.
        self.positions_per_s = 0.0
        self._recent: deque[Progress] = deque()

    def add(self, progress: Progress) -> None:
        if not progress.tally.mining_s:
            return
        self._recent.append(progress)
        mining_s = sum(each.tally.mining_s for each in self._recent)
        while mining_s - self._recent[0].tally.mining_s >= _RATE_WINDOW_S:
            mining_s -= self._recent.popleft().tally.mining_s
        self.rate = sum(each.tally.work for each in self._recent) / mining_s or self.rate
        if mining_s >= _RATE_WINDOW_S:
            self.positions_per_s = sum(each.tally.positions for each in self._recent) / mining_s
        self.host_share = min(sum(each.host_s for each in self._recent) / mining_s, 1.0)
