"""Restores cards' original settings when an agent starts or exits, and for `hashfleet reset`."""

import logging
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.baseline import Baseline, baseline_files
from hashfleet_agent.hardware.card import Card, CardError
from hashfleet_agent.hardware.inventory import DRIVER_DEADLINE_S, call_in_parallel, find_cards
from hashfleet_agent.hardware.keys import describe
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.hardware.tuner import Tuner
from hashfleet_agent.state_folder import lock_baselines

log = logging.getLogger(__name__)


@dataclass(slots=True)
class RestoreReport:
    """Lines for the operator, on what was put back and what was not."""

    done: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def _restore(address: str, tuner: Tuner) -> RestoreReport:
    found = tuner.baseline.values
    tuner.restore()
    failed = [f"{address}: {name} was not put back: {why}" for name, why in tuner.not_put_back().items()]
    if tuner.baseline.damage:
        failed.append(f"{address}: {tuner.baseline.damage}")
    return RestoreReport(
        [
            f"{address}: {name} is back at {describe(value)}"
            for name, value in found.items()
            if name not in tuner.baseline.values
        ],
        failed,
    )


def restore_and_log(address: str, tuner: Tuner) -> None:
    report = _restore(address, tuner)
    for line in report.done:
        log.info("%s", line)
    for line in report.failed:
        log.error("%s", line)


def reset_cards(state_dir: Path) -> RestoreReport:
    """Put back every setting that is saved in a state folder. A setting that fails stays saved."""
    try:
        files = baseline_files(state_dir)
    except OSError as error:
        raise AgentError(
            f"cannot read the state folder {state_dir}: {error.strerror}; run this as the agent's user"
        ) from None
    total = RestoreReport()
    if not files:
        return total

    def reset(card: Card) -> RestoreReport:
        return _restore(card.info.address, Tuner(card, TuningOptions(allowed=True), state_dir))

    with lock_baselines(state_dir):
        present = {Baseline(state_dir, card.info).path: card for card in find_cards()}
        cards = [present[file] for file in files if file in present]
        results = call_in_parallel([partial(reset, card) for card in cards], DRIVER_DEADLINE_S)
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
