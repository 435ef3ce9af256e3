"""Pauses are rules, so that `pause all` also holds a device that joins later."""

from collections.abc import Sequence

from hashfleet_coordinator.config.selectors import Selector
from hashfleet_coordinator.config.state import PauseRule
from hashfleet_proto.v1.fleet_pb2 import DeviceView

Rules = tuple[PauseRule, ...]


def with_pause(rules: Rules, selector: Selector, actor: str, now: float, duration_s: float | None) -> Rules:
    until = None if duration_s is None else now + duration_s
    pause = PauseRule(selector=selector.text, match=selector.match, actor=actor, until=until)
    return _pruned([*(rule for rule in rules if rule.match != selector.match), pause], now)


def with_resume(
    rules: Rules, selector: Selector, actor: str, now: float, views: Sequence[DeviceView]
) -> Rules:
    """Ends each pause that is left with no device, and exempts the selector's devices from the others."""

    def outlives(rule: PauseRule) -> bool:
        if rule.match == selector.match or not selector.match.conditions:
            return False
        resumed = [selector.fits(view) for view in views if Selector(rule.selector, rule.match).fits(view)]
        return not (resumed and all(resumed))

    exemption = PauseRule(selector=selector.text, match=selector.match, actor=actor, pauses=False)
    return _pruned([*filter(outlives, rules), exemption], now)


def _pruned(rules: list[PauseRule], now: float) -> Rules:
    """An exemption with no pause before it does nothing."""
    kept = [rule for rule in rules if rule.holds_at(now)]
    while kept and not kept[0].pauses:
        del kept[0]
    return tuple(kept)
