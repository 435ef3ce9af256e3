"""Finding and opening devices. Either call starts a driver, so a supervisor makes them in a child process."""

from importlib import import_module
from typing import Protocol, cast

from hashfleet_kernels.backends.base import ComputeDevice, DeviceError, DeviceInfo, Language
from hashfleet_kernels.backends.cache import direct_compiler_caches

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
    """Raises DeviceError, saying what to install, when the backend's library or driver is missing."""
    return _backend(language).list_devices()


def open_device(info: DeviceInfo) -> ComputeDevice:
    return _backend(info.language).open_device(info)
