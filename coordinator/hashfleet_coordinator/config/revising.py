"""Rules for making a revision: rollbacks, a device's own keys, and changes that must be refused."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from glob import escape
from typing import Any

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.errors import KeyPath, dotted
from hashfleet_coordinator.config.fleetfile.loading import refuse, validate
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between
from hashfleet_coordinator.config.state import Phase, State
from hashfleet_coordinator.config.store import Edit, Revision, changed_entries
from hashfleet_coordinator.errors import BadInput, Conflict, NotFound, listed
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_proto.protocol import KNOB_PREFIX

DEVICE_PROFILE_PRIORITY = 1000
MODEL_PROFILE_PRIORITY = 500
NO_POOL_LEFT = "this removes the last pool, so the devices mine practice work, which earns nothing"

# A revision's source starts with one of these when a rollback made it. They are a stored format.
_ROLLBACK = "rollback to "
_CANARY_ROLLBACK = "canary rollback to "


@dataclass(frozen=True, slots=True)
class RevisionResult:
    """What a command did to the live revision."""

    previous_revision: int
    revision: int
    changes: Sequence[Change]
    warnings: Sequence[str] = ()
    # Values that are outside a card's range.
    out_of_range: Sequence[str] = ()
    # Only for a dry run. Each change's `entry` is a device's name.
    device_changes: Sequence[Change] = ()
    canary_devices: Sequence[str] = ()


def refuse_unseen_overwrite(edit: Edit, changes: list[Change], seen: int, actor: str, source: str) -> None:
    """Refuse to overwrite an entry that has changed since revision `seen`.

    Revisions that the same token made from the same file do not count, so a file can be edited and reapplied.
    """
    touched = set(changed_entries(changes))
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
    """End any running canary, and put every device back on the revision from before it."""
    if not (rollout := edit.state.running_rollout):
        return []
    message = f"revision {rollout.revision} was rolled back: {reason}"
    edit.set(rollout=rollout.model_copy(update={"phase": Phase.ROLLED_BACK, "message": message}))
    edit.note(EventKind.CANARY, message, actor)
    return edit.revise(edit.base, actor, f"{_CANARY_ROLLBACK}{rollout.base_revision}")


def failed_canaries(revisions: Iterable[Revision]) -> set[int]:
    """Return the numbers of the revisions whose canary was rolled back, or was ended before it passed."""
    return {each.number - 1 for each in revisions if each.source.startswith(_CANARY_ROLLBACK)}


def revision_statuses(state: State, revisions: Iterable[Revision]) -> dict[int, str]:
    """Return "live", "canary" or "rolled-back" for each revision to which one of them applies."""
    statuses = {state.revision: "live"}
    if rollout := state.running_rollout:
        statuses = {rollout.base_revision: "live", rollout.revision: "canary"}
    return dict.fromkeys(failed_canaries(revisions), "rolled-back") | statuses


def roll_back(edit: Edit, number: int | None, actor: str) -> RevisionResult:
    """Go back to revision `number` or, for None, to the last earlier one that did not fail a canary."""
    before, previous, warnings = edit.configuration, edit.state.revision, []
    revisions = edit.revisions_after(0)
    failed = failed_canaries(revisions)
    if number is None:
        if previous <= 1 and not edit.state.running_rollout:
            raise NotFound("there is no earlier revision; `coordinatorctl rollback 0` removes every entry")
        returns = {f"{_ROLLBACK}{each}" for each in failed}
        skipped = failed | {each.number for each in revisions if each.source in returns}
        if rollout := edit.state.running_rollout:
            number = rollout.base_revision
        elif (
            number := next(each for each in reversed(range(previous)) if each not in skipped)
        ) < previous - 1:
            warnings.append(
                f"revision {previous - 1} failed a canary, so it was passed over for revision {number};"
                " to go to another, give its number from `coordinatorctl revisions`"
            )
    elif number in failed:
        warnings.append(f"revision {number} failed its canary, and now goes to every device")
    target = edit.configuration_at(number)
    abandon_rollout(edit, f"{actor} ended the canary", actor)
    edit.revise(target, actor, f"{_ROLLBACK}{number}")
    if logins := list(login_changes(before, target)):
        edit.note(EventKind.LOGIN_CHANGED, f"rollback to {number}: {'; '.join(logins)}", actor)
        warnings += logins
    return RevisionResult(previous, edit.state.revision, changes_between(before, target), warnings)


def login_changes(before: Configuration, after: Configuration) -> Iterator[str]:
    """Describe each way in which `after` changes who is paid, compared with `before`."""
    if before.pools and not after.pools:
        yield NO_POOL_LEFT
    users = {pool.user for pool in before.pools.values()}
    for name, pool in after.pools.items():
        if (old := before.pools.get(name)) is None:
            if pool.user and pool.user not in users:
                yield f"pools.{name} is back, with the login {pool.user}"
        elif old.user != pool.user:
            yield f"the login of pools.{name} changes from {old.user or 'none'} to {pool.user or 'none'}"
        elif old.password != pool.password:
            yield f"the password in the login of pools.{name} changes"
    for name, pool in before.pools.items() if after.pools else ():
        if name not in after.pools and pool.user not in {each.user for each in after.pools.values()}:
            yield f"pools.{name} goes, and with it the login {pool.user or 'of its node'}"


def restored_logins(edit: Edit, newer: Configuration, source: str) -> Iterator[str]:
    """Warn of each login that `newer` sets back, after another file or command had replaced it."""
    live = edit.configuration.pools
    for name in (name for name in live if name in newer.pools and newer.pools[name].user != live[name].user):
        for revision in (each for each in edit.revisions_after(0) if f"pools.{name}" in each.changed):
            earlier = edit.configuration_at(revision.number - 1).pools.get(name)
            if earlier is None or earlier.user != live[name].user:
                if earlier and earlier.user == newer.pools[name].user and revision.source != source:
                    yield (
                        f"the login of pools.{name} goes back to {earlier.user}, which revision"
                        f" {revision.number} had replaced with {live[name].user}"
                    )
                break


def device_profile_name(device_name: str, algorithm: str = "") -> str:
    return f"device {device_name} {algorithm}".rstrip()


def model_profile_name(model: str) -> str:
    """Return the name of a model's own profile, without the characters that a name cannot hold."""
    return " ".join(["model", *re.findall(r"[\w.:/@+-]+", model, re.ASCII)])


def with_model_keys(live: Configuration, model: str, keys: Mapping[str, object]) -> Configuration:
    """Like `with_device_keys`, for every card of a model. A device's own profile outranks its model's."""
    placing = {"match": {"model": escape(model)}, "priority": MODEL_PROFILE_PRIORITY}
    return _with_profile_keys(live, model_profile_name(model), placing, keys)


def with_device_keys(
    live: Configuration, device_name: str, keys: Mapping[str, object], algorithm: str = ""
) -> Configuration:
    """Change the device's own profile, or its profile for one algorithm.

    None or "" removes a key. Removing the last key removes the profile.
    """
    match = {"device": escape(device_name)} | ({"algorithm": algorithm} if algorithm else {})
    placing = {"match": match, "priority": DEVICE_PROFILE_PRIORITY}
    return _with_profile_keys(live, device_profile_name(device_name, algorithm), placing, keys)


def _with_profile_keys(
    live: Configuration, name: str, placing: Mapping[str, Any], keys: Mapping[str, object]
) -> Configuration:
    stated = {**placing, **(live.profiles[name].stated() if name in live.profiles else {})}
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
