"""The import path of release 0.1.0 for two names that are now in `options`."""

from hashfleet_coordinator.options import DEFAULT_ALGORITHM, StartupConfiguration

__all__ = ["DEFAULT_ALGORITHM", "StartupConfiguration"]
