"""`hashfleet up --duration` on hosts whose C compilers or OpenCL drivers are broken."""

import asyncio
import os
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from hashfleet.commands.up import _stop_after
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING as MINING
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_WAITING as WAITING
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from tests.support.fleet import HASHFLEET, run
from tests.support.requirements import require_program

COMPLAINT = "unknown target CPU 'generic'"


@pytest.fixture
def broken_compiler(tmp_path):
    path = tmp_path / "bin" / "gcc"
    path.parent.mkdir()
    path.write_text(f"#!/bin/sh\necho {shlex.quote(COMPLAINT)} >&2\nexit 1\n")
    path.chmod(0o755)
    return path


def test_a_broken_compiler_and_a_driver_that_crashes_are_passed_over(fleet, tmp_path, broken_compiler):
    crash = "void abort(void); __attribute__((constructor)) void crash(void) { abort(); }"
    build = [require_program("gcc"), "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "driver.so"]
    subprocess.run(build, input=crash, text=True, check=True)
    (tmp_path / "driver.icd").write_text(f"{tmp_path / 'driver.so'}\n")
    env = os.environ | {"CC": str(broken_compiler), "OCL_ICD_VENDORS": str(tmp_path)}
    pools = {"practice": {"algorithm": "decred", "url": "practice://"}}
    config = fleet.fleet_file(pools=pools, profiles={"default": {"backend": "opencl"}})
    host = fleet.up("--config", config, "--duration", "1h", env=env)
    host.wait_for_devices(state="mining", backend="opencl")
    assert host.stop() == 0
    assert COMPLAINT not in host.log


def test_with_no_runtime_up_gives_the_cure_in_one_line_and_exits_1(fleet, tmp_path, broken_compiler):
    env = os.environ | {"PATH": str(broken_compiler.parent), "CC": "", "OCL_ICD_VENDORS": str(tmp_path)}
    host = fleet.up("--algorithm", "decred", "--log-level", "debug", env=env)
    (device,) = host.wait_for_devices(state="failed")
    assert device["reason"].startswith("gcc could not compile threads for the CPU; install gcc and libc6-dev")
    assert host.stop() == 0
    (logged, *_) = (line for line in host.log.splitlines() if COMPLAINT in line)
    assert "debug" in logged.lower()

    ended = run(*HASHFLEET, *host.arguments, "--log-level", "info", "--duration", "1s", env=env)
    assert ended.returncode == 1
    assert "nothing was mined in 1 s: " in ended.stderr.splitlines()[-1]
    assert COMPLAINT not in ended.stderr


@pytest.mark.parametrize(
    ("states", "reason"), [([MINING, WAITING], ""), ([WAITING], "rig/cpu: no pool answers")]
)
async def test_a_timed_run_fails_only_if_no_device_ever_mined(states, reason):
    async def devices(own_only):
        state = states.pop(0) if len(states) > 1 else states[0]
        return [DeviceView(agent="rig", info={"address": "cpu"}, state=state, reason="no pool answers")]

    stop = asyncio.Event()
    assert await _stop_after(0.01, stop, SimpleNamespace(devices=devices)) == reason
    assert stop.is_set()
