"""What --config or the pool flags do to the stored configuration when a coordinator starts."""

import hashlib
import json
from dataclasses import dataclass

from hashfleet_coordinator.config.fleetfile.loading import FleetFile
from hashfleet_coordinator.config.revising import abandon_rollout, merge_file
from hashfleet_coordinator.config.state import Supplied
from hashfleet_coordinator.config.store import Edit, changed_entries
from hashfleet_coordinator.config.summaries import listed
from hashfleet_coordinator.pools.config import PoolConfig, practice_pool
from hashfleet_kernels.registry import choose

DEFAULT_ALGORITHM = "quantus"
_DEFAULT_PRACTICE = practice_pool(*choose(DEFAULT_ALGORITHM))
_ACTOR = "start-up"


@dataclass(frozen=True, slots=True)
class StartupConfiguration:
    # None when there was neither --config nor a pool flag, which leaves what is stored alone.
    file: FleetFile | None = None
    # It is mined while no pool is defined, and never stored, so it cannot outrank a pool that comes later.
    practice: PoolConfig = _DEFAULT_PRACTICE


def start_with(edit: Edit, startup: StartupConfiguration) -> list[str]:
    """Returns what the operator should be told."""
    notes = _supply(edit, startup.file) if startup.file else []
    pools = edit.configuration.pools
    if not pools:
        algorithm = startup.practice.algorithm.name
        return [
            *notes,
            f"no pool is set, so devices mine {algorithm} on the practice pool, which earns nothing",
        ]
    given = startup.file.configuration.pools if startup.file else {}
    if kept := [name for name in pools if name not in given]:
        notes.append(
            f"keeping the pools stored earlier: {listed(kept)};"
            " `coordinatorctl get` shows them, and `coordinatorctl apply --prune` removes them"
        )
    return notes


def _supply(edit: Edit, file: FleetFile) -> list[str]:
    name, supplied = file.document.name, edit.state.supplied
    digest = hashlib.sha256(json.dumps(file.configuration.stated()).encode()).hexdigest()
    entries = file.configuration.entries()
    if digest == supplied.digest:
        live = edit.configuration.entries()
        differing = [each for each in entries if entries[each] != live.get(each)]
        cause = f"{name}: the same as at the last start, so later changes stay in force"
        return [f"{cause}: {listed(differing)}"] if differing else []
    abandon_rollout(edit, f"{name} changed", _ACTOR)
    dropped = {each for each in supplied.entries if each not in entries}
    remaining = edit.configuration.without({*dropped, *entries}).profiles
    in_use = dropped & {f"pools.{pool}" for profile in remaining.values() for pool in profile.pools or ()}
    merged = merge_file(file, edit.configuration, without=dropped - in_use)
    changes = edit.revise(merged, _ACTOR, name)
    edit.set(supplied=Supplied(digest=digest, entries=(*entries, *sorted(in_use))))
    now = merged.entries()
    outcome = [
        f"{each}{' removed' * (each in dropped and each not in now)}" for each in changed_entries(changes)
    ]
    return [f"{name}: applied as revision {edit.state.revision}: {listed(outcome)}"] if changes else []
