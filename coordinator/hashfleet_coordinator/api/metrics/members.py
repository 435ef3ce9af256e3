"""The series of agents, devices and problems.

A large fleet has hundreds of thousands, so they are written straight as text, a few devices at a time.
prometheus-client would take several times as long, and all in one piece.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from math import isfinite, isnan, nan
from operator import add, attrgetter
from typing import Generic, NamedTuple, TypeVar
from zlib import crc32

from hashfleet_coordinator.api.metrics.catalog import Metric
from hashfleet_coordinator.mining.members import Agent, FleetDevice, Totals
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.queries.problems import Problem, Severity
from hashfleet_coordinator.queries.snapshot import FleetSnapshot, Profit
from hashfleet_coordinator.queries.views import device_state, is_on_backup_pool
from hashfleet_kernels.algorithm import Unit
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1.device_pb2 import DeviceState

T = TypeVar("T")

FINAL_VERDICTS = tuple(verdict for verdict in Verdict if verdict is not Verdict.PENDING)
_VERDICT_LABELS = [(verdict, f',verdict="{verdict}"') for verdict in FINAL_VERDICTS]
_STATE_NAMES = {number: name.removeprefix("DEVICE_STATE_").lower() for name, number in DeviceState.items()}
_NO_WORK = Totals()
_SLICE = 100

_WORK_FIELDS = {
    Metric.HASHES_TOTAL: "claimed",
    Metric.VERIFIED_HASHES_TOTAL: "verified",
    Metric.SUPERSEDED_HASHES_TOTAL: "superseded",
    Metric.PROOF_SHARES_TOTAL: "proof_shares",
    Metric.MINING_SECONDS_TOTAL: "mining_s",
    Metric.WRONG_RESULTS_TOTAL: "wrong_results",
    Metric.APPROXIMATE_RESULTS_TOTAL: "approximate_results",
    Metric.LOST_HITS_TOTAL: "hits_lost",
}
_SOLVER_FIELDS = {Metric.SOLVER_NONCES_TOTAL: "positions", Metric.SOLVER_DROPPED_ROWS_TOTAL: "rows_dropped"}


class _Sensor(NamedTuple):
    field: str
    more_labels: str = ""
    to_base_unit: float = 1


_SENSORS = {
    Metric.DEVICE_POWER_WATTS: [_Sensor("power_w")],
    Metric.DEVICE_POWER_LIMIT_WATTS: [_Sensor("power_limit_w")],
    Metric.DEVICE_TEMPERATURE_CELSIUS: [
        _Sensor("temperature_c", ',sensor="core"'),
        _Sensor("junction_temperature_c", ',sensor="junction"'),
        _Sensor("memory_temperature_c", ',sensor="memory"'),
    ],
    Metric.DEVICE_CLOCK_HERTZ: [
        _Sensor("core_clock_mhz", ',clock="core"', 1e6),
        _Sensor("memory_clock_mhz", ',clock="memory"', 1e6),
    ],
    Metric.DEVICE_FAN_RATIO: [_Sensor("fan_percent", "", 0.01)],
}

# The text of a series' labels, and the object that its value is read from.
Labelled = tuple[str, T]
# A function from a metric's name and some subjects to that metric's lines.
Writer = Callable[[str, Sequence[Labelled[T]]], list[str]]


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


# A device's labels come in two halves, each of which many devices share.


@lru_cache(maxsize=1)
def _agent_label(name: str) -> str:
    return f'agent="{_escaped(name)}"'


@lru_cache(maxsize=1024)
def _device_labels(address: str, algorithm: str = "") -> str:
    return f',device="{_escaped(address)}"' + (algorithm and f',algorithm="{algorithm}"')


class _Table(Generic[T]):
    """Subjects with their labels, which are joined only as they are read.

    A string or a tuple for each subject would take megabytes in a large fleet, which Python would then keep.
    """

    def __init__(self) -> None:
        self._starts: list[str] = []
        self._ends: list[str] = []
        self._subjects: list[T] = []

    def add(self, start: str, ends: Sequence[str], subjects: Iterable[T]) -> None:
        self._starts += [start] * len(ends)
        self._ends += ends
        self._subjects += subjects

    def __iter__(self) -> Iterator[Labelled[T]]:
        return zip(map(add, self._starts, self._ends), self._subjects, strict=True)


class _Subjects:
    """The agents, devices and work totals of one scrape.

    A counter stays with the coordinator that counted it. A gauge comes only from the coordinator that lists
    its agent. A sum over coordinators therefore counts nothing twice.
    """

    def __init__(self) -> None:
        self.listed_agents: dict[str, Agent] = {}
        self.devices = _Table[FleetDevice]()
        self.listed = _Table[FleetDevice]()
        self.connected = _Table[FleetDevice]()
        self.work = _Table[Totals]()
        self.solver_work = _Table[Totals]()

    def add(self, agent: Agent) -> None:
        agent_label, devices = _agent_label(agent.name), agent.devices.values()
        labels = [_device_labels(address) for address in agent.devices]
        self.devices.add(agent_label, labels, devices)
        if agent.is_listed:
            self.listed_agents[agent_label] = agent
            self.listed.add(agent_label, labels, devices)
        if agent.stream:
            self.connected.add(agent_label, labels, devices)
        work, solver_work = {}, {}
        for device in devices:
            # Export zeros for the assigned algorithm, so that Prometheus sees the first wrong result as an
            # increase.
            for name, totals in ({device.algorithm: _NO_WORK} | device.totals).items():
                if algorithm := ALGORITHMS.get(name):
                    work_labels = _device_labels(device.address, name)
                    work[work_labels] = totals
                    if algorithm.unit is Unit.SOLUTIONS:
                        solver_work[work_labels] = totals
        self.work.add(agent_label, list(work), work.values())
        self.solver_work.add(agent_label, list(solver_work), solver_work.values())


def _values(read: Callable[[T], float | None]) -> Writer[T]:
    def write(name: str, subjects: Sequence[Labelled[T]]) -> list[str]:
        return [
            f"{name}{{{labels}}} {value}\n"
            for labels, subject in subjects
            if (value := read(subject)) is not None
        ]

    return write


def _ones(more_labels: Callable[[T], str]) -> Writer[T]:
    def write(name: str, subjects: Sequence[Labelled[T]]) -> list[str]:
        return [f"{name}{{{labels},{more_labels(subject)}}} 1\n" for labels, subject in subjects]

    return write


def _readings(sensors: list[_Sensor], name: str, subjects: Sequence[Labelled[FleetDevice]]) -> list[str]:
    return [
        f"{name}{{{labels}{more_labels}}} {value * to_base_unit:g}\n"
        for labels, device in subjects
        for telemetry in [device.status.telemetry]
        for field, more_labels, to_base_unit in sensors
        if telemetry.HasField(field) and isfinite(value := getattr(telemetry, field))  # type: ignore[arg-type]
    ]


def _throttling(name: str, subjects: Sequence[Labelled[FleetDevice]]) -> list[str]:
    return [
        f'{name}{{{labels},cause="power-cap"}} {int(causes.power_cap)}\n'
        f'{name}{{{labels},cause="thermal"}} {int(causes.thermal)}\n'
        f'{name}{{{labels},cause="hardware"}} {int(causes.hardware)}\n'
        for labels, device in subjects
        for telemetry in [device.status.telemetry]
        if telemetry.HasField("throttling")
        for causes in [telemetry.throttling]
    ]


def _shares(name: str, subjects: Sequence[Labelled[FleetDevice]]) -> list[str]:
    return [
        f"{name}{{{labels}{verdict_label}}} {device.shares.get(verdict, 0)}\n"
        for labels, device in subjects
        for verdict, verdict_label in _VERDICT_LABELS
    ]


def _identity(device: FleetDevice) -> str:
    info = device.facts.info
    return f'model="{_escaped(info.model)}",vendor="{_escaped(info.vendor)}",driver="{_escaped(info.driver)}"'


def _assignment(device: FleetDevice) -> str:
    pool = _escaped(device.connection.pool.name) if device.connection else ""
    return f'algorithm="{device.algorithm}",pool="{pool}",backend="{_escaped(device.status.backend)}"'


def _state(device: FleetDevice) -> str:
    # A newer agent may know a state that this coordinator does not.
    return f'state="{_STATE_NAMES.get(device_state(device), "unspecified")}"'


def _settings_checksum(device: FleetDevice) -> int | None:
    directive = device.directive
    return crc32(directive.settings.SerializeToString(deterministic=True)) if directive else None


_CONNECTED_READERS: dict[Metric, Callable[[FleetDevice], float | None]] = {
    Metric.DEVICE_PROFILE_REVISION: lambda device: device.directive.revision if device.directive else None,
    Metric.DEVICE_SETTINGS_CHECKSUM: _settings_checksum,
    Metric.DEVICE_REFUSED_SETTINGS: lambda device: device.detail.refused_settings,
    Metric.DEVICE_ON_BACKUP_POOL: lambda device: int(is_on_backup_pool(device)),
    Metric.DEVICE_HOST_SHARE_RATIO: lambda device: device.status.host_share if device.is_mining else None,
}


def _family(metric: Metric, subjects: Iterable[Labelled[T]], write: Writer[T]) -> Iterator[str]:
    name = metric.exported_name
    yield f"# HELP {name} {metric.description}\n# TYPE {name} {metric.kind}\n"
    remaining = iter(subjects)
    while some := list(islice(remaining, _SLICE)):
        yield "".join(write(name, some))


def problem_series(problems: Sequence[Problem]) -> Iterator[str]:
    def labels_of(problem: Problem) -> str:
        names = Metric.PROBLEM_START_TIME_SECONDS.labels
        return ",".join(f'{name}="{_escaped(getattr(problem, name))}"' for name in names)

    counts = {
        f'severity="{each}"': sum(problem.severity is each for problem in problems) for each in Severity
    }
    yield from _family(Metric.PROBLEMS, counts.items(), _values(int))
    by_labels = {labels_of(problem): problem for problem in problems}
    yield from _family(Metric.PROBLEM_START_TIME_SECONDS, by_labels.items(), _values(attrgetter("since")))


def _unless_nan(amount: float) -> float | None:
    return None if isnan(amount) else amount


def earnings_series(fleet: FleetSnapshot, coordinator: str) -> Iterator[str]:
    """Yield the estimates for one coordinator's own devices, so that a sum over coordinators is right."""
    agent_labels, device_labels = list[str](), list[str]()
    # Each device's fields of `Profit` in turn, with NaN for unknown.
    amounts = array("d")
    for number, view in enumerate(fleet.scan_devices()):
        if view.coordinator == coordinator and view.HasField("earnings"):
            agent_labels.append(_agent_label(view.agent))
            device_labels.append(_device_labels(view.info.address))
            amounts.extend([nan if each is None else each for each in Profit.of([view.earnings])])
        if number % _SLICE == 0:
            yield ""
    for index, field in enumerate(Profit._fields):
        column = zip(
            map(add, agent_labels, device_labels), amounts[index :: len(Profit._fields)], strict=True
        )
        yield from _family(Metric[f"DEVICE_{field.upper()}"], column, _values(_unless_nan))
    prices = {
        f'coin="{_escaped(coin.name)}"': coin.price.value for coin in fleet.coins if coin.HasField("price")
    }
    yield from _family(Metric.COIN_PRICE, prices.items(), _values(float))


