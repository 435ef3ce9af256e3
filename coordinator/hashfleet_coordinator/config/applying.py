"""`apply`: a fleet file becomes a revision, a canary or only a preview."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.loading import FleetFile
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between, value_text
from hashfleet_coordinator.config.policy import FleetPolicy
from hashfleet_coordinator.config.revising import merge_file, refuse_during_rollout, refuse_unseen_overwrite
from hashfleet_coordinator.config.selectors import facts_of, name_of
from hashfleet_coordinator.config.state import Snapshot, State
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.config.summaries import listed
from hashfleet_coordinator.errors import BadInput, Conflict
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.rollouts.canary import CanaryPlan, begin
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView


@dataclass(frozen=True, slots=True)
class Outcome:
    # The live revision afterwards.
    revision: int
    changes: Sequence[Change]
    # Only for a dry run. Each one's `entry` is a device's name.
    device_changes: Sequence[Change] = ()
    canary_devices: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Application:
    file: FleetFile
    actor: str
    prune: bool = False
    dry_run: bool = False
    canary: CanaryPlan | None = None


def apply_file(
    edit: Edit, request: Application, views: Sequence[DeviceView], practice: PoolConfig
) -> Outcome:
    file, live = request.file, edit.configuration
    source = file.document.name
    newer = merge_file(file, live, without=live.entries().keys() if request.prune else ())
    if not (changes := changes_between(live, newer)):
        return Outcome(edit.state.revision, ())
    refuse_during_rollout(edit)
    if file.seen_revision is not None:
        refuse_unseen_overwrite(edit, newer, file.seen_revision, request.actor, source)
    effects = list(_device_changes(live, newer, views, practice, edit.now))
    rollout = None
    if request.canary:
        _check_for_canary(live, newer)
        mining = _candidates(views, effects)
        rollout = begin(edit.state.revision + 1, request.actor, request.canary, mining, edit.now)
    chosen = list(rollout.wave) if rollout else []
    if request.dry_run:
        return Outcome(edit.state.revision, changes, effects, chosen)
    edit.revise(newer, request.actor, source)
    if rollout:
        edit.set(rollout=rollout)
        edit.note(EventKind.CANARY, f"revision {rollout.revision}: {rollout.message}", request.actor)
    return Outcome(edit.state.revision, changes, (), chosen)


def _check_for_canary(live: Configuration, newer: Configuration) -> None:
    shared = [f"pools.{name}" for name, pool in live.pools.items() if newer.pools.get(name) != pool]
    if live.budgets != newer.budgets:
        shared.append("budgets")
    if newer.pools and not live.pools:
        shared.append("the first pool")
    if shared:
        raise BadInput(
            f"a canary cannot try {listed(shared)} on only some devices; apply that change without --canary"
        )


def _candidates(views: Sequence[DeviceView], effects: Sequence[Change]) -> list[DeviceView]:
    disabled = {each.entry for each in effects if (each.key, each.after) == ("enabled", "false")}
    affected = {each.entry for each in effects} - disabled
    mining = [
        each for each in views if name_of(each) in affected and each.state == DeviceState.DEVICE_STATE_MINING
    ]
    if not mining:
        raise Conflict(
            "no device would mine under this change just now, so there is nothing to compare; drop --canary"
        )
    return mining


def _device_changes(
    live: Configuration, newer: Configuration, views: Sequence[DeviceView], practice: PoolConfig, now: float
) -> Iterator[Change]:
    old, new = (FleetPolicy(Snapshot(0, State(), each, each), practice, now) for each in (live, newer))
    edited_pools = [name for name, pool in live.pools.items() if newer.pools.get(name, pool) != pool]
    for view in sorted(views, key=name_of):
        before, after = _keys(old, view), _keys(new, view)
        for key in before | after:
            if before.get(key) != after.get(key):
                yield Change(name_of(view), key, before.get(key, ""), after.get(key, ""))
        if view.pool in edited_pools:
            yield Change(name_of(view), f"pools.{view.pool}", "connected", "reconnects")


def _keys(policy: FleetPolicy, view: DeviceView) -> dict[str, str]:
    device, budgets = facts_of(view), policy.snapshot.configuration.budgets
    keys = {**policy.layered(device, view.algorithm).values, "pools": policy.pools_for(device)}
    keys |= {f"budgets.{name}": budgets[name].watts for name in policy.budgets_of(device)}
    return {key: value_text(value) for key, value in keys.items()}
