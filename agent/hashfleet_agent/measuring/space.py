"""The search space of a tune: the settings that it may try on one device."""

from collections.abc import Mapping

from hashfleet_agent.hardware.keys import Key, optional
from hashfleet_agent.measuring.search import Changes, Offset, SearchSpace
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_proto.protocol import KNOB_PREFIX, LAUNCH_KEY
from hashfleet_proto.v1.device_pb2 import Race, TunableRange
from hashfleet_proto.v1.settings_pb2 import Settings
from hashfleet_proto.v1.tasks_pb2 import GOAL_SPEED, Measurement, TuneOrder

# The launch lengths to try on a device that needs short launches. Longer ones are left out, since a trial
# cannot see their cost at job switches.
LAUNCHES_MS = (4, 8, 16)


def space_for(
    order: TuneOrder,
    algorithm: Algorithm,
    settings: Settings,
    tunable: Mapping[str, TunableRange],
    first_trial: Measurement,
    race: Race | None = None,
) -> SearchSpace:
    """Return what `order` may try. `first_trial` tells which knobs the race or the launch plan picked."""
    present: dict[str, float] = {LAUNCH_KEY: first_trial.launch_ms}
    present |= {KNOB_PREFIX + name: value for name, value in first_trial.knobs.items()}
    for key, limits in tunable.items():
        # The card may have refused the profile's value, so check what is really in force.
        asked = optional(settings, key)
        value = (
            asked if asked is not None and limits.min <= asked <= limits.max else optional(limits, "baseline")
        )
        if value is not None:
            present[key] = value
    searched = present.keys() & (order.keys or present)
    # Do not try short launches on a device that uses long ones. They could win only by chance, and would
    # waste the host's CPU.
    tries_launches = LAUNCH_KEY in order.keys or first_trial.launch_ms <= 2 * max(LAUNCHES_MS)
    choices = {
        LAUNCH_KEY: LAUNCHES_MS if tries_launches else (),
        **{KNOB_PREFIX + knob.name: knob.candidates for knob in algorithm.knobs},
    }
    climbs = {
        Key.CORE_OFFSET: (40, 5, order.core_margin_mhz),
        Key.MEMORY_OFFSET: (400, 50, order.memory_margin_mts),
    }
    power_w = None
    if Key.POWER_LIMIT in searched:
        limits = tunable[Key.POWER_LIMIT]
        # Never exceed a limit from a profile or a budget, since the power supply may not carry more.
        highest = present[Key.POWER_LIMIT] if settings.HasField("power_limit_w") else limits.max
        power_w = (limits.min, highest)
    return SearchSpace(
        present,
        {key: values for key, values in choices.items() if key in searched and values},
        power_w[1] if power_w and order.goal == GOAL_SPEED else None,
        None if order.goal == GOAL_SPEED else power_w,
        {key: Offset(tunable[key].max, *climb) for key, climb in climbs.items() if key in searched},
        [] if order.keys else _knob_sets(race or Race(), present),
    )


def _knob_sets(race: Race, present: Mapping[str, float]) -> list[Changes]:
    """Return the changes that lead to each candidate that ran in the device's race."""
    raced = sorted({name for entry in race.entries for name in entry.candidate})
    sets: list[Changes] = []
    for entry in race.entries:
        values = {KNOB_PREFIX + name: entry.knobs[name] for name in raced if name in entry.knobs}
        changes = {key: value for key, value in values.items() if value != present.get(key)}
        if entry.rate and changes and changes not in sets:
            sets.append(changes)
    return sets
