"""The `coordinatorctl` command."""
