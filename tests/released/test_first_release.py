"""Today's code against that of 0.1.0: its Python API, its agent, its coordinator and its coordinatorctl."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.released.python_api import EMBEDDED, broken
from tests.support.cpu_device import POCL_VENDORS, opencl_cpu_info
from tests.support.fleet import COORDINATORCTL, run
from tests.support.requirements import REPOSITORY

HERE = Path(__file__).parent
DECRED = {
    "pools": {"main": {"algorithm": "decred", "url": "practice://"}},
    "profiles": {"default": {"duty_cycle_percent": 20}},
}


def test_the_python_api_keeps_its_names_and_arguments(first_release):
    listing = run(sys.executable, "-P", HERE / "python_api.py", env=os.environ | first_release)
    released = json.loads(listing.stdout)
    assert len(released) > 100
    assert broken(released) == []


def test_the_manual_lists_the_python_api():
    manual = (REPOSITORY / "docs/development.md").read_text()
    names = [each for module, members in EMBEDDED.items() for each in (module, *members)]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_a_program_that_embeds_0_1_0_still_mines(fleet):
    state = fleet.folder / "state"
    command = [sys.executable, "-P", HERE / "embedding.py", state, fleet.fleet_file(**DECRED)]
    with subprocess.Popen(command) as program:
        try:
            check = run(*COORDINATORCTL, "--state-dir", state, "status", "--check", "--within", "80s")
        finally:
            program.terminate()
    assert (check.returncode, program.returncode) == (0, 0), check.stderr


def test_its_agent_and_its_coordinatorctl_work_with_todays_coordinator(fleet, first_release):
    opencl_cpu_info()
    old = os.environ | first_release | {"OCL_ICD_VENDORS": str(POCL_VENDORS)}
    coordinator = fleet.coordinator("--config", fleet.fleet_file(**DECRED))
    fleet.agent("old", coordinator, env=old)
    coordinator.wait_for_devices()
    assert [row["version"] for row in coordinator.agents()] == ["0.1.0"]

    change = fleet.fleet_file(profiles={"default": {"duty_cycle_percent": 10}})
    for words in (["status", "--check"], ["apply", "-f", change, "--wait"], ["explain", "old"], ["events"]):
        result = run(*COORDINATORCTL, "--state-dir", coordinator.state_dir, *words, env=old)
        assert (result.returncode, bool(result.stdout)) == (0, True), result.stderr


def test_todays_agent_and_coordinatorctl_work_with_its_coordinator(fleet, first_release):
    coordinator = fleet.coordinator("--config", fleet.fleet_file(**DECRED), env=os.environ | first_release)
    assert "version 0.1.0" in coordinator.log
    fleet.agent("new", coordinator)
    coordinator.wait_for_devices()
    assert "new" in coordinator.ctl("agents")
    coordinator.ctl("status", "--check")
