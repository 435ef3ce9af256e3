"""The whole fleet at one moment, with its totals."""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from math import isfinite
from typing import NamedTuple, Protocol, Self

from google.protobuf.message import Message

from hashfleet_coordinator.queries.packed_views import PackedViews
from hashfleet_coordinator.queries.problems import Problem
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING, DeviceState
from hashfleet_proto.v1.earnings_pb2 import CoinView, DeviceEarnings
from hashfleet_proto.v1.fleet_pb2 import AgentView, CoordinatorView, DeviceView, GetSnapshotResponse, PoolView

POOL_IS_LIVE = "live"
_STATE_NAMES = {number: name.removeprefix("DEVICE_STATE_").lower() for name, number in DeviceState.items()}


class DeviceLister(Protocol):
    """`FleetQueries.devices`, as the controllers that act on devices see it."""

    def __call__(self, *, agent: str = "", with_worker_log: bool = False) -> Awaitable[list[DeviceView]]: ...


def device_name(view: DeviceView) -> str:
    return f"{view.agent}/{view.info.address}"


def state_name(state: DeviceState.ValueType) -> str:
    """Return a state's word. A newer agent may report a state that this version does not know."""
    return _STATE_NAMES.get(state, "unknown")


def reading(view: DeviceView, sensor: str) -> float | None:
    """Return a field of the device's telemetry, or None when the card gives no usable value."""
    telemetry: Message = view.telemetry
    value: float = getattr(telemetry, sensor)
    return value if telemetry.HasField(sensor) and isfinite(value) else None


def number_devices(views: Iterable[DeviceView]) -> None:
    """Number each agent's devices from 0. `views` must be sorted by address and hold whole agents."""
    counts: Counter[str] = Counter()
    for view in views:
        agent = view.agent
        view.number = counts[agent]
        counts[agent] += 1


class Earning(Enum):
    # A device mines on a real pool or node.
    YES = auto()
    # Devices mine only practice work.
    PRACTICE = auto()
    NO = auto()


class Rate(NamedTuple):
    per_s: float
    # "hashes" or "solutions".
    unit: str


@dataclass(frozen=True, slots=True)
class DeviceTotals:
    """The sums over some devices, such as one rig's or the fleet's."""

    # The number of devices in each state, by the state's word.
    states: Mapping[str, int]
    # Claimed rates by algorithm. Different algorithms are never added together.
    rates: Mapping[str, Rate]
    # None when no device has a meter.
    power_w: float | None
    # The device with the highest core temperature. None when no device has a sensor.
    hottest: DeviceView | None

    @property
    def mining(self) -> int:
        return self.states.get("mining", 0)

    @classmethod
    def of(cls, views: Iterable[DeviceView]) -> Self:
        states: Counter[str] = Counter()
        rates: dict[str, Rate] = {}
        power_w, hottest, hottest_c = None, None, float("-inf")
        for view in views:
            states[state_name(view.state)] += 1
            if view.claimed_rate:
                earlier = rates.get(view.algorithm)
                rates[view.algorithm] = Rate(view.claimed_rate + (earlier.per_s if earlier else 0), view.unit)
            if (watts := reading(view, "power_w")) is not None:
                power_w = (power_w or 0.0) + watts
            if (celsius := reading(view, "temperature_c")) is not None and celsius > hottest_c:
                hottest, hottest_c = view, celsius
        return cls(dict(states), rates, power_w, hottest)


class Profit(NamedTuple):
    """The estimate for some connected devices. A sum is None if any part of it is unknown."""

    revenue_per_day: float | None
    cost_per_day: float | None
    profit_per_day: float | None

    @classmethod
    def of(cls, parts: Sequence[DeviceEarnings]) -> Self:
        revenue, cost = known_sum(parts, "revenue_per_day"), known_sum(parts, "cost_per_day")
        return cls(revenue, cost, None if revenue is None or cost is None else revenue - cost)


def known_sum(parts: Iterable[Message], field: str) -> float | None:
    """Add up a field of some messages. Return None if any of them leaves it unset."""
    total = 0.0
    for each in parts:
        if not each.HasField(field):
            return None
        total += getattr(each, field)
    return total


