"""The sources that a plan compiles for a device, found without having that device."""

from contextlib import closing
from unittest.mock import MagicMock

import numpy as np

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice, DeviceInfo, Source
from hashfleet_kernels.search.plan import load_plan


def plan_sources(algorithm: Algorithm, info: DeviceInfo) -> list[Source]:
    """Open the plan with its default knobs on a device that runs nothing, and return what it compiled."""
    device = MagicMock(ComputeDevice, info=info)
    device.free_memory_bytes.return_value = info.memory_bytes
    device.allocate.side_effect = lambda size: MagicMock(size=size)
    device.host_array.side_effect = lambda size: np.zeros(size, np.uint8)
    with closing(load_plan(algorithm).open(device, {})):
        return [call.args[0] for call in device.compile.call_args_list]
