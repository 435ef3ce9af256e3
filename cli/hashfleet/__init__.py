"""The `hashfleet` and `coordinatorctl` commands."""
