"""A device's fallback backend and its launch length, with stand-ins for its worker and its card."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.link.outbox import Outbox
from hashfleet_agent.options import AgentOptions
from hashfleet_agent.supervision import slot as slots
from hashfleet_agent.supervision.fallbacks import KernelRequest
from hashfleet_agent.timeouts import Timeouts
from hashfleet_agent.worker import loading
from hashfleet_agent.worker.messages import Failure, Progress, Ready, Tally
from hashfleet_kernels.backends.base import DeviceError, Language, OutOfDeviceMemory
from hashfleet_kernels.decred import BLAKE3
from hashfleet_kernels.equihash.plan import typical_cuda_card
from tests.support.waiting import eventually

BOTH = (Language.CUDA, Language.OPENCL)


@pytest.fixture
def slot_with(monkeypatch, tmp_path):
    """Call it with the errors that CUDA gives in turn. It returns a slot, and a function that drives it."""

    def make(*cuda_errors):
        errors, backends = list(cuda_errors), []

        def start_worker(device, config, launch_log, on_message, on_output):
            loop = asyncio.get_running_loop()
            backends.append(config.backend)
            messages = [Ready(1, 0.01, {}), Progress(1, 0, True, Tally(), 0)]
            if config.backend == "cuda" and errors:
                messages = [Failure.from_error(errors.pop(0))]
            for message in messages:
                loop.call_soon(on_message, message)
            ended = loop.create_future()
            return SimpleNamespace(
                config=config,
                started=loop.create_future(),
                ended=ended,
                stop=lambda: ended.set_result("ended"),
            )

        monkeypatch.setattr(slots, "WorkerProcess", start_worker)
        timeouts = Timeouts(first_retry_s=0.001, failures_to_quarantine=2, first_fallback_s=0.02)
        card = DiscoveredDevice("cpu", "", "RTX", "nvidia", "570", 2**33, BOTH, "")
        slot = slots.WorkerSlot(card, AgentOptions(tmp_path, patience=timeouts), Outbox(), list, list)
        slot.ask_for(KernelRequest(BLAKE3, "", {}, BOTH), now=0)

        def mines_on_cuda():
            slot.watch(0)
            slot.fill(asyncio.get_running_loop().time())
            return slot.ready and slot.worker.process.config.backend == "cuda"

        return slot, backends, mines_on_cuda

    return make


async def test_cuda_is_tried_again_after_it_has_failed(slot_with):
    slot, backends, mines_on_cuda = slot_with(DeviceError("busy"), DeviceError("busy"))
    await eventually(mines_on_cuda, "CUDA to be in use")
    assert backends == ["cuda", "opencl", "cuda", "opencl", "cuda"]
    assert (slot.fallbacks.backend_reason, slot.restarts) == ("", 0)


async def test_a_lack_of_memory_is_waited_out_on_the_same_backend(slot_with):
    slot, backends, mines_on_cuda = slot_with(
        MemoryError(), *[OutOfDeviceMemory("no room for a context")] * 3
    )
    await eventually(mines_on_cuda, "CUDA to be in use")
    assert (backends, slot.restarts) == (["cuda"] * 5, 0)
    assert slot.last_error == "no room for a context; it waits for memory to be freed"


@pytest.mark.parametrize(
    ("connector", "has_watchdog", "drives_display"),
    [("disabled", False, False), ("enabled", False, True), ("disabled", True, True)],
)
def test_a_card_that_drives_a_display_keeps_short_launches(
    monkeypatch, tmp_path, connector, has_watchdog, drives_display
):
    info = replace(typical_cuda_card(86), pci_address="0000:01:00.0", has_watchdog=has_watchdog)
    (folder := tmp_path / info.pci_address / "drm/card1/card1-DP-1").mkdir(parents=True)
    (folder / "enabled").write_text(f"{connector}\n")
    monkeypatch.setattr(loading, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(loading, "_stops_when_asked", lambda kernel: True)
    assert loading.default_launch_ms(loading.LoadedKernel(BLAKE3, None, info)) == (
        12 if drives_display else 200
    )
