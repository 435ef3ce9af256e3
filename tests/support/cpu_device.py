"""The CPU as a device, which is where tests run kernels."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.backends.cache import direct_compiler_caches
from hashfleet_kernels.backends.loading import cpu_runtimes
from tests.support.requirements import REPOSITORY, missing

POCL_VENDORS = REPOSITORY / ".tools" / "pocl" / "etc" / "OpenCL" / "vendors"


def cpu_info():
    """The CPU as the host's C compiler runs it."""
    info = next(cpu_runtimes())
    return info if info.c_compiler else missing("there is no C compiler; install gcc and libc6-dev")


@cache
def load_opencl_drivers():
    """Load the host's OpenCL drivers and the PoCL of .ci/install-tools, which child processes do not get.

    A process looks for drivers only once, so this must come before anything else lists OpenCL's devices.
    """
    from hashfleet_kernels.backends import opencl

    direct_compiler_caches()
    hosts_vendors = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    with tempfile.TemporaryDirectory() as vendors, suppress(DeviceError):
        for number, driver in enumerate([*POCL_VENDORS.glob("*.icd"), *hosts_vendors.glob("*.icd")]):
            Path(vendors, f"{number}.icd").symlink_to(driver)
        with patch.dict(os.environ, OCL_ICD_VENDORS=vendors):
            return opencl.list_devices()
    return []


def opencl_cpu_info():
    """The CPU as an OpenCL driver runs it."""
    cpus = [info for info in load_opencl_drivers() if info.is_cpu]
    return cpus[0] if cpus else missing("no OpenCL driver offers the CPU; .ci/install-tools installs PoCL")
