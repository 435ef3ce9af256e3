"""Turning another miner's settings into a fleet file. Input is only ever parsed, never run."""
