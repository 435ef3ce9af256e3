"""The steering state: all that coordinators share besides the revisions.

It is stored as JSON, so these field names are a stored format. A new field needs a default.
"""

from dataclasses import dataclass
from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True)


class PauseRule(Stored):
    """One `pause` or `resume` command. For each device, the latest unexpired rule that fits it wins."""

    selector: str
    match: DeviceMatch
    actor: str
    # False for a `resume` that exempts some of the devices of an earlier pause.
    pauses: bool = True
    until: float | None = None

    def holds_at(self, time: float) -> bool:
        return self.until is None or time < self.until


class Grant(Stored):
    """The power limit that a device is given under its watt budgets."""

    # 0 when the budget has no room for the device.
    watts: int
    # The most that the device may be drawing. After a cut, this keeps the old limit until the card confirms
    # the new one.
    held: int
    # Whether the device has reported that `watts` is in force.
    confirmed: bool = False


class ProfitChoice(Stored):
    """What was last decided for a device under `pool_choice: profit` or `min_profit_per_day`."""

    # The coins in order of preference, which decides the order of pools. Empty means the profile's own order.
    coins: tuple[str, ...] = ()
    is_idle: bool = False
    # The decision with its figures, for people, and its Unix time.
    reason: str = ""
    time: float = 0.0
    # The unknown amount that prevents a decision by profit. Empty when nothing is unknown.
    unknown: str = ""


class Phase(StrEnum):
    """The phases of a canary, by the names that are stored and sent."""

    # Measuring the first wave under its old settings.
    BASELINE = "baseline"
    APPLYING = "applying"
    WATCHING = "watching"
    TRIAL = "trial"
    COMPLETED = "completed"
    ROLLED_BACK = "rolled-back"


class Figures(Stored):
    """A device's figures before a canary's change."""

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
    # The rate in the trial. Only devices in the first wave have one.
    trial_rate: float | None = None
    # Positions searched a second, which for Equihash are nonces.
    position_rate: float | None = None


class Rollout(Stored):
    """A canary and how far it has come."""

    revision: int
    # The revision that devices outside `reached` still run.
    base_revision: int
    actor: str
    watch_s: float
    phase: Phase = Phase.BASELINE
    phase_started: float
    wave: dict[str, Figures]
    reached: tuple[str, ...] = ()
    waiting: tuple[str, ...] = ()
    # A sentence for people about the latest step or the result.
    message: str

    @property
    def is_running(self) -> bool:
        return self.phase not in (Phase.COMPLETED, Phase.ROLLED_BACK)


class Supplied(Stored):
    """A summary of the newest `SuppliedFile`. Release 0.1.0 reads and writes only this summary."""

    digest: str = ""
    entries: tuple[str, ...] = ()


class SuppliedFile(Stored):
    """What --config or the pool flags last gave one coordinator."""

    # Which coordinator. Empty on SQLite, which has only one.
    origin: str = ""
    # Empty for flags.
    path: str = ""
    digest: str
    # The content as JSON, as a revision holds it.
    document: str


class State(Stored):
    # 0 before the first revision.
    revision: int = 0
    supplied: Supplied = Supplied()
    pauses: tuple[PauseRule, ...] = ()
    # The next two fields are keyed by device name.
    restarts: dict[str, int] = {}
    grants: dict[str, Grant] = {}
    # The revision that `grants` were last worked out for.
    grants_revision: int = 0
    # The latest canary, which may have finished.
    rollout: Rollout | None = None
    # By device name.
    profit_choices: dict[str, ProfitChoice] = {}

    @property
    def running_rollout(self) -> Rollout | None:
        return self.rollout if self.rollout and self.rollout.is_running else None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The steering state and its revisions, at one version."""

    version: int
    state: State
    configuration: Configuration
    # What devices run until a canary reaches them. With no canary running, it is `configuration`.
    base: Configuration
    # What is wrong with `configuration`, which an earlier release may have accepted.
    warnings: tuple[str, ...] = ()
