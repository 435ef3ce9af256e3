"""Benches, tunes and trials, which agents run on their devices in place of mining."""