@dataclass(frozen=True, eq=False)
class FleetSnapshot:
    """The fleet on all its coordinators. Many readers share one snapshot, so none may change its views."""

    coordinators: Sequence[CoordinatorView] = ()
    # Sorted by name.
    agents: Sequence[AgentView] = ()
    # Sorted by agent, then by address.
    devices: Sequence[DeviceView] = ()
    # One for each pool on each coordinator. `merged_pools` has one for each pool.
    pools: Sequence[PoolView] = ()
    # Critical problems first.
    problems: Sequence[Problem] = ()
    # Unix seconds.
    taken_at: float = 0.0
    # The inputs behind each device's `earnings`. The module `profit` turns both into rows.
    coins: Sequence[CoinView] = ()

    def scan_devices(self) -> Iterator[DeviceView]:
        """Yield the devices, and leave them packed if they are. Background tasks use this."""
        return self.devices.scan() if isinstance(self.devices, PackedViews) else iter(self.devices)

    def pick_devices(self, positions: Set[int]) -> Mapping[int, DeviceView]:
        """Return the devices at some positions, and leave them packed if they are."""
        if isinstance(self.devices, PackedViews):
            return self.devices.pick(positions)
        return {position: self.devices[position] for position in positions}

    @cached_property
    def totals(self) -> DeviceTotals:
        return DeviceTotals.of(self.devices)

    @cached_property
    def profit(self) -> Profit:
        parts = [view.earnings for view in self.devices if view.HasField("earnings")]
        return Profit.of(parts) if parts else Profit(None, None, None)

    @cached_property
    def earning(self) -> Earning:
        mined = {view.pool for view in self.scan_devices() if view.state == DEVICE_STATE_MINING}
        if any(pool.name in mined and not pool.practice for pool in self.pools):
            return Earning.YES
        return Earning.PRACTICE if mined else Earning.NO

    @cached_property
    def devices_by_agent(self) -> Mapping[str, Sequence[DeviceView]]:
        """Each agent's devices. An agent with no device is left out."""
        found = defaultdict(list)
        for view in self.devices:
            found[view.agent].append(view)
        return dict(found)

    @cached_property
    def problems_by_device(self) -> Mapping[str, Sequence[Problem]]:
        """Each device's problems, by AGENT/ADDRESS. A device with no problem is left out."""
        found = defaultdict(list)
        for problem in self.problems:
            for name in problem.devices:
                found[name].append(problem)
        return dict(found)

    @cached_property
    def merged_pools(self) -> Sequence[PoolView]:
        names = dict.fromkeys(pool.name for pool in self.pools)
        return [_merged_pool([pool for pool in self.pools if pool.name == name]) for name in names]

    def to_response(self) -> GetSnapshotResponse:
        return GetSnapshotResponse(
            coordinators=self.coordinators,
            agents=self.agents,
            devices=self.devices,
            pools=self.pools,
            problems=[problem.to_view() for problem in self.problems],
            coins=self.coins,
        )

    @classmethod
    def from_response(cls, response: GetSnapshotResponse, taken_at: float) -> Self:
        return cls(
            list(response.coordinators),
            list(response.agents),
            list(response.devices),
            list(response.pools),
            [Problem.from_view(view) for view in response.problems],
            taken_at,
            list(response.coins),
        )


def summed_shares(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Add up several counts of shares by verdict."""
    return dict(sum((Counter(dict(each)) for each in counts), Counter[str]()))


def _merged_pool(views: Sequence[PoolView]) -> PoolView:
    """Add up one pool's views. If a coordinator has trouble with the pool, its state is the one shown."""
    merged = PoolView()
    merged.CopyFrom(min(views, key=lambda view: (view.state == POOL_IS_LIVE, not view.on_probation)))
    for field in ("connections", "devices", "rate", "unpaid_rate", "blocks_submitted"):
        setattr(merged, field, sum(getattr(view, field) for view in views))
    merged.shares.update(summed_shares(view.shares for view in views))
    merged.recent_shares.update(summed_shares(view.recent_shares for view in views))
    merged.best_share_difficulty = max(view.best_share_difficulty for view in views)
    if blocks_per_s := sum(1 / view.expected_block_time_s for view in views if view.expected_block_time_s):
        merged.expected_block_time_s = 1 / blocks_per_s
    return merged
