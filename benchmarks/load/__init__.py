"""A coordinator under a fleet of simulated agents, all on loopback. docs/scale.md has the method."""
