"""Steers the fleet: revisions, pauses, watt budgets and canaries become each device's directive."""
