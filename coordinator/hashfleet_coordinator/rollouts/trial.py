"""The measurement that a canary's verdict rests on."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TrialResult:
    """One device's run at its present settings, in which the agent re-hashed every hit."""

    # Work a second of wall-clock time, with the duty cycle left out.
    rate: float = 0.0
    hits_checked: int = 0
    wrong_results: int = 0
    crashed: bool = False
    # Why it could not be measured. Empty when it was.
    error: str = ""


# From AGENT/ADDRESS names to results by name. It runs until each device has LEAST_TRIAL_HITS checked.
Trial = Callable[[Sequence[str]], Awaitable[Mapping[str, TrialResult]]]
