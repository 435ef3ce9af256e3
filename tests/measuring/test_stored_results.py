import math

import pytest

from hashfleet_coordinator.benchmarks import results
from hashfleet_coordinator.benchmarks.orders import check_measurement
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_proto.v1.tasks_pb2 import Benchmark, Measurement


def measurement(rate=1.0, algorithm="decred"):
    return Measurement(algorithm=algorithm, window_rates=[rate], elapsed_s=1, work=2**60, power_limit_w=250)


def test_the_oldest_results_make_room(database, monkeypatch):
    monkeypatch.setattr(results, "KEPT_PER_DEVICE_AND_ALGORITHM", 2)
    monkeypatch.setattr(results, "KEPT_IN_ALL", 5)

    with database.transaction() as connection:

        def store(agent, algorithm="decred"):
            figures = measurement(algorithm=algorithm)
            return results.store(
                connection, Benchmark(agent=agent, address="cpu", model="\0", measurement=figures)
            )

        def ids(names=None, algorithm="", limit=100):
            return [each.id for each in results.newest(connection, names, algorithm, (), limit)]

        other, quantus, _, second, third = store("b"), store("a", "quantus"), *map(store, "aaa")
        assert ids() == [third, second, quantus, other]
        assert (ids({"b/cpu"}), ids(algorithm="quantus"), ids(limit=1)) == ([other], [quantus], [third])
        newest = store("c")
        assert ids() == [newest, third, second, quantus]
        assert results.newest(connection, None, "", {newest}, 1)[0].measurement == measurement()


@pytest.mark.parametrize("figures", [Measurement(), measurement(math.nan), measurement(algorithm="quantus")])
def test_senseless_figures_are_refused(figures):
    check_measurement(measurement(), "decred")
    with pytest.raises(CoordinatorError, match="make no sense"):
        check_measurement(figures, "decred")
