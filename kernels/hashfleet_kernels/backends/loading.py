"""Finding and opening devices. These calls start a driver, so a supervisor makes them in a child process."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

from hashfleet_kernels.backends import cpu
from hashfleet_kernels.backends.base import ComputeDevice, DeviceError, DeviceInfo, Language, NoDriver
from hashfleet_kernels.backends.cache import direct_compiler_caches
from hashfleet_kernels.backends.cpu_compiler import INSTRUCTION_SETS, PREBUILT_FOLDER, find_compilers

_REQUIREMENTS = {Language.CUDA: "hashfleet[cuda]", Language.OPENCL: "pyopencl"}


class Backend(Protocol):
    """The functions of a backend's module."""

    def list_devices(self) -> list[DeviceInfo]: ...

    def open_device(self, info: DeviceInfo) -> ComputeDevice: ...


def _backend(language: Language) -> Backend:
    direct_compiler_caches()
    try:
        return cast(Backend, import_module(f"hashfleet_kernels.backends.{language}"))
    except ImportError as error:
        raise DeviceError(
            f"the {language} backend cannot be loaded ({error}); install {_REQUIREMENTS[language]}"
        ) from error


def list_devices(language: Language) -> list[DeviceInfo]:
    """List a backend's devices. OpenCL's are its cards and then the CPU, once.

    Raises DeviceError, saying what to install, when a driver fails or CUDA is missing.
    """
    if language is not Language.OPENCL:
        return _backend(language).list_devices()
    listed: list[DeviceInfo] = []
    # The CPU needs no driver.
    with suppress(NoDriver):
        listed = _backend(language).list_devices()
    # A program that is run under Oclgrind's simulator is meant to use it.
    if any(info.driver.startswith("Oclgrind") for info in listed):
        return listed
    return [*(info for info in listed if not info.is_cpu), next(cpu_runtimes())]


def cpu_runtimes() -> Iterator[DeviceInfo]:
    """Yield the CPU once for each way to run it, best first, and at least once.

    The order is C compilers, prebuilt libraries, OpenCL drivers. No driver is loaded until it is reached.
    A compiler, or the libraries, come once for each instruction set, from the processor's best down.
    """
    compilers = find_compilers()
    # With no compiler and no libraries, this is the runtime whose error says what to install.
    if not compilers or PREBUILT_FOLDER.exists():
        compilers.append("")
    for info in map(cpu.describe, compilers):
        for skipped in range(len(INSTRUCTION_SETS)):
            yield replace(info, skipped_instruction_sets=skipped)
    with suppress(DeviceError):
        yield from [info for info in _backend(Language.OPENCL).list_devices() if info.is_cpu]


def open_device(info: DeviceInfo) -> ComputeDevice:
    if info.c_compiler is not None:
        return cpu.open_device(info)
    return _backend(info.language).open_device(info)
