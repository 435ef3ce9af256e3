"""What --config or the pool flags do to the stored configuration when a coordinator starts."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.errors import KeyPath, dotted
from hashfleet_coordinator.config.fleetfile.loading import FleetFile, load_stored
from hashfleet_coordinator.config.fleetfile.profile import Profile
from hashfleet_coordinator.config.fleetfile.writing import changes_between
from hashfleet_coordinator.config.merging import Merge, keys_of, merge_edits
from hashfleet_coordinator.config.revising import abandon_rollout, failed_canaries
from hashfleet_coordinator.config.state import Supplied, SuppliedFile
from hashfleet_coordinator.config.store import Edit, changed_entries
from hashfleet_coordinator.errors import listed
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.options import StartupConfiguration

_ACTOR = "start-up"
# The database remembers the last file of this many coordinators.
_REMEMBERED_FILES = 16
_REMEMBERED_CANARIES = 16
# Linux stamps files with a clock that can be this far behind.
_FILE_CLOCK_LAG_S = 0.02


def start_with(edit: Edit, startup: StartupConfiguration, origin: str) -> list[str]:
    """Apply what has changed in the file since the last start, and return notes for the log.

    `origin` tells apart the coordinators that share a database, since each has its own copy of the file.
    """
    notes = _apply_edits(edit, startup.file, origin) if startup.file else []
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
            " `coordinatorctl get` shows them, and `coordinatorctl delete pools NAME` removes one"
        )
    return notes


def unapplied_edits(edit: Edit, file: FleetFile, origin: str) -> list[str]:
    """Return the entries that a restart with `file` would change."""
    merged = _merge(edit, file, _last_supplied(edit, file, origin)).configuration
    return changed_entries(changes_between(edit.settled_configuration, merged))


def note_applied(edit: Edit, file: FleetFile, origin: str) -> None:
    """Remember that `apply` was given the --config file, so that the next start does not apply it again."""
    # `apply` does not remove the entries that the file has dropped, so that is left to the next start.
    base = _content(_last_supplied(edit, file, origin)).merged_with(file.configuration)
    _remember(edit, file, base, origin)


def _apply_edits(edit: Edit, file: FleetFile, origin: str) -> list[str]:
    name, last = file.document.name, _last_supplied(edit, file, origin)
    _refuse_new_objections(file, _content(last))
    is_same = _digest(_content(last)) == _digest(file.configuration)
    merge, notes = _merge(edit, file, last), []
    if changes_between(edit.settled_configuration, merge.configuration):
        abandon_rollout(edit, f"{name} changed", _ACTOR)
        before = edit.configuration.entries()
        changed = changed_entries(edit.revise(merge.configuration, _ACTOR, name))
        removed = before.keys() - merge.configuration.entries().keys()
        summary = listed([f"{each} removed" if each in removed else each for each in changed])
        notes.append(f"{name}: applied as revision {edit.state.revision}: {summary}")
    for clash in merge.clashes:
        edit.note(EventKind.CONFIG_CLASH, f"{name}: {clash}; `coordinatorctl get` shows the result", _ACTOR)
    _remember(edit, file, file.configuration, origin)

    live = edit.configuration.entries()
    if differing := [key for key, entry in file.configuration.entries().items() if entry != live.get(key)]:
        cause = "the same as at the last start" if is_same else "only its edits were applied"
        notes.append(f"{name}: {cause}, so later changes stay in force: {listed(differing)}")
    return notes


def _refuse_new_objections(file: FleetFile, earlier: Configuration) -> None:
    """An entry that an earlier release accepted must not stop a restart. It gets a warning instead."""
    old, new = earlier.entries(), file.configuration.entries()
    unchanged = {name for name, entry in new.items() if old.get(name) == entry}
    file.refuse(each for each in file.objections if dotted(each.path[:2]) not in unchanged)


def _merge(edit: Edit, file: FleetFile, last: SuppliedFile) -> Merge:
    live = live_when_saved = edit.settled_configuration
    if file.path and str(file.path) == last.path:
        with suppress(OSError):
            saved_at = _saved_at(file, file.path)
            later = [each for each in edit.revisions_after(0) if each.time > saved_at]
            live_when_saved = edit.configuration_at(later[-1].number - 1) if later else live
    merge = merge_edits(_content(last), file.configuration, live, live_when_saved)
    merge = _without_failed_canaries(edit, merge)
    configuration = file.with_secrets(merge.configuration, live)
    file.refuse(configuration.undefined_pools())
    return Merge(configuration, merge.clashes)


def _saved_at(file: FleetFile, path: Path) -> float:
    paths = [path, *(path.parent / Path(typed).expanduser() for typed in file.attachments)]
    # Unlike the modification time, this also moves when an older file is copied or moved into place.
    return max(each.stat().st_ctime for each in paths) + _FILE_CLOCK_LAG_S


def _without_failed_canaries(edit: Edit, merge: Merge) -> Merge:
    """Hold back a change that has not passed its canary. It is often still in the file that it came from."""
    live, profiles, clashes = edit.settled_configuration, dict(merge.configuration.profiles), merge.clashes
    if profiles == live.profiles:
        return merge
    numbers = sorted(failed_canaries(edit.revisions_after(0)))[-_REMEMBERED_CANARIES:]
    for number in numbers + ([rollout.revision] if (rollout := edit.state.running_rollout) else []):
        tried = _changed_values(edit.configuration_at(number - 1), edit.configuration_at(number))
        if _has_values(profiles, tried) and not _has_values(live.profiles, tried):
            names = list(dict.fromkeys(name for name, _ in tried))
            profiles |= {name: live.profiles[name] for name in names if name in live.profiles}
            profiles = {
                name: each for name, each in profiles.items() if name in live.profiles or name not in names
            }
            entries = listed([f"profiles.{name}" for name in names])
            clashes = [
                *clashes,
                f"{entries} stays as it is, since revision {number} has not passed its canary",
            ]
    return Merge(merge.configuration.model_copy(update={"profiles": profiles}), clashes)


def _changed_values(before: Configuration, after: Configuration) -> dict[tuple[str, KeyPath], object]:
    """Return the values that `after` sets or removes in its profiles, by profile and key."""
    changed: dict[tuple[str, KeyPath], object] = {}
    for name in before.profiles | after.profiles:
        old, new = keys_of(before.profiles.get(name)), keys_of(after.profiles.get(name))
        changed |= {(name, path): new.get(path) for path in old | new if old.get(path) != new.get(path)}
    return changed


def _has_values(profiles: Mapping[str, Profile], values: Mapping[tuple[str, KeyPath], object]) -> bool:
    return all(keys_of(profiles.get(name)).get(path) == value for (name, path), value in values.items())


def _last_supplied(edit: Edit, file: FleetFile, origin: str) -> SuppliedFile:
    """Return the earlier file against which the edits in `file` are found."""
    files = edit.supplied_files()
    if not files or files[-1].digest != edit.state.supplied.digest:
        return _supplied_to_release_0_1(edit, file)
    if _digest(_content(files[-1])) == _digest(file.configuration):
        return files[-1]
    # Compare only with this coordinator's own last file. Against another's newer file, an outdated copy would
    # look like an edit.
    return next((each for each in files if each.origin == origin), files[-1])


def _supplied_to_release_0_1(edit: Edit, file: FleetFile) -> SuppliedFile:
    """Rebuild the last file from the revisions. Release 0.1.0 stored only its digest and entry names."""
    supplied, content, path = edit.state.supplied, Configuration(), ""
    for revision in edit.revisions_after(0) if supplied.entries else ():
        configuration = edit.configuration_at(revision.number)
        content = configuration.without(configuration.entries().keys() - set(supplied.entries))
        if revision.actor == _ACTOR or _digest(content) == supplied.digest:
            path = str(file.path) if revision.source == file.document.name else ""
            break
    return SuppliedFile(path=path, digest=supplied.digest, document=json.dumps(content.stated()))


def _remember(edit: Edit, file: FleetFile, content: Configuration, origin: str) -> None:
    digest, files = _digest(file.configuration), edit.supplied_files()
    document = json.dumps(content.stated())
    own = SuppliedFile(origin=origin, path=str(file.path or ""), digest=digest, document=document)
    if own not in files or files[-1].digest != edit.state.supplied.digest:
        others = [each for each in files if each.origin != origin]
        edit.store_supplied_files([*others, own][-_REMEMBERED_FILES:])
        edit.set(supplied=Supplied(digest=digest, entries=tuple(content.entries())))


def _content(supplied: SuppliedFile) -> Configuration:
    return load_stored(supplied.document)[0]


def _digest(configuration: Configuration) -> str:
    return hashlib.sha256(json.dumps(configuration.stated()).encode()).hexdigest()
