"""The graphics cards of the host that runs the tests. Usually there are none."""

from contextlib import suppress

import pytest

from hashfleet_kernels.backends.base import DeviceError, Language
from hashfleet_kernels.backends.loading import list_devices


def card_infos():
    """Each card once for each backend that offers it."""
    found = []
    for language in Language:
        with suppress(DeviceError):
            found += [info for info in list_devices(language) if not info.is_cpu]
    return found


def require_cards(*, nvidia_only=False):
    """`card_infos`, skipping the test where there is no card, so that it cannot pass idly."""
    cards = [info for info in card_infos() if info.compute_capability or not nvidia_only]
    return cards or pytest.skip("this host has no such card")
