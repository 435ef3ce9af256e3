"""Works out the fleet's problems from a snapshot. The thresholds are those of grafana/alerts.yml."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple
from zlib import crc32

from hashfleet_coordinator.queries import kinds, units
from hashfleet_coordinator.queries.kinds import ProblemKind
from hashfleet_coordinator.queries.problems import Problem, merged
from hashfleet_coordinator.queries.snapshot import POOL_IS_LIVE, FleetSnapshot, device_name, reading
from hashfleet_proto.v1 import device_pb2 as pb
from hashfleet_proto.v1.fleet_pb2 import AgentView, DeviceView, PoolView

_HOT_C = {"temperature_c": 85, "junction_temperature_c": 99, "memory_temperature_c": 99}
# An agent's warning about heat starts with this text, and is merged with the other signs of heat.
_HELD_FOR_HEAT = "the duty cycle is lowered to hold its temperature"
# A healthy device waits this long at most for a lease, or for a pool's first job.
_USUAL_WAIT_S = 10
# Devices compile their kernels in turn, so a healthy one can take minutes to start.
_USUAL_START_S = 300
# Agents need this long to find a coordinator that has just started.
_RECONNECTING_S = 60
_SLOW_AGAINST_OWN_PAST = 0.85
_SLOW_AGAINST_MODEL = 0.75
# Near the bottom of a card's range, its rate falls faster than its power limit.
_POWER_EXPONENT = 1.5
# These settings slow a card on purpose, by an amount that cannot be predicted.
_SLOWING_KEYS = ("duty_cycle_percent", "temperature_target_c", "core_lock_mhz", "memory_lock_mhz")
_HARMLESS_VERDICTS = ("accepted", "submitted", "unknown", "pending")
_TOLERATED_BAD_SHARES = 4
_TOLERATED_LOSS = 0.05


class _Symptom(NamedTuple):
    """Something wrong with one device. Symptoms of one kind and one cause become one problem."""

    kind: ProblemKind
    cause: str
    note: str
    pool: str = ""


def _cause_in(text: str) -> str:
    """Return a short key for a message. Numbers are left out, since they differ from card to card."""
    return f"{crc32(re.sub(r'0x[0-9a-fA-F]+|[0-9]+', '', text).encode()):08x}"


def diagnose(fleet: FleetSnapshot) -> FleetSnapshot:
    """Return the snapshot with its problems filled in."""
    diagnosis = Diagnosis(fleet)
    diagnosis.examine(fleet.devices)
    return replace(fleet, problems=merged(diagnosis.problems()))


class Diagnosis:
    """One snapshot's diagnosis. It takes the devices in batches, so that a server can work in between."""

    def __init__(self, fleet: FleetSnapshot) -> None:
        self._fleet = fleet
        self._pools = {pool.name: pool for pool in fleet.merged_pools}
        self._found: dict[tuple[ProblemKind, str], tuple[_Symptom, list[str]]] = {}
        # The rates of the cards of each model and algorithm, by position in the fleet. Keeping their views
        # instead would hold all of a packed snapshot in memory.
        self._by_model: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(dict)
        self._position = -1
        self._offline: defaultdict[str, list[str]] = defaultdict(list)
        self._mined_pools: set[str] = set()
        # The pools whose failure is already part of a problem of their devices.
        self._blamed_pools: set[str] = set()

    def examine(self, views: Iterable[DeviceView]) -> None:
        """Take the snapshot's next devices."""
        for view in views:
            self._position += 1
            if view.state == pb.DEVICE_STATE_OFFLINE:
                self._offline[view.agent].append(device_name(view))
                continue
            is_mining = view.state == pb.DEVICE_STATE_MINING
            for symptom in (*(self._mining(view) if is_mining else self._idle(view)), *_in_any_state(view)):
                self._note(view, symptom)

    def problems(self) -> Iterator[Problem]:
        """Call this once, after every device has been examined."""
        for rates in self._by_model.values():
            for view, symptom in _slower_than_their_model(self._fleet, rates):
                self._note(view, symptom)
        for (kind, cause, note, pool_name), names in self._found.values():
            yield Problem.of_devices(
                kind.name, kind.severity, note, kind.advice, devices=names, subject=cause, pool=pool_name
            )
        for agent in self._fleet.agents:
            yield from self._of_agent(agent)
        for pool in self._pools.values():
            yield from self._of_pool(pool)
        for each in self._fleet.coordinators:
            if each.problem:
                kind = kinds.DATABASE_DOWN if each.HasField("started") else kinds.COORDINATOR_DOWN
                yield kind.problem(f"coordinator {each.name}: {each.problem}", subject=each.name)

    def _note(self, view: DeviceView, symptom: _Symptom) -> None:
        key = (symptom.kind, symptom.cause)
        first, names = self._found.setdefault(key, (symptom, []))
        names.append(device_name(view))
        if first.note != symptom.note and symptom.kind.shared_note:
            self._found[key] = (first._replace(note=symptom.kind.shared_note), names)

    def _idle(self, view: DeviceView) -> Iterator[_Symptom]:
        state, reason = view.state, view.reason
        if state == pb.DEVICE_STATE_STARTING and view.trend.retrying_after:
            state, reason = view.trend.retrying_after, view.detail.last_error
        why = f": {reason}" if reason else ""
        if state == pb.DEVICE_STATE_WAITING:
            yield from self._waiting(view)
        elif state == pb.DEVICE_STATE_MISSING:
            yield _Symptom(kinds.DEVICE_MISSING, view.agent, f"missing{why}")
        elif state == pb.DEVICE_STATE_QUARANTINED:
            yield _Symptom(kinds.DEVICE_QUARANTINED, _cause_in(reason), f"quarantined{why}")
        elif state == pb.DEVICE_STATE_FAILED:
            yield _Symptom(kinds.DEVICE_NOT_STARTING, _cause_in(reason), f"failed{why}")
        elif state == pb.DEVICE_STATE_STARTING and view.trend.state_age_s > _USUAL_START_S:
            note = f"still starting after {_USUAL_START_S // 60} minutes{why}"
            yield _Symptom(kinds.DEVICE_NOT_STARTING, _cause_in(reason), note)
        elif state == pb.DEVICE_STATE_COOLING:
            yield _Symptom(kinds.DEVICE_HOT, view.agent, f"too hot to mine{why}")

    def _waiting(self, view: DeviceView) -> Iterator[_Symptom]:
        first = self._pools.get(view.first_pool)
        is_first_down = first is not None and first.state != POOL_IS_LIVE and not view.pool
        has_failed = first is not None and is_first_down and first.state != "connecting"
        if not has_failed and view.HasField("trend") and view.trend.state_age_s < _USUAL_WAIT_S:
            return
        note = view.reason or "waiting for work"
        if is_first_down:
            self._blamed_pools.add(view.first_pool)
            yield _Symptom(kinds.NO_JOB, view.first_pool, note, view.first_pool)
        else:
            yield _Symptom(kinds.NO_JOB, f"{view.pool}/{_cause_in(note)}", note, view.pool)

    def _mining(self, view: DeviceView) -> Iterator[_Symptom]:
        self._mined_pools.add(view.pool)
        throttling, trend = view.telemetry.throttling, view.trend
        if heat := _heat(view):
            yield _Symptom(kinds.DEVICE_HOT, view.agent, heat)
        elif throttling.hardware:
            yield _Symptom(kinds.DEVICE_THROTTLED, view.agent, "throttled by its hardware")
        elif trend.recent_rate < trend.usual_rate * _SLOW_AGAINST_OWN_PAST:
            loss, usual = 1 - trend.recent_rate / trend.usual_rate, units.rate(trend.usual_rate, view.unit)
            note = f"{loss:.0%} slower than the {usual} that it made with the same settings"
            yield _Symptom(kinds.DEVICE_SLOW, device_name(view), note)
        elif view.claimed_rate and (info := view.info).model and info.address != "cpu":
            # A throttled card is left out, since its slowness is explained. So is a CPU, whose rate depends
            # on how many cores it is given.
            self._by_model[info.model, view.algorithm][self._position] = view.claimed_rate
        if view.reason and view.reason != _HELD_FOR_HEAT:
            yield _Symptom(kinds.DEVICE_WARNING, _cause_in(view.reason), view.reason)
        if why := view.detail.backend_reason:
            yield _Symptom(kinds.FALLBACK_BACKEND, _cause_in(why), f"on {view.backend}: {why}")
        if view.on_backup_pool:
            self._blamed_pools.add(view.first_pool)
            note = f"on backup pool {view.pool}{_why_passed_over(self._pools.get(view.first_pool))}"
            yield _Symptom(kinds.BACKUP_POOL, f"{view.first_pool}/{view.pool}", note, view.pool)

    def _of_agent(self, agent: AgentView) -> Iterator[Problem]:
        name = agent.name
        if agent.rival_address:
            addresses = " and ".join(filter(None, (agent.peer_address, agent.rival_address)))
            yield kinds.AGENT_CLONED.problem(
                f"two hosts both connect as agent {name}: {addresses}", agent=name
            )
        elif not agent.connected:
            state = "revoked" if agent.revoked else "not connected"
            problem = kinds.AGENT_DOWN.problem(
                f"agent {name} is {state}, with {units.counted(agent.devices, 'device')} offline", agent=name
            )
            devices, note = tuple(self._offline[name]), f"its agent is {state}"
            yield replace(problem, devices=devices, device_note=note, since=self._absent_since(agent))
        elif not agent.devices:
            yield kinds.NO_DEVICES.problem(f"agent {name} has found no device to mine with", agent=name)

    def _absent_since(self, agent: AgentView) -> int:
        """An agent is not counted as absent for the time in which its coordinator was away."""
        starts = (each.started.seconds for each in self._fleet.coordinators if each.name == agent.coordinator)
        started = next(starts, 0)
        is_reconnecting = self._fleet.taken_at - started < _RECONNECTING_S
        return max(agent.since.seconds, started if is_reconnecting else 0)

    def _of_pool(self, pool: PoolView) -> Iterator[Problem]:
        name = pool.name
        if pool.practice:
            if name in self._mined_pools:
                yield kinds.PRACTICE_WORK.problem(
                    "devices mine practice work, which earns nothing", pool=name
                )
            return
        if pool.state not in (POOL_IS_LIVE, "connecting") and name not in self._blamed_pools:
            yield kinds.POOL_DOWN.problem(f"pool {_state_of(pool)}", pool=name)
        if pool.unpaid_rate > pool.rate * _TOLERATED_LOSS > 0:
            message = (
                f"{pool.unpaid_rate / pool.rate:.0%} of the work for pool {name} is unpaid: its difficulty"
                " is so low that shares come faster than they can be submitted"
            )
            yield kinds.DIFFICULTY_TOO_LOW.problem(message, pool=name)
        shares = dict(pool.recent_shares)
        bad = {verdict: count for verdict, count in shares.items() if verdict not in _HARMLESS_VERDICTS}
        if sum(bad.values()) > max(_TOLERATED_BAD_SHARES, _TOLERATED_LOSS * sum(shares.values())):
            verdicts = ", ".join(f"{count} {verdict}" for verdict, count in sorted(bad.items()) if count)
            message = f"of the last {sum(shares.values())} shares for pool {name}, {verdicts}"
            yield kinds.SHARES_REJECTED.problem(message, pool=name)


