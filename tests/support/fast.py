"""How `scripts/check --fast` shortens the costly tests that start no daemon."""

import os

IS_FAST = bool(os.environ.get("HASHFLEET_TEST_FAST"))


def rounds(whole, fast):
    """The number of seeds that a simulation runs for."""
    return fast if IS_FAST else whole
