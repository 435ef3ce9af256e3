"""The ids of the series that are being written to."""

from collections.abc import Mapping

from hashfleet_coordinator.history.work_sums import HOUR_S, MINUTE_S, Series

# A live series is written every minute, so at least once in each period.
_PERIOD_S = 1.5 * MINUTE_S


class SeriesIds:
    """One that has not been used for a whole period is forgotten, so departed agents leave nothing here."""

    def __init__(self) -> None:
        self._this_period: dict[Series, int] = {}
        self._last_period: dict[Series, int] = {}
        self._noted_at = 0.0

    def get(self, series: Series) -> int | None:
        return self._this_period.get(series) or self._last_period.get(series)

    def note_used(self, ids: Mapping[Series, int], now: float) -> None:
        earlier, self._noted_at = self._noted_at, now
        if now // HOUR_S != earlier // HOUR_S:
            # Looking a series up again is what writes its `last_seen` anew.
            self._this_period, self._last_period = {}, {}
            return
        if now // _PERIOD_S != earlier // _PERIOD_S:
            self._this_period, self._last_period = {}, self._this_period
        self._this_period.update(ids)
