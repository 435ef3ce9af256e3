"""The record of a run with faults, and the promises that are checked from it alone.

Besides the promises in docs/faults.md, the checker looks for overlapping leases, wrong verdicts, honest
agents that were cut off, and shares that were acknowledged before their commit.

A simulation records every launch, lease and acknowledgement, and every pool share except those that a killed
agent held. Two coordinator runs may overlap only in a space that was warned of. Each device must mine after
the last fault.

A run of real processes records every line of the launch logs, and every share that the pool received. No
overlap is excused, and acknowledgements are not checked. Each agent must mine after every fault.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

# What the history may say of a share that a pool took. The last two: the answer never reached it.
_VERDICTS_OF_A_TAKEN_SHARE = ("accepted", "unanswered", "unknown")


class Claim(NamedTuple):
    """Positions that were searched, or extranonces that were leased. No two of one `space` may meet."""

    space: object
    first: int
    end: int
    holder: object
    # The coordinator run that handed it out, where that is known.
    run: int | None = None


class Receipt(NamedTuple):
    hash: bytes
    outcome: str


@dataclass
class Record:
    searches: list = field(default_factory=list)
    leases: list = field(default_factory=list)
    # What the pools were sent.
    receipts: list = field(default_factory=list)
    # The history's verdict for each hash.
    rows: dict = field(default_factory=dict)
    # The hashes of the pool shares that must have a row.
    owed: set = field(default_factory=set)
    # The hashes of shares that were made bad on purpose.
    forged: set = field(default_factory=set)
    acknowledged_before_commit: list = field(default_factory=list)
    # The hashes that more than one run was given to find.
    found_again: set = field(default_factory=set)
    # The narrow spaces for which a coordinator said that overlap is possible.
    warned_spaces: set = field(default_factory=set)
    cut_off: list = field(default_factory=list)
    # Devices that neither mined nor had cause to wait, once every fault had ended.
    stuck: list = field(default_factory=list)


def meetings(claims):
    """Every pair of claims that have a position in common."""
    by_space = defaultdict(list)
    for claim in claims:
        by_space[claim.space].append(claim)
    for group in by_space.values():
        unfinished = []
        for claim in sorted(group, key=lambda claim: claim.first):
            unfinished = [earlier for earlier in unfinished if earlier.end > claim.first]
            yield from ((earlier, claim) for earlier in unfinished)
            unfinished.append(claim)


def _repeated_work(record):
    for one, other in meetings(record.searches):
        # A warning never excuses a run for repeating itself.
        if one.run == other.run or one.space not in record.warned_spaces:
            yield f"searched twice: {one} and {other}"
    for one, other in meetings(record.leases):
        yield f"leased twice: {one} and {other}"


def _bad_submissions(record):
    for receipt in record.receipts:
        if receipt.outcome not in ("accepted", "stale"):
            yield f"bad share submitted: {receipt.hash.hex()} was {receipt.outcome}"
    for pow_hash, times in Counter(receipt.hash for receipt in record.receipts).items():
        if times > 1 and pow_hash not in record.found_again:
            yield f"submitted twice: {pow_hash.hex()}"


def _wrong_history(record):
    taken = {receipt.hash for receipt in record.receipts if receipt.outcome == "accepted"}
    for pow_hash in record.owed - record.rows.keys():
        yield f"share lost: {pow_hash.hex()}"
    for pow_hash in record.acknowledged_before_commit:
        yield f"acknowledged before its commit: {pow_hash.hex()}"
    for pow_hash, verdict in record.rows.items():
        if pow_hash in record.forged or pow_hash in record.found_again:
            continue
        allowed = _VERDICTS_OF_A_TAKEN_SHARE if pow_hash in taken else ("stale", "unanswered", "unknown")
        if verdict not in allowed:
            yield f"wrong verdict: {pow_hash.hex()} is {verdict}, not one of {allowed}"


def broken_promises(record):
    return [
        *_repeated_work(record),
        *_bad_submissions(record),
        *_wrong_history(record),
        *(f"honest agent cut off: {message}" for message in record.cut_off),
        *(f"mining did not resume: {device}" for device in record.stuck),
    ]
