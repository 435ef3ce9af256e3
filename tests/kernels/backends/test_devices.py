"""What plans rely on, held against both ways to run the CPU."""

import numpy as np
import pytest

from hashfleet_kernels.backends.base import CompileError, DeviceError, OutOfDeviceMemory, Source
from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.backends.sources import packaged_source
from tests.support.cpu_device import cpu_info, opencl_cpu_info

SCALE = """
typedef struct { u32 addends[3]; } Extra;
KERNEL(4) scale(GLOBAL u32 *data, u32 factor, Extra extra) {
    data[global_id()] = data[global_id()] * factor + extra.addends[2] + OFFSET;
}
"""


@pytest.fixture(scope="module", params=[cpu_info, opencl_cpu_info], ids=["c-compiler", "opencl-driver"])
def device(request):
    return open_device(request.param())


def test_commands_run_in_order_across_two_queues(device, tmp_path):
    (tmp_path / "scale.h").write_text(SCALE)
    kernel = device.compile(packaged_source("scale", [tmp_path / "scale.h"], {"OFFSET": 100})).kernel("scale")
    first, second = device.create_queue(), device.create_queue()
    buffer, result = device.allocate(32), device.host_array(32).view(np.uint32)
    start = first.mark()
    first.write(buffer, np.arange(1, 9, dtype=np.uint32))
    first.clear(buffer, 8)
    first.launch(kernel, 2, 4, [buffer, np.uint32(10), np.array([7, 7, 1], np.uint32)])
    second.run_after(first.mark())
    second.read(result, buffer)
    end = second.mark()
    end.wait()
    assert result.tolist() == [101, 101, 131, 141, 151, 161, 171, 181]
    assert end.seconds_since(start) > 0


def test_the_drivers_errors_become_device_errors(device):
    with pytest.raises(CompileError, match="compile broken") as refusal:
        device.compile(Source("broken", "__kernel void k() { no_such_name = 1; }"))
    assert "\n" not in str(refusal.value)
    assert "no_such_name" in refusal.value.output
    with pytest.raises(DeviceError, match="load kernel absent"):
        device.compile(Source("empty", "__kernel void k() {}")).kernel("absent")
    with pytest.raises(DeviceError, match="clear memory"):
        device.create_queue().clear(device.allocate(4), 64)
    with pytest.raises(OutOfDeviceMemory, match="1,125,899,906,842,624 bytes"):
        device.allocate(1 << 50)


ROTATE_IN_GROUPS = """
typedef struct { u64 words[2]; } Pair;
KERNEL(GROUP_SIZE) turn(GLOBAL u32 *out, u32 turns, u64 a, u64 b, u64 c, Pair pair, u32 d, GLOBAL u32 *sum) {
    SHARED u32 ring[GROUP_SIZE];
    u32 held = global_id();
    for (u32 i = 0; i < turns; i++) {
        ring[local_id()] = held;
        group_barrier();
        held = ring[(local_id() + 1) % GROUP_SIZE];
        group_barrier();
    }
    out[global_id()] = held;
    atomic_add_u32(sum, (u32)(a + b + c + pair.words[0] + pair.words[1] + d));
}
"""


def test_barriers_shared_memory_atomics_and_arguments_past_the_registers(device, tmp_path):
    groups, size, turns = 50, 256, 3
    (tmp_path / "turn.h").write_text(ROTATE_IN_GROUPS)
    kernel = device.compile(packaged_source("turn", [tmp_path / "turn.h"], {"GROUP_SIZE": size})).kernel(
        "turn"
    )
    queue, out, total = device.create_queue(), device.allocate(4 * groups * size), device.allocate(4)
    got, got_total = device.host_array(out.size).view(np.uint32), device.host_array(4).view(np.uint32)
    addends = [*np.array([1, 2, 4], np.uint64), np.array([8, 16], np.uint64), np.uint32(32)]
    queue.clear(total)
    queue.launch(kernel, groups, size, [out, np.uint32(turns), *addends, total])
    queue.read(got, out)
    queue.read(got_total, total)
    queue.mark().wait()
    assert got.tolist() == np.roll(np.arange(groups * size).reshape(groups, size), -turns, 1).ravel().tolist()
    assert got_total[0] == 63 * groups * size
