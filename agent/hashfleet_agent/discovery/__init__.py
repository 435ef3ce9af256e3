"""Device discovery. Drivers are loaded only in child processes."""
