"""Keeps release 0.1.0's name and import path for the type of `AgentOptions.patience`."""

from hashfleet_agent.timeouts import Timeouts

Patience = Timeouts
