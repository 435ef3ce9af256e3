"""The wire contract between coordinator, agents and `coordinatorctl`."""