def _in_any_state(view: DeviceView) -> Iterator[_Symptom]:
    # A coordinator of version 0.1.0 keeps no trend, only the count since it started.
    if wrong := view.trend.recent_wrong_results if view.HasField("trend") else view.wrong_results:
        yield _Symptom(kinds.WRONG_RESULTS, device_name(view), f"gave {units.counted(wrong, 'wrong result')}")
    # A missing card refuses every setting, which is no second problem.
    for setting in view.detail.settings if view.state != pb.DEVICE_STATE_MISSING else ():
        if refusal := setting.refusal:
            cause = f"{setting.key}/{_cause_in(refusal)}"
            yield _Symptom(kinds.SETTING_REFUSED, cause, f"{setting.key} refused: {refusal}")


def _heat(view: DeviceView) -> str:
    """Describe how a mining device is too hot. Return "" when it is not."""
    telemetry = view.telemetry
    if telemetry.throttling.thermal:
        core_c = reading(view, "temperature_c")
        return "throttled by heat" + ("" if core_c is None else f" at {core_c:.0f} °C")
    for sensor, limit_c in _HOT_C.items():
        if getattr(telemetry, sensor) >= limit_c and (celsius := reading(view, sensor)):
            place = sensor.removesuffix("temperature_c").rstrip("_") or "core"
            return f"too hot: {celsius:.0f} °C at the {place}"
    if _HELD_FOR_HEAT in view.reason:
        return _HELD_FOR_HEAT
    return "keeps pausing for heat" if view.trend.keeps_overheating else ""


