"""Checks whether a device's results can be trusted."""

from collections import deque

HITS_PER_APPROXIMATE = 1000
RECENT_HITS = 100
TOO_MANY_WRONG = 3
# The yield is judged over this many expected solutions, which is too many for chance alone to halve it.
YIELD_WINDOW = 200
LOWEST_YIELD = 0.5


class Health:
    """Watches for wrong hits, and for a solver that finds too few solutions."""

    def __init__(self, work_per_position: float) -> None:
        # Why the device is unhealthy. Empty while it is not.
        self.fault = ""
        self._work_per_position = work_per_position
        self._recent_wrong: deque[bool] = deque(maxlen=RECENT_HITS)
        self._hits = self._approximate = 0
        self._positions = self._work = 0

    def note_good_hit(self) -> None:
        self._note_hit(wrong=False)

    def excuse_mismatch(self, *, repeats: bool) -> bool:
        """Record a mismatch.

        Return True if it is harmless, which means that it repeats and is the only one in 1,000 hits.
        """
        approximate = repeats and self._approximate <= self._hits // HITS_PER_APPROXIMATE
        self._approximate += approximate
        self._note_hit(wrong=not approximate)
        return approximate

    def note_launch(self, positions: int, work: int) -> None:
        self._positions += positions
        self._work += work
        expected = self._positions * self._work_per_position
        if expected < YIELD_WINDOW:
            return
        if self._work < expected * LOWEST_YIELD:
            self.fault = (
                f"the device finds {self._work / self._positions:.2f} solutions a nonce where "
                f"{self._work_per_position:.2f} are expected; take back any memory overclock or forced knob"
            )
        self._positions = self._work = 0

    def _note_hit(self, *, wrong: bool) -> None:
        self._hits += 1
        self._recent_wrong.append(wrong)
        if (count := sum(self._recent_wrong)) >= TOO_MANY_WRONG:
            self.fault = (
                f"{count} of the device's last {len(self._recent_wrong)} results were wrong; "
                "take back any overclock, and check its cooling"
            )
