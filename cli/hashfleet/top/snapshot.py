"""The fleet at one moment, with its totals."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from hashfleet.fleet_rows import rates_by_algorithm
from hashfleet.top.devices import Device, follow_devices
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING
from hashfleet_proto.v1.fleet_pb2 import CoordinatorView, DeviceView, PoolView

POOL_IS_LIVE = "live"


class Earning(StrEnum):
    YES = "EARNING"
    PRACTICE = "PRACTICE: EARNS NOTHING"
    NO = "NOT EARNING"


@dataclass(frozen=True, slots=True)
class Snapshot:
    devices: list[Device]
    # One for each name, however many coordinators connect to it.
    pools: list[PoolView]
    coordinator_problems: list[str]
    earning: Earning
    mining: int
    needing_attention: int
    rates: dict[str, tuple[float, str]]
    # None when no device has a meter.
    power_w: float | None

    @classmethod
    def of(
        cls,
        views: Sequence[DeviceView],
        pools: Sequence[PoolView],
        coordinators: Iterable[CoordinatorView] = (),
        earlier: "Snapshot | None" = None,
    ) -> Self:
        devices = follow_devices(views, earlier.devices if earlier else ())
        mining = Counter(device.view.pool for device in devices if device.view.state == DEVICE_STATE_MINING)
        pays = any(pool.name in mining and not pool.practice for pool in pools)
        watts = [power_w for device in devices if (power_w := device.reading("power_w")) is not None]
        return cls(
            devices=devices,
            pools=_by_name(pools),
            coordinator_problems=[
                f"coordinator {it.name}: {it.problem}" for it in coordinators if it.problem
            ],
            earning=Earning.YES if pays else Earning.PRACTICE if mining else Earning.NO,
            mining=mining.total(),
            needing_attention=sum(bool(device.concern) for device in devices),
            rates=rates_by_algorithm(device.view for device in devices),
            power_w=sum(watts) if watts else None,
        )


def _by_name(pools: Sequence[PoolView]) -> list[PoolView]:
    names = dict.fromkeys(pool.name for pool in pools)
    return [_merged([pool for pool in pools if pool.name == name]) for name in names]


def _merged(views: list[PoolView]) -> PoolView:
    """The state is that of a coordinator that has trouble with the pool, if any has."""
    merged = PoolView()
    merged.CopyFrom(min(views, key=lambda view: view.state == POOL_IS_LIVE))
    merged.devices = sum(view.devices for view in views)
    merged.rate = sum(view.rate for view in views)
    merged.shares.update(sum((Counter(dict(view.shares)) for view in views), Counter[str]()))
    merged.blocks_submitted = sum(view.blocks_submitted for view in views)
    merged.best_share_difficulty = max(view.best_share_difficulty for view in views)
    if blocks_per_s := sum(1 / view.expected_block_time_s for view in views if view.expected_block_time_s):
        merged.expected_block_time_s = 1 / blocks_per_s
    return merged
