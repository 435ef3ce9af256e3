from hashfleet_coordinator.history.work_sums import Series
from hashfleet_coordinator.history.writing import series_id_cache

LIVE, DEPARTED = (Series(agent, "cpu", "main", "decred") for agent in ("live", "departed"))


def test_a_series_is_forgotten_soon_after_its_last_use_and_every_series_on_the_hour():
    now = 3400
    ids = series_id_cache(lambda: now)
    ids.update({LIVE: 1, DEPARTED: 2})
    now += 90
    ids[LIVE] = 1
    now += 90
    assert dict(ids) == {LIVE: 1}
    ids[LIVE] = 1
    now = 3600
    assert not ids
