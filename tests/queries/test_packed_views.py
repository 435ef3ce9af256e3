from hashfleet_coordinator.queries.diagnosis import diagnose
from hashfleet_coordinator.queries.packed_views import PackedViews
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.fleet_pb2 import ListDevicesResponse
from tests.top.screens import device, pool

CARD = {"info": {"address": "0000:01:00.0", "model": "RTX 4090"}}
VIEWS = [
    device(f"rig-{number}", rate, **CARD) for number, rate in enumerate([100, 50, 101, 102, 103, 104, 60])
]


def packed():
    views = PackedViews()
    for first in range(0, len(VIEWS), 3):
        views.add(ListDevicesResponse(devices=VIEWS[first : first + 3]))
    return views


def test_packed_views_read_as_the_list_that_they_were_made_from():
    views = packed()
    assert list(views.scan()) == list(views) == VIEWS
    assert (len(views), views[-1], views[2:4]) == (7, VIEWS[6], VIEWS[2:4])
    assert views.pick({2, 6}) == {2: VIEWS[2], 6: VIEWS[6]}
    assert views[0] is next(iter(views))


def test_a_diagnosis_compares_cards_across_batches():
    problems = diagnose(FleetSnapshot(devices=packed(), pools=[pool()])).problems
    assert [(each.kind, each.agent) for each in problems] == [
        ("device-slow", "rig-1"),
        ("device-slow", "rig-6"),
    ]
