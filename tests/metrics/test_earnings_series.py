from hashfleet_coordinator.api.metrics.members import earnings_series
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.fleet_pb2 import DeviceView


def test_only_this_coordinators_known_amounts_are_exported():
    def view(agent, coordinator, **amounts):
        return DeviceView(agent=agent, coordinator=coordinator, info={"address": "cpu"}, earnings=amounts)

    views = [
        view("a", "head", revenue_per_day=2.5, cost_per_day=0),
        view("b", "head", cost_per_day=1.5),
        view("c", "peer", revenue_per_day=1, cost_per_day=1),
    ]
    lines = "".join(earnings_series(FleetSnapshot(devices=views), "head")).splitlines()
    assert [line for line in lines if not line.startswith("#")] == [
        'hashfleet_device_revenue_per_day{agent="a",device="cpu"} 2.5',
        'hashfleet_device_cost_per_day{agent="a",device="cpu"} 0.0',
        'hashfleet_device_cost_per_day{agent="b",device="cpu"} 1.5',
        'hashfleet_device_profit_per_day{agent="a",device="cpu"} 2.5',
    ]
