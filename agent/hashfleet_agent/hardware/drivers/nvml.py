"""Helpers that call NVML and convert its errors to CardError."""

import ctypes
from collections.abc import Callable
from typing import Any

import pynvml

from hashfleet_agent.hardware.card import CardError, CardLost

_LOST = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "the card has fallen off the bus; check its riser and power, then reboot",
    pynvml.NVML_ERROR_RESET_REQUIRED: "the card needs a reset; run `nvidia-smi --gpu-reset`, or reboot",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the NVIDIA driver and its library differ in version; reboot",
}
_REFUSED = {
    pynvml.NVML_ERROR_NO_PERMISSION: "no permission; this needs root (SYS_ADMIN in a container)",
    pynvml.NVML_ERROR_NOT_SUPPORTED: "the card does not support it",
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: "the NVIDIA driver is too old for it",
    pynvml.NVML_ERROR_INVALID_ARGUMENT: "the driver refused the value",
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver is installed (libnvidia-ml.so.1 was not found)",
}


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call an NVML function. Raises CardError, or CardLost if the card is gone."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _LOST:
            raise CardLost(_LOST[error.value]) from error
        raise CardError(_REFUSED.get(error.value) or f"NVML error {error.value}: {error}") from error
    except UnicodeError as error:
        # The binding decodes every string as strict UTF-8, and some drivers return stray bytes.
        raise CardError("the driver gave unreadable text") from error


def ask(function: Callable[..., Any], *arguments: object) -> Any:
    """Like `call`, but return None if the card does not give this value."""
    try:
        return call(function, *arguments)
    except CardLost:
        raise
    except CardError:
        return None


def symbol(name: str) -> Callable[..., bool]:
    """Return NVML's C function. Some of the binding's wrappers drop error codes or are not thread-safe."""

    def checked(*arguments: object) -> bool:
        code = pynvml._nvmlGetFunctionPointer(name)(*arguments)
        if code != pynvml.NVML_SUCCESS:
            raise pynvml.NVMLError(code)
        return True

    return checked


def ask_range(name: str, handle: object) -> tuple[int, int] | None:
    lowest, highest = ctypes.c_int(), ctypes.c_int()
    answered = ask(symbol(name), handle, ctypes.byref(lowest), ctypes.byref(highest))
    return (lowest.value, highest.value) if answered else None
