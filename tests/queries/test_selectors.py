"""Cards by number, and selectors of agents."""

import pytest

from hashfleet_coordinator.config.selectors import Selector, name_of
from hashfleet_coordinator.errors import NotFound
from hashfleet_coordinator.queries.snapshot import number_devices
from hashfleet_proto.v1.fleet_pb2 import AgentView
from tests.top.screens import device


def cards(*buses):
    views = [
        device(
            agent,
            state="MISSING" if bus == 1 else "MINING",
            info={"address": f"0000:{bus:02x}:00.0", "model": agent},
        )
        for agent in ("rig7", "rig8")
        for bus in buses
    ]
    number_devices(views)
    return views


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("rig7/1", ["rig7/0000:0a:00.0"]),
        ("RIG7/0,rig8/0b:00.0", ["rig7/0000:01:00.0", "rig8/0000:0b:00.0"]),
        ("*/2", ["rig7/0000:0b:00.0", "rig8/0000:0b:00.0"]),
        ("device=2,model=rig8", ["rig8/0000:0b:00.0"]),
    ],
)
def test_numbers_follow_pci_order_and_count_missing_cards(text, names):
    selector = Selector.parse(text)
    assert list(map(name_of, selector.select(cards(1, 10, 11)))) == names
    # A pause is stored by address, so a new card in a lower slot does not move it.
    assert list(map(name_of, selector.by_address(cards(1, 10, 11)).select(cards(0, 1, 10, 11)))) == names


def test_a_number_that_is_too_high_is_told_the_range():
    with pytest.raises(NotFound, match="numbered from 0 to 1"):
        Selector.parse("rig7/2").select(cards(1, 2))


@pytest.mark.parametrize(
    ("text", "names"),
    [("rig*", ["rig7", "rig8"]), ("site=shed", ["empty"]), ("model=rig8", ["rig8"]), ("rig7/0", ["rig7"])],
)
def test_an_agent_is_chosen_by_itself_or_by_a_device(text, names):
    agents = [
        AgentView(name="empty", labels={"site": "shed"}),
        AgentView(name="rig7"),
        AgentView(name="rig8"),
    ]
    assert [agent.name for agent in Selector.parse(text).select_agents(agents, cards(1))] == names
