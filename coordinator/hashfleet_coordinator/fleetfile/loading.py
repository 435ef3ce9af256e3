"""The import path of release 0.1.0 for `config.fleetfile.loading`."""

from hashfleet_coordinator.config.fleetfile.loading import FleetFile, read_fleet_file, receive_fleet_file

__all__ = ["FleetFile", "read_fleet_file", "receive_fleet_file"]
