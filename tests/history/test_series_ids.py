from hashfleet_coordinator.history.series_ids import SeriesIds
from hashfleet_coordinator.history.work_sums import Series

LIVE, DEPARTED = (Series(agent, "cpu", "main", "quantus") for agent in ("live", "departed"))


def test_an_unused_id_is_soon_forgotten_and_a_used_one_once_an_hour():
    ids = SeriesIds()
    ids.note_used({LIVE: 1, DEPARTED: 2}, 0)
    misses = []
    for minute in range(1, 150):
        if ids.get(LIVE) != 1:
            misses.append(minute)
        ids.note_used({LIVE: 1}, 60 * minute)
        assert ids.get(DEPARTED) == (2 if minute < 3 else None)
    assert misses == [61, 121]
