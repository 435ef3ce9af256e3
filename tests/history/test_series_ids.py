from hashfleet_coordinator.history.work_sums import Series
from hashfleet_coordinator.history.writing import SeriesIdCache

LIVE, DEPARTED = (Series(agent, "cpu", "main", "decred") for agent in ("live", "departed"))


def test_a_series_is_forgotten_soon_after_its_last_use_and_every_series_on_the_hour():
    now = 3400
    ids = SeriesIdCache(lambda: now)
    ids.update({LIVE: 1, DEPARTED: 2})
    for _ in range(3):
        now += 60
        assert ids.get(LIVE) == 1
        ids.update({LIVE: 1})
    assert ids.get(DEPARTED) is None
    now = 3600
    assert ids.get(LIVE) is None


def test_a_long_pause_empties_the_cache():
    now = 100
    ids = SeriesIdCache(lambda: now)
    ids.update({LIVE: 1})
    now += 180
    assert ids.get(LIVE) is None
