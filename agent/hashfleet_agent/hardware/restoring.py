"""Putting cards back as they were found: at an agent's start and exit, and for `hashfleet reset`."""

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.baseline import Baseline, baseline_files
from hashfleet_agent.hardware.card import Card, CardError
from hashfleet_agent.hardware.inventory import DRIVER_DEADLINE_S, find_cards, side_by_side
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.hardware.tuner import Tuner, describe
from hashfleet_agent.state_folder import lock_baselines

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Restoration:
    """Lines for people."""

    done: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def _restore(address: str, tuner: Tuner) -> Restoration:
    found = tuner.baseline.values
    tuner.restore()
    failed = [f"{address}: {name} was not put back: {why}" for name, why in tuner.not_put_back().items()]
    if tuner.baseline.damage:
        failed.append(f"{address}: {tuner.baseline.damage}")
    return Restoration(
        [
            f"{address}: {name} is back at {describe(value)}"
            for name, value in found.items()
            if name not in tuner.baseline.values
        ],
        failed,
    )


def restore_and_log(address: str, tuner: Tuner) -> None:
    restoration = _restore(address, tuner)
    for line in restoration.done:
        log.info("%s", line)
    for line in restoration.failed:
        log.error("%s", line)


def reset_cards(state_dir: Path) -> Restoration:
    """Put back all that is saved in a state folder. What fails stays saved."""
    try:
        files = baseline_files(state_dir)
    except OSError as error:
        raise AgentError(
            f"cannot read the state folder {state_dir}: {error.strerror}; run this as the agent's user"
        ) from None
    total = Restoration()
    if not files:
        return total

    def reset(card: Card) -> Restoration:
        return _restore(card.info.address, Tuner(card, TuningOptions(allowed=True), state_dir))

    with lock_baselines(state_dir):
        present = {Baseline(state_dir, card.info).path: card for card in find_cards()}
        cards = [present[file] for file in files if file in present]
        results = side_by_side([partial(reset, card) for card in cards], DRIVER_DEADLINE_S)
    for card, result in zip(cards, results, strict=True):
        if isinstance(result, CardError):
            total.failed.append(f"{card.info.address}: {result}")
        else:
            total.done += result.done
            total.failed += result.failed
    total.failed += [
        f"the card that {file} describes was not found; delete that file if the card has gone for good"
        for file in files
        if file not in present
    ]
    return total
