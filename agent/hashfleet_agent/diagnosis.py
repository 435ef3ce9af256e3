"""The checks of `hashfleet doctor`: whether this host can mine, and what to fix if not."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from hashfleet_agent.discovery.devices import DiscoveredDevice, merge
from hashfleet_agent.discovery.probe import ProbeResult, failure_of, probe_backends
from hashfleet_agent.discovery.selection import select_devices, usable_gpus
from hashfleet_agent.hardware.inventory import find_cards, nvidia_problem
from hashfleet_agent.supervision.process import run_self_test
from hashfleet_agent.worker.messages import Failure, KernelConfig
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import Language

_DEVICE_FILES = ("nvidiactl", "nvidia-uvm", "nvidia[0-9]*", "kfd", "dri/renderD*")


class CheckResult(StrEnum):
    OK = "ok"
    # Worth knowing, but the host can mine.
    NOTE = "note"
    FAILED = "failed"


class Finding(NamedTuple):
    check: str
    result: CheckResult
    detail: str
    # The rate that the self-test measured, if it passed.
    rate: float = 0.0


async def diagnose(algorithm: Algorithm, selection: str | None, state_dir: Path) -> list[Finding]:
    probe_results = await probe_backends()
    devices = merge(probe_results, [card.info for card in find_cards()])
    chosen = select_devices(devices, selection, cpu_fallback=True)
    self_tests = await asyncio.gather(*(_self_test(device, algorithm) for device in chosen))
    return [
        *_drivers(probe_results),
        *_unusable(devices, chosen),
        *_permissions(state_dir),
        *(finding for findings in self_tests for finding in findings),
    ]


def _drivers(probe_results: Mapping[Language, ProbeResult]) -> Iterator[Finding]:
    for language, probe_result in probe_results.items():
        listed = [] if isinstance(probe_result, str) else probe_result
        if drivers := sorted({info.driver for info in listed if not info.is_cpu}):
            yield Finding(f"{language} driver", CheckResult.OK, ", ".join(drivers))
        else:
            yield Finding(
                f"{language} driver", CheckResult.NOTE, failure_of(probe_result) or "it lists no card"
            )
        for cpu in (info for info in listed if info.is_cpu):
            if cpu.c_compiler == "":
                yield Finding("c compiler", CheckResult.NOTE, "none is on PATH; install gcc and libc6-dev")
            else:
                yield Finding("c compiler", CheckResult.OK, cpu.driver)
    problem = nvidia_problem()
    yield Finding(
        "nvml", CheckResult.NOTE if problem else CheckResult.OK, problem or "NVIDIA's cards can be read"
    )


def _unusable(devices: Sequence[DiscoveredDevice], chosen: Sequence[DiscoveredDevice]) -> Iterator[Finding]:
    for device in devices:
        if device.backend_reason:
            # If another card mines, an unusable one is often just the processor's built-in graphics.
            result = CheckResult.NOTE if usable_gpus(devices) else CheckResult.FAILED
            yield Finding(f"{device.address} backend", result, f"{device.model}: {device.backend_reason}")
    if not chosen:
        yield Finding("devices", CheckResult.FAILED, "nothing here can mine; install a driver named above")
    elif not usable_gpus(devices):
        yield Finding("devices", CheckResult.NOTE, "there is no usable GPU, so only the CPU can mine")


def _permissions(state_dir: Path) -> Iterator[Finding]:
    files = [path for pattern in _DEVICE_FILES for path in Path("/dev").glob(pattern)]
    if closed := [str(path) for path in files if not os.access(path, os.R_OK | os.W_OK)]:
        advice = "add this user to their group, usually video or render, and log in again"
        yield Finding("device files", CheckResult.NOTE, f"cannot open {', '.join(closed)}; {advice}")
    nearest = next(path for path in (state_dir, *state_dir.absolute().parents) if os.path.lexists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        yield Finding("state folder", CheckResult.OK, str(state_dir))
    else:
        yield Finding(
            "state folder", CheckResult.FAILED, f"cannot write in {nearest}; pass another --state-dir"
        )
    if os.geteuid():
        yield Finding("tuning", CheckResult.NOTE, "--allow-tuning needs root; mining does not")


async def _self_test(device: DiscoveredDevice, algorithm: Algorithm) -> list[Finding]:
    """Self-test the device on each backend in the agent's order, and stop at the first that passes."""
    findings: list[Finding] = []
    for backend in device.backends:
        check = f"{device.address} {backend} self-test"
        verdict = await run_self_test(device, KernelConfig(algorithm.name, backend, {}))
        if not isinstance(verdict, Failure):
            return [*findings, Finding(check, CheckResult.OK, f"{algorithm.name} passed", verdict.rate)]
        findings.append(Finding(check, CheckResult.FAILED, verdict.reason))
    return findings
