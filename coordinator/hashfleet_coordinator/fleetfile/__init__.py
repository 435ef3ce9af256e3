"""The import paths of release 0.1.0 for loading a fleet file. The code is in `config.fleetfile`."""
