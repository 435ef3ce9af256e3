"""Faults for a fleet of real processes."""
