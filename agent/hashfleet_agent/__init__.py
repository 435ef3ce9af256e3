"""The agent: finds a host's cards, keeps a worker on each and reports to a coordinator."""
