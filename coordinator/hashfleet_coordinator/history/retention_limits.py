"""How long each kind of history is kept. The command line imports this module, so it must load quickly."""

from dataclasses import dataclass

from hashfleet_coordinator.errors import BadInput

_DAY_S = 86400


@dataclass(frozen=True, slots=True)
class Retention:
    minutes_s: float = 2 * _DAY_S
    hours_s: float = 400 * _DAY_S
    shares_s: float = 90 * _DAY_S
    # Blocks are kept for this long too.
    events_s: float = 400 * _DAY_S
    # The most shares, and the most events, to keep. An age limit alone cannot bound their number.
    rows: int = 5_000_000

    def __post_init__(self) -> None:
        if min(self.minutes_s, self.hours_s, self.shares_s, self.events_s) < 3600:
            raise BadInput(
                "history cannot be kept for under an hour; give each --keep flag a unit, as in 30d"
            )
        if self.rows < 1:
            raise BadInput("--keep-rows must be at least 1")
