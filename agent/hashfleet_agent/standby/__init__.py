"""Mining alone: what the agent keeps for it, when it begins and ends, and its link to the standby."""