def _state_of(pool: PoolView) -> str:
    return f"{pool.name} is {pool.state}" + (f" ({pool.reason})" if pool.reason else "")


def _why_passed_over(first: PoolView | None) -> str:
    if first and first.state != POOL_IS_LIVE:
        return f", because {_state_of(first)}"
    return f", while {first.name} is on probation after a failure" if first and first.on_probation else ""


def _slower_than_their_model(
    fleet: FleetSnapshot, rates: Mapping[int, float]
) -> Iterator[tuple[DeviceView, _Symptom]]:
    """Compare cards of one model and algorithm with the median card among them. `rates` is by position."""
    middle = sorted(rates, key=rates.__getitem__)[len(rates) // 2]
    least_rate = rates[middle] * _SLOW_AGAINST_MODEL
    suspects = [position for position, rate in rates.items() if rate < least_rate]
    if not suspects:
        return
    views = fleet.pick_devices({middle, *suspects})
    median = views[middle]
    for view in (views[position] for position in suspects):
        own_w, usual_w = reading(view, "power_limit_w"), reading(median, "power_limit_w")
        allowed = (own_w / usual_w) ** _POWER_EXPONENT if own_w and usual_w and 0 < own_w < usual_w else 1
        is_slow = view.claimed_rate < median.claimed_rate * allowed * _SLOW_AGAINST_MODEL
        if (
            is_slow
            and not _is_just_unlucky(view, median)
            and _slowing_settings(view) <= _slowing_settings(median)
        ):
            loss, usual = (
                1 - view.claimed_rate / median.claimed_rate,
                units.rate(median.claimed_rate, view.unit),
            )
            note = f"{loss:.0%} slower than the {usual} of a typical {view.info.model} in this fleet"
            yield view, _Symptom(kinds.DEVICE_SLOW, device_name(view), note)


def _is_just_unlucky(view: DeviceView, median: DeviceView) -> bool:
    """Solutions come by chance, so a solver's low rate counts only if it also searches fewer nonces."""
    own, usual = view.trend.position_rate, median.trend.position_rate
    return view.unit == "solutions" and own >= usual * _SLOW_AGAINST_MODEL > 0


def _slowing_settings(view: DeviceView) -> set[tuple[str, str]]:
    return {(each.key, each.desired) for each in view.detail.settings if each.key in _SLOWING_KEYS}
