"""What the steering row holds. It is stored as JSON, so these names are a stored format."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch
from hashfleet_coordinator.rollouts.phases import Phase


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class PauseRule(Stored):
    """The last unexpired rule that fits a device decides whether it is paused."""

    selector: str
    match: DeviceMatch
    actor: str
    # False for a `resume` that exempts some of the devices of an earlier pause.
    pauses: bool = True
    until: float | None = None

    def holds_at(self, time: float) -> bool:
        return self.until is None or time < self.until


class Grant(Stored):
    """A device's part of its watt budgets."""

    # 0 when there is no room for it.
    watts: int
    # The most that it may be drawing: its earlier limit, until the lower one is read back.
    held: int
    # The device has been seen to take `watts`.
    confirmed: bool = False


class Figures(Stored):
    """A device before a canary's change."""

    algorithm: str
    rate: float
    temperature_c: float | None = None
    power_w: float | None = None
    core_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    was_throttled: bool = False
    wrong_results: int = 0
    restarts: int = 0
    refused: tuple[str, ...] = ()
    # From the trial, for the first wave only.
    trial_rate: float | None = None


class Rollout(Stored):
    revision: int
    # What every device outside `reached` still runs.
    base_revision: int
    actor: str
    watch_s: float
    phase: Phase = Phase.BASELINE
    phase_started: float
    wave: dict[str, Figures]
    reached: tuple[str, ...] = ()
    waiting: tuple[str, ...] = ()
    # The latest step, or the verdict, for people.
    message: str

    @property
    def is_running(self) -> bool:
        return self.phase not in (Phase.COMPLETED, Phase.ROLLED_BACK)


class Supplied(Stored):
    """What --config or the pool flags gave at the last start that had any."""

    digest: str = ""
    entries: tuple[str, ...] = ()


class State(Stored):
    # 0 before the first revision.
    revision: int = 0
    supplied: Supplied = Supplied()
    pauses: tuple[PauseRule, ...] = ()
    # These two are by device name.
    restarts: dict[str, int] = {}
    grants: dict[str, Grant] = {}
    # The revision that `grants` were last worked out for.
    grants_revision: int = 0
    # The latest one, running or not.
    rollout: Rollout | None = None

    @property
    def running_rollout(self) -> Rollout | None:
        return self.rollout if self.rollout and self.rollout.is_running else None


@dataclass(frozen=True, slots=True)
class Snapshot:
    version: int
    state: State
    configuration: Configuration
    # What devices run until a rollout reaches them. Without one, it is `configuration`.
    base: Configuration
