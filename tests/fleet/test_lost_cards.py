"""Promise 7 across an agent's restart."""

import json
import os

from tests.support.requirements import REPOSITORY
from tests.support.waiting import wait_until

KEPT, LOST = "0000:01:00.0", "0000:02:00.0"


def test_a_card_that_a_reboot_lost_is_missing_until_its_agent_is_forgotten(fleet, tmp_path):
    cards = tmp_path / "cards.json"
    cards.write_text(json.dumps({KEPT: "", LOST: ""}))
    stand_in = os.environ | {
        "PYTHONPATH": str(REPOSITORY / "tests/support/stand_in_cuda"),
        "STAND_IN_CUDA_CARDS": str(cards),
    }
    coordinator = fleet.coordinator("--algorithm", "decred")
    agent = fleet.agent("rig", coordinator, devices=f"{KEPT},{LOST}", env=stand_in)
    coordinator.wait_for_devices(2, agent="rig")
    assert agent.stop() == 0

    def listed():
        return {row["name"]: row["state"] for row in coordinator.devices()}

    cards.write_text(json.dumps({KEPT: ""}))
    agent.start()
    wait_until(lambda: listed() == {f"rig/{KEPT}": "mining", f"rig/{LOST}": "missing"}, "one card of two")
    coordinator.ctl("agents", "forget", "rig")
    wait_until(lambda: listed() == {f"rig/{KEPT}": "mining"}, "the lost card to go")
    known = json.loads((agent.state_dir / "known-cards.json").read_text())
    assert [card["address"] for card in known["cards"]] == [KEPT]
