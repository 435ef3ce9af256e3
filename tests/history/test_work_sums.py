import pytest

from hashfleet_coordinator.history.work_sums import (
    ADDITIVE,
    MinuteOfWork,
    PackedMinute,
    Series,
    WorkSums,
    pack_figures,
)


@pytest.mark.parametrize("temperature_max_c", [None, 71.3])
def test_packing_a_minute_loses_nothing(temperature_max_c):
    amounts = {name: 1e29 / 7**number for number, name in enumerate(ADDITIVE)}
    sums = WorkSums(**amounts, temperature_max_c=temperature_max_c)
    minute = MinuteOfWork(1767571200, Series("rig", "cpu", "main", "decred"), 1767571199.125, sums)
    packed = PackedMinute(minute.start, minute.series, pack_figures(minute.first_seen, sums))
    assert packed.unpack() == minute
