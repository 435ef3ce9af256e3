"""A real fleet's history, through the documented backup and restore, retention and `agents forget`."""

import shutil

import pytest

from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import wait_until


def test_history_outlives_its_state_folder_and_its_agent(fleet, tmp_path):
    cards = StandInHost(tmp_path / "cards")
    cards.add_nvidia("cpu", energy_mj=None)
    host = fleet.up("--algorithm", "decred", env=cards.environment)
    host.ctl("apply", "-f", fleet.fleet_file(prices={"flat": {"per_kwh": 0.25}}))
    wait_until(lambda: host.listing("events", "--kind", "profile-changed"), "the change's event")
    (before,) = wait_until(
        lambda: [row for row in host.listing("history") if row["work_per_joule"]], "metered work"
    )
    assert (before["unit"], before["temperature_max_c"]) == ("hashes", 60)
    assert before["cost"] == pytest.approx(0.25 * before["energy_j"] / 3.6e6)

    (tmp_path / "backup").mkdir()
    host.ctl("backup", tmp_path / "backup" / "history.db")
    shutil.copy(host.state_dir / "agent-key", tmp_path / "backup")
    assert host.stop() == 0
    shutil.rmtree(host.state_dir)
    (tmp_path / "backup").rename(host.state_dir)
    host.start()
    host.wait_until_serving().wait_for_devices()
    assert len(host.listing("events", "--kind", "profile-changed")) == 1
    assert host.stop() == 0

    coordinator = fleet.coordinator("--keep-rows", "1", name=host.state_dir.name)
    wait_until(lambda: not coordinator.listing("events", "--kind", "profile-changed"), "old events to go")
    coordinator.ctl("agents", "forget", "host")
    (after,) = coordinator.listing("history", "--agent", "host")
    assert coordinator.agents() == []
    assert after["claimed_work"] >= before["claimed_work"]
    assert after["cost"] >= before["cost"]
