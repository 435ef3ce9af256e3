import asyncio
import json
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import psutil
import pytest

from hashfleet_agent.options import AgentOptions, FleetAccess
from hashfleet_agent.run import run_agent
from hashfleet_agent.timeouts import Timeouts
from tests.support.requirements import REPOSITORY
from tests.support.stand_in_coordinator import StandInCoordinator

QUICK = Timeouts(first_retry_s=0.05, search_again_s=0.2)


@dataclass
class RunningAgent:
    task: asyncio.Task
    stopping: asyncio.Event

    async def stop(self):
        self.stopping.set()
        await self.task


@pytest.fixture
async def coordinator():
    stand_in = StandInCoordinator()
    await stand_in.start()
    yield stand_in
    await stand_in.stop()


@pytest.fixture
async def start_agent(coordinator, tmp_path):
    agents = []

    def start(**changes):
        defaults = {
            "state_dir": tmp_path / "state",
            "name": "rig",
            "devices": "cpu",
            "launch_log": tmp_path / "launches",
            "patience": QUICK,
        }
        fleet, stopping = nullcontext(FleetAccess([coordinator.address], coordinator.token)), asyncio.Event()
        task = asyncio.create_task(run_agent(AgentOptions(**{**defaults, **changes}), fleet, stopping))
        agents.append(RunningAgent(task, stopping))
        return agents[-1]

    yield start
    for agent in agents:
        if not agent.task.done():
            await agent.stop()


@pytest.fixture
def set_cards(tmp_path, monkeypatch):
    """Call it with {PCI address: fault}; see the stand-in backend."""
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/support/stand_in_cuda"), prepend=":")
    monkeypatch.setenv("STAND_IN_CUDA_CARDS", str(tmp_path / "cards.json"))

    def write(cards):
        (tmp_path / "cards.new").write_text(json.dumps(cards))
        (tmp_path / "cards.new").replace(tmp_path / "cards.json")

    return write


@pytest.fixture
def workers():
    """Call it for the live workers of this test's agents."""

    def find():
        found = []
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] if "hashfleet_agent.worker" in child.cmdline() else []
        return found

    return find
