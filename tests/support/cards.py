"""The graphics cards of the host that runs the tests. Usually there are none."""

from contextlib import suppress

from hashfleet_kernels.backends.base import DeviceError, Language
from hashfleet_kernels.backends.loading import list_devices


def card_infos():
    """Each card once for each backend that offers it."""
    found = []
    for language in Language:
        with suppress(DeviceError):
            found += [info for info in list_devices(language) if not info.is_cpu]
    return found
