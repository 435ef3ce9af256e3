"""The ways in which one revision follows another."""

from collections.abc import Collection, Mapping
from glob import escape
from typing import Any

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.errors import KeyPath, dotted
from hashfleet_coordinator.config.fleetfile.loading import FleetFile, refuse, validate
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between
from hashfleet_coordinator.config.store import Edit, changed_entries
from hashfleet_coordinator.config.summaries import listed
from hashfleet_coordinator.errors import BadInput, Conflict, NotFound
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.rollouts.phases import Phase
from hashfleet_proto.protocol import KNOB_PREFIX

DEVICE_PROFILE_PRIORITY = 1000


def merge_file(file: FleetFile, live: Configuration, *, without: Collection[str] = ()) -> Configuration:
    merged = live.without(without).merged_with(file.with_secrets(file.configuration, live))
    file.refuse(merged.undefined_pools())
    return merged


def refuse_unseen_overwrite(edit: Edit, newer: Configuration, seen: int, actor: str, source: str) -> None:
    """The revisions that one token made from one file do not count, so a file can be edited and reapplied."""
    touched = changed_entries(changes_between(edit.configuration, newer))
    for revision in edit.revisions_after(seen):
        lost = [entry for entry in revision.changed if entry in touched]
        if lost and (revision.actor, revision.source) != (actor, source):
            raise Conflict(
                f"{source} is based on revision {seen}, but {revision.actor} changed {listed(lost)}"
                f" in revision {revision.number}, so nothing was applied; start again from"
                " `coordinatorctl get`, or delete the file's `revision:` line to overwrite that"
            )


def refuse_during_rollout(edit: Edit) -> None:
    if rollout := edit.state.running_rollout:
        raise Conflict(
            f"{rollout.actor}'s canary of revision {rollout.revision} is still running;"
            " wait for it, or end it with `coordinatorctl rollback`"
        )


def abandon_rollout(edit: Edit, reason: str, actor: str) -> list[Change]:
    """Put every device back on the revision from before the running canary, if there is one."""
    if not (rollout := edit.state.running_rollout):
        return []
    message = f"revision {rollout.revision} was rolled back: {reason}"
    edit.set(rollout=rollout.model_copy(update={"phase": Phase.ROLLED_BACK, "message": message}))
    edit.note(EventKind.CANARY, message, actor)
    return edit.revise(edit.base, actor, f"canary rollback to {rollout.base_revision}")


def roll_back(edit: Edit, number: int | None, actor: str) -> list[Change]:
    """`number` is None for the revision before the live one."""
    rollout = edit.state.running_rollout
    if number is None:
        number = edit.state.revision - 1
        if number < 1 and not rollout:
            raise NotFound("there is no earlier revision; `coordinatorctl rollback 0` removes every entry")
    before, target = edit.configuration, edit.configuration_at(number)
    abandon_rollout(edit, f"{actor} ended the canary", actor)
    edit.revise(target, actor, f"rollback to {number}")
    return changes_between(before, target)


def with_device_keys(
    live: Configuration, device_name: str, keys: Mapping[str, object], algorithm: str = ""
) -> Configuration:
    """Change the device's own profile, or its profile for one algorithm.

    None or "" removes a key, and the last key the profile.
    """
    name = f"device {device_name} {algorithm}".rstrip()
    match = {"device": escape(device_name)} | ({"algorithm": algorithm} if algorithm else {})
    stated: dict[str, Any] = {"match": match, "priority": DEVICE_PROFILE_PRIORITY}
    stated |= live.profiles[name].stated() if name in live.profiles else {}
    knobs = stated.setdefault("knobs", {})
    for key, value in keys.items():
        if key in ("match", "priority", "knobs"):
            raise BadInput(f"{key} cannot be set for one device; name a setting, or a knob as knobs.NAME")
        holder = knobs if key.startswith(KNOB_PREFIX) else stated
        holder.pop(key.removeprefix(KNOB_PREFIX), None)
        if value not in (None, ""):
            for displaced in FAN_KEYS if key in FAN_KEYS else ():
                holder.pop(displaced, None)
            holder[key.removeprefix(KNOB_PREFIX)] = value
    own = validate(Configuration, {"profiles": {name: stated}}, _last_key)
    if not own.profiles[name].settings():
        return live.without([f"profiles.{name}"])
    merged = live.merged_with(own)
    refuse(merged.undefined_pools(), _last_key)
    return merged


def _last_key(path: KeyPath, _is_valid_key: bool) -> str:
    return dotted(path[2:])
