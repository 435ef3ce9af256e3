"""`apply` and `delete`: a request becomes a revision, a canary or only a preview.

`plan` does the slow work, which grows with the file and the fleet, outside any transaction.
`commit` then stores the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hashfleet_coordinator.config.effects import Comparison, Review
from hashfleet_coordinator.config.fleetfile.configuration import SECTIONS, Configuration
from hashfleet_coordinator.config.fleetfile.errors import nearest, shown
from hashfleet_coordinator.config.fleetfile.loading import FleetFile
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between
from hashfleet_coordinator.config.merging import merge_edits
from hashfleet_coordinator.config.revising import (
    RevisionResult,
    refuse_during_rollout,
    refuse_unseen_overwrite,
    restored_logins,
)
from hashfleet_coordinator.config.selectors import name_of
from hashfleet_coordinator.config.state import Snapshot
from hashfleet_coordinator.config.store import Edit
from hashfleet_coordinator.errors import BadInput, Conflict, NotFound, listed
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.rollouts.canary import CanaryPlan, begin
from hashfleet_proto.v1.device_pb2 import DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView


@dataclass(frozen=True, slots=True)
class Application:
    """A request to apply a fleet file."""

    file: FleetFile
    actor: str
    prune: bool = False
    dry_run: bool = False
    canary: CanaryPlan | None = None

    @property
    def source(self) -> str:
        return self.file.document.name

    def applied_to(self, live: Configuration) -> Configuration:
        kept = Configuration() if self.prune else live
        merged = kept.merged_with(self.file.with_secrets(self.file.configuration, live))
        self.file.refuse(merged.undefined_pools())
        return merged


class EditClash(Conflict):
    """Someone else has changed a key that an edit changes too."""

    def __init__(self, keys: Sequence[str]) -> None:
        super().__init__(f"someone else has just changed {listed(keys)}, so nothing was applied")
        self.keys = keys


@dataclass(frozen=True, slots=True, kw_only=True)
class MergedEdit(Application):
    """A request to apply only the differences between `base` and the file, and keep all later changes."""

    base: Configuration
    # A later configuration, whose clashing values the author has seen and chosen to replace.
    overruled: Configuration | None = None

    def applied_to(self, live: Configuration) -> Configuration:
        base, edited = self.base, self.file.configuration
        if self.overruled is not None:
            base, edited = (
                self.overruled,
                merge_edits(base, edited, self.overruled, self.overruled).configuration,
            )
        merge = merge_edits(base, edited, live, live)
        if merge.clashes:
            raise EditClash(merge.clashing_keys)
        return merge.configuration


@dataclass(frozen=True, slots=True)
class Deletion:
    """A request to remove one entry."""

    section: str
    name: str
    actor: str
    dry_run: bool = False
    source = "delete"

    def applied_to(self, live: Configuration) -> Configuration:
        section = self.section.lower().removesuffix("s") + "s"
        if section not in SECTIONS:
            raise BadInput(f"{shown(self.section)} is not a section; {nearest(section, SECTIONS)}")
        if self.name not in (entries := getattr(live, section)):
            raise NotFound(f'there is no "{self.name[:256]}" under {section}; {nearest(self.name, entries)}')
        remaining = live.without([f"{section}.{self.name}"])
        if users := [f"profiles.{error.path[1]}" for error in remaining.undefined_pools()]:
            raise Conflict(
                f"pools.{self.name} is used by {listed(users)}; take it out of `pools` there first"
            )
        return remaining


@dataclass(frozen=True, slots=True)
class ApplyPlan:
    """What a request would do to the configuration `comparison.before`."""

    request: Application | Deletion
    comparison: Comparison
    changes: list[Change]
    review: Review
    # Set only for a dry run or a canary.
    device_changes: Sequence[Change]


def plan(
    request: Application | Deletion,
    snapshot: Snapshot,
    views: Sequence[DeviceView],
    practice: PoolConfig,
    now: float,
) -> ApplyPlan:
    live = snapshot.configuration
    newer = request.applied_to(live)
    changes, comparison = changes_between(live, newer), Comparison(live, newer, views, practice, now)
    is_file = isinstance(request, Application)
    file = request.file.configuration if isinstance(request, Application) else Configuration()
    # A file that is applied a second time changes nothing, but deserves the same warnings.
    reviewed = comparison if changes else Comparison(live.without(file.entries()), live, views, practice, now)
    review = reviewed.review(file, {name: grant.watts for name, grant in snapshot.state.grants.items()})
    wants_devices = request.dry_run or (is_file and _canary_of(request))
    return ApplyPlan(request, comparison, changes, review, comparison.device_changes if wants_devices else ())


def commit(edit: Edit, planned: ApplyPlan) -> RevisionResult:
    """Store a plan that was made for `edit.configuration`, unless it is a dry run."""
    request, newer, previous = planned.request, planned.comparison.after, edit.state.revision
    warnings, rollout = planned.review.warnings, None
    if planned.changes:
        refuse_during_rollout(edit)
        if isinstance(request, Application) and (seen := request.file.seen_revision) is not None:
            refuse_unseen_overwrite(edit, planned.changes, seen, request.actor, request.source)
        warnings = [*restored_logins(edit, newer, request.source), *warnings]
        if canary := _canary_of(request):
            _check_for_canary(edit.configuration, newer)
            mining = _candidates(planned.comparison.views, planned.device_changes)
            rollout = begin(previous + 1, request.actor, canary, mining, edit.now)
    if not request.dry_run:
        edit.revise(newer, request.actor, request.source, planned.changes)
        if rollout:
            edit.set(rollout=rollout)
            edit.note(EventKind.CANARY, f"revision {rollout.revision}: {rollout.message}", request.actor)
    return RevisionResult(
        previous,
        edit.state.revision,
        planned.changes,
        warnings,
        planned.review.out_of_range,
        planned.device_changes if request.dry_run else (),
        list(rollout.wave) if rollout else (),
    )


def _canary_of(request: Application | Deletion) -> CanaryPlan | None:
    return request.canary if isinstance(request, Application) else None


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
