"""`hashfleet up --duration` on hosts whose C compilers or OpenCL drivers are broken."""

import asyncio
import os
import shlex
import subprocess
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from hashfleet.commands.up import _stop_after
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.measuring.process import MeasuringProcess
from hashfleet_agent.measuring.runner import Load
from hashfleet_agent.supervision.process import run_self_test
from hashfleet_agent.worker.messages import KernelConfig, Ready
from hashfleet_kernels.backends import cpu
from hashfleet_kernels.backends.base import Language
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING as MINING
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_WAITING as WAITING
from hashfleet_proto.v1.fleet_pb2 import AgentView, DeviceView
from tests.support.cpu_device import cpu_info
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


@pytest.fixture
def only_the_baseline_works(tmp_path, monkeypatch):
    """Call it with C code that spoils every other build of the host's only compiler."""

    def install(spoiler):
        if not cpu.open_device(cpu_info()).instruction_set:
            pytest.skip("this processor has only the baseline's instructions")
        (header := tmp_path / "spoiler.h").write_text(f"#ifdef __AVX2__\n{spoiler}\n#endif\n")
        (compiler := tmp_path / "gcc").write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && exit 1\nexport PATH={shlex.quote(os.environ["PATH"])}\n'
            f'exec {require_program("gcc")} -include {header} "$@"\n'
        )
        compiler.chmod(0o755)
        for name in ("PATH", "XDG_CACHE_HOME", "OCL_ICD_VENDORS"):
            monkeypatch.setenv(name, str(tmp_path))
        monkeypatch.delenv("CC", raising=False)

    return install


CRASH = "__attribute__((constructor)) static void crash(void) { __builtin_trap(); }"
WRONG_ANSWERS = "#define __atomic_fetch_add(word, value, order) 0"
THE_CPU = DiscoveredDevice("cpu", "", "", "other", "", 0, (Language.OPENCL,), "")
DECRED = KernelConfig("decred", Language.OPENCL, {})


@pytest.mark.parametrize("spoiler", ["#error", WRONG_ANSWERS], ids=["no build", "wrong answers"])
@pytest.mark.daemon
async def test_a_build_that_fails_gives_way_to_a_lower_instruction_set(only_the_baseline_works, spoiler):
    only_the_baseline_works(spoiler)
    assert isinstance(await run_self_test(THE_CPU, DECRED), Ready)


async def test_a_build_that_crashes_gives_way_in_doctor_bench_and_mining(only_the_baseline_works, fleet):
    only_the_baseline_works(CRASH)
    host = fleet.up("--algorithm", "decred")
    assert isinstance(await run_self_test(THE_CPU, DECRED), Ready)
    measuring = MeasuringProcess(THE_CPU)
    assert await measuring.load(Load(DECRED, False, False))
    await measuring.close()
    host.wait_for_devices(state="mining")
    assert "Illegal instruction); trying another way to run the CPU" in host.log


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


@pytest.mark.parametrize(
    ("agents", "advice"), [([], "a longer --duration"), ([AgentView(connected=True)], "--devices cpu")]
)
async def test_a_timed_run_with_no_device_asks_for_more_time_only_if_its_agent_had_not_joined(agents, advice):
    queries = SimpleNamespace(devices=AsyncMock(return_value=[]), agents=AsyncMock(return_value=agents))
    assert (await _stop_after(0.01, asyncio.Event(), queries)).endswith(advice)
