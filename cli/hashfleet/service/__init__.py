"""Running Hashfleet as a systemd service: its unit, its stored flags, and installing and removing it."""
