"""The CPU as an OpenCL device, which is where tests run kernels."""

from hashfleet_kernels.backends.base import Language
from hashfleet_kernels.backends.loading import list_devices
from tests.support.requirements import missing


def cpu_info():
    cpus = [info for info in list_devices(Language.OPENCL) if info.is_cpu]
    return cpus[0] if cpus else missing("no OpenCL driver offers the CPU; install PoCL")
