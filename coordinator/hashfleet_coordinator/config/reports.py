"""Reports which settings each device applied or refused, for `explain` and `apply --wait`."""

from collections.abc import Iterable

from hashfleet_coordinator.budgets.allocation import POWER_KEY, UNREACHABLE, power_range
from hashfleet_coordinator.config.fleetfile.writing import value_text
from hashfleet_coordinator.config.layering import SETTINGS_FIELDS
from hashfleet_coordinator.config.policy import NO_POWER_CONTROL, FleetPolicy
from hashfleet_coordinator.config.selectors import facts_of, name_of
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.profiles_pb2 import (
    DeviceExplanation,
    GetProgressResponse,
    RolloutView,
    SettingExplanation,
)

_KEYS = {field: key for key, field in SETTINGS_FIELDS.items()}


def explain(policy: FleetPolicy, view: DeviceView, *, is_preview: bool) -> DeviceExplanation:
    device = facts_of(view)
    layered, directive = policy.layered(device, view.algorithm), policy.directive_for(device, view.algorithm)
    rows = {"pools": SettingExplanation(desired=value_text(policy.pools_for(device)), source="default")}
    for key, value in layered.values.items():
        rows[key] = SettingExplanation(desired=value_text(value), source=f"profiles.{layered.sources[key]}")
    if budgets := policy.budgets_of(device):
        rows[POWER_KEY] = SettingExplanation(
            desired=value_text(directive.settings.power_limit_w or None),
            source=", ".join(f"budgets.{name}" for name in budgets),
        )
    if not is_preview:
        rows["pools"].applied = view.pool
        for status in view.detail.settings:
            key = _KEYS.get(status.key, status.key)
            row = rows.setdefault(key, SettingExplanation(desired=status.desired, source="agent"))
            row.applied, row.refusal = status.applied, status.refusal
    for key, row in rows.items():
        row.key = key
    explanation = DeviceExplanation(
        device=view, revision=directive.revision, pause_reason=directive.pause_reason, settings=rows.values()
    )
    if choice := policy.snapshot.state.profit_choices.get(device.name):
        explanation.profit_reason = choice.reason
        explanation.profit_decided.FromSeconds(int(choice.time))
    return explanation


def progress(policy: FleetPolicy, views: Iterable[DeviceView]) -> GetProgressResponse:
    state = policy.snapshot.state
    report = GetProgressResponse(revision=state.revision)
    if rollout := state.rollout:
        report.rollout.CopyFrom(
            RolloutView(revision=rollout.revision, phase=rollout.phase, message=rollout.message)
        )
    for view in sorted(views, key=name_of):
        device = facts_of(view)
        is_budgeted, grant = policy.budgets_of(device), state.grants.get(device.name)
        has_its_part = state.grants_revision == state.revision and grant and grant.confirmed
        awaits_its_part = is_budgeted and not has_its_part
        if view.state in UNREACHABLE:
            report.unreachable.append(device.name)
        elif view.revision < state.revision or not view.settings_current or awaits_its_part:
            report.pending.append(device.name)
        else:
            report.settled += 1
            refusals = {each.key: each.refusal for each in view.detail.settings if each.refusal}
            if is_budgeted and not power_range(device):
                refusals[POWER_KEY] = NO_POWER_CONTROL
            for key, reason in refusals.items():
                report.refusals.add(device=device.name, key=_KEYS.get(key, key), reason=reason)
    return report
