"""What the users of a host can ask of its agent, with no token and no coordinator."""
