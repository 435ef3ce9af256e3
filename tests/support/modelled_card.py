"""A card with noisy readings, a known best point, and a cliff past which it computes wrongly."""

from dataclasses import dataclass, field
from random import Random

from hashfleet_proto.v1.device_pb2 import DeviceInfo, Telemetry, TunableRange
from hashfleet_proto.v1.settings_pb2 import Settings

STOCK_RATE = 1e9
STOCK_POWER_W = 450
STOCK_CORE_MHZ = 2500
STOCK_MEMORY_MHZ = 10_000
IDLE_POWER_W = 90
BEST_GROUP_SIZE = 256
TUNABLE = {
    "power_limit_w": TunableRange(min=150, max=600, baseline=STOCK_POWER_W),
    "core_offset_mhz": TunableRange(min=-500, max=500, baseline=0),
    "memory_offset_mts": TunableRange(min=-2000, max=4000, baseline=0),
}


@dataclass
class ModelledCard:
    """Its rate rises with both offsets up to their cliffs. Its work per joule peaks at 180 W."""

    address: str = "0000:01:00.0"
    model: str = "Modelled RTX"
    seed: int = 0
    # The standard deviation of one reading of the rate, as a part of it.
    noise: float = 0.005
    core_cliff_mhz: int = 210
    memory_cliff_mts: int = 1500
    # This far past the core's cliff, wrong results give way to crashes.
    crash_margin_mhz: int = 90
    is_tunable: bool = True
    settings: Settings = field(default_factory=Settings)

    def __post_init__(self):
        self._random = Random(self.seed)

    @property
    def info(self):
        tunable = TUNABLE if self.is_tunable else {}
        return DeviceInfo(address=self.address, model=self.model, vendor="nvidia", tunable=tunable)

    def refusals(self):
        return {
            key: "out of range" if self.is_tunable else "no permission"
            for key, limits in TUNABLE.items()
            if self.settings.HasField(key)
            and not (self.is_tunable and limits.min <= getattr(self.settings, key) <= limits.max)
        }

    def in_force(self, key):
        is_set = self.settings.HasField(key) and key not in self.refusals()
        return getattr(self.settings, key) if is_set else TUNABLE[key].baseline

    @property
    def power_w(self):
        return min(self.in_force("power_limit_w"), STOCK_POWER_W)

    @property
    def core_mhz(self):
        headroom = (self.power_w - IDLE_POWER_W) / (STOCK_POWER_W - IDLE_POWER_W)
        return STOCK_CORE_MHZ * headroom**0.5 + self.in_force("core_offset_mhz")

    @property
    def memory_mhz(self):
        return STOCK_MEMORY_MHZ + self.in_force("memory_offset_mts") / 2

    @property
    def true_rate(self):
        """While it mines, so without the duty cycle."""
        launch_ms = self.settings.launch_ms or 8
        group_size = self.settings.knobs.get("group_size", BEST_GROUP_SIZE // 2)
        occupancy = 0.9 + 0.1 * min(group_size / BEST_GROUP_SIZE, BEST_GROUP_SIZE / group_size) ** 2
        clocks = self.core_mhz / STOCK_CORE_MHZ * (self.memory_mhz / STOCK_MEMORY_MHZ) ** 0.3
        return STOCK_RATE * clocks * occupancy * launch_ms / (launch_ms + 0.1)

    def measured_rate(self):
        return self.true_rate * self._random.gauss(1, self.noise)

    @property
    def is_over_the_cliff(self):
        return (
            self.in_force("core_offset_mhz") > self.core_cliff_mhz
            or self.in_force("memory_offset_mts") > self.memory_cliff_mts
        )

    @property
    def crashes(self):
        return self.in_force("core_offset_mhz") > self.core_cliff_mhz + self.crash_margin_mhz

    def wrong_among(self, hits):
        """Rare enough that a minute's ordinary mining shows none, while 300 checked hits do."""
        return sum(self._random.random() < 0.03 for _ in range(hits)) if self.is_over_the_cliff else 0

    def telemetry(self):
        fan_percent = self.settings.fan_percent or 60
        return Telemetry(
            power_w=self.power_w,
            power_limit_w=self.in_force("power_limit_w"),
            temperature_c=30 + self.power_w * 5 / fan_percent + self._random.gauss(0, 0.5),
            core_clock_mhz=self.core_mhz,
            memory_clock_mhz=self.memory_mhz,
        )
