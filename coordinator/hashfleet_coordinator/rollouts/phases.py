"""The phases of a canary, by the names that are stored and sent."""

from enum import StrEnum


class Phase(StrEnum):
    # Measuring the first wave under its old settings.
    BASELINE = "baseline"
    APPLYING = "applying"
    WATCHING = "watching"
    TRIAL = "trial"
    COMPLETED = "completed"
    ROLLED_BACK = "rolled-back"
