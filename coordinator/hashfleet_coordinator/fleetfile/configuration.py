"""The import path of release 0.1.0 for `config.fleetfile.configuration`."""

from hashfleet_coordinator.config.fleetfile.configuration import Configuration

__all__ = ["Configuration"]