def member_series(agents: Sequence[Agent]) -> Iterator[str]:
    """Yield the text in small pieces, some of them empty. The fleet may change between pieces."""
    subjects = _Subjects()
    for agent in agents:
        subjects.add(agent)
        yield ""
    yield from _counters(subjects)
    yield from _gauges(subjects)


def _counters(subjects: _Subjects) -> Iterator[str]:
    for fields, work in ((_WORK_FIELDS, subjects.work), (_SOLVER_FIELDS, subjects.solver_work)):
        for metric, field in fields.items():
            yield from _family(metric, work, _values(attrgetter(field)))
    yield from _family(Metric.DEVICE_SHARES_TOTAL, subjects.devices, _shares)
    yield from _family(Metric.DEVICE_RESTARTS_TOTAL, subjects.devices, _values(attrgetter("restarts")))
    yield from _family(Metric.DEVICE_ENERGY_JOULES_TOTAL, subjects.devices, _values(attrgetter("energy_j")))


def _gauges(subjects: _Subjects) -> Iterator[str]:
    agents = subjects.listed_agents
    yield from _family(
        Metric.AGENT_CONNECTED, agents.items(), _values(lambda agent: int(agent.stream is not None))
    )
    yield from _family(
        Metric.AGENT_INFO, agents.items(), _ones(lambda agent: f'version="{_escaped(agent.hello.version)}"')
    )
    yield from _family(Metric.DEVICE_INFO, subjects.listed, _ones(_identity))
    yield from _family(Metric.DEVICE_ASSIGNMENT_INFO, subjects.listed, _ones(_assignment))
    yield from _family(Metric.DEVICE_STATE, subjects.listed, _ones(_state))
    for metric, read in _CONNECTED_READERS.items():
        yield from _family(metric, subjects.connected, _values(read))
    for metric, sensors in _SENSORS.items():
        yield from _family(metric, subjects.connected, partial(_readings, sensors))
    yield from _family(Metric.DEVICE_THROTTLED, subjects.connected, _throttling)
