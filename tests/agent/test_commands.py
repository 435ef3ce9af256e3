"""`hashfleet agent`, `devices` and `doctor`, as processes."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import eventually

HASHFLEET = (sys.executable, "-m", "hashfleet")
GOOD, BAD = "0000:01:00.0", "0000:02:00.0"


def hashfleet(*arguments):
    return subprocess.run([*HASHFLEET, *map(str, arguments)], capture_output=True, text=True, timeout=280)


@pytest.fixture
async def mining_agent(coordinator, tmp_path):
    (tmp_path / "token").write_text(coordinator.token.encode())
    process = await asyncio.create_subprocess_exec(
        *(*HASHFLEET, "agent", "--coordinator", str(coordinator.address), "--token-file", tmp_path / "token"),
        *("--devices", "cpu", "--name", "rig", "--label", "site=garage", "--state-dir", tmp_path / "state"),
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        await coordinator.state("WAITING")
        await coordinator.post_job()
        await coordinator.assign()
        await coordinator.set_mining()
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.daemon
async def test_ctrl_c_stops_an_agent_cleanly(coordinator, mining_agent, workers):
    os.killpg(mining_agent.pid, signal.SIGINT)
    log = (await mining_agent.communicate())[1].decode()
    assert mining_agent.returncode == 0
    assert "Traceback" not in log
    assert "warning" not in log
    assert coordinator.token.secret not in log
    assert coordinator.metadata["hashfleet-agent"] == "rig"
    assert coordinator.hellos[0].labels == {"site": "garage"}
    assert coordinator.total("work") > 0
    assert not workers()


@pytest.mark.daemon
async def test_even_a_stopped_worker_dies_with_its_agent(mining_agent, workers):
    (worker,) = workers()
    worker.suspend()
    mining_agent.kill()

    def is_dead():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await eventually(is_dead, "the worker to die")


@pytest.mark.daemon
def test_devices_lists_cards_then_the_cpu(set_cards):
    set_cards({BAD: "", GOOD: ""})
    rows = json.loads(hashfleet("devices", "--format", "json").stdout)
    listed = [(row["address"], row["backend"]) for row in rows if row["address"] in (GOOD, BAD, "cpu")]
    assert listed == [(GOOD, "cuda"), (BAD, "cuda"), ("cpu", "opencl")]
    assert [row["number"] for row in rows] == list(range(len(rows)))


@pytest.mark.daemon
def test_doctor_names_the_card_that_fails(set_cards, tmp_path):
    set_cards({GOOD: "", BAD: "broken"})
    flags = (
        "--algorithm",
        "decred",
        "--devices",
        f"{GOOD},{BAD}",
        "--state-dir",
        tmp_path,
        "--format",
        "json",
    )
    done = hashfleet("doctor", *flags)
    rows = {row["check"]: row for row in json.loads(done.stdout)}
    assert rows[f"{GOOD} cuda self-test"]["result"] == "ok"
    assert rows[f"{BAD} cuda self-test"]["detail"] == "the card is broken"
    assert (done.returncode, done.stderr) == (1, f"error: these checks failed: {BAD} cuda self-test\n")
