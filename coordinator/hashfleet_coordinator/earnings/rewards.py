"""The miner's reward for a block and the main network's limit, for the coins whose rules are built in."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache

from hashfleet_kernels.decred.header import HEIGHT, read_number
from hashfleet_kernels.work import Span

_ATOMS_PER_DCR = 10**8
_FIRST_SUBSIDY_ATOMS = 3_119_582_664
_REDUCTION_BLOCKS = 6144
_VOTERS = Span(108, 2)
_MOST_VOTERS = 5
_FEWEST_VOTERS = 3

# These coins' jobs give no height, so the reward is the one in force at this date.
REWARDS_CHECKED_AT = datetime(2026, 12, 1, tzinfo=UTC).timestamp()
# None of them halves before this date. From then on a reward must be typed or come from a feed.
_REWARDS_HOLD_UNTIL = datetime(2027, 11, 1, tzinfo=UTC).timestamp()
_PRESENT_REWARDS = {
    # Until height 4,067,001.
    "zclassic": 6.25 / 16,
    # Until height 3,960,000. A node gives 5% to Ycash's fund unless it is told otherwise.
    "ycash": 6.25 / 4 * 0.95,
    # Until height 2,520,000. 20% goes to BitcoinZ's funds.
    "bitcoinz": 12_500 / 4 * 0.8,
    # Until height 1,050,000.
    "bitcoin-gold": 50 / 16,
}
# The work of the easiest block that each main network allows, from the powLimit in its node's source.
_LEAST_WORK = {"decred": 2**32, **dict.fromkeys(("zclassic", "ycash", "bitcoinz", "bitcoin-gold"), 2**13)}


@lru_cache(maxsize=16)
def _decred_subsidy_atoms(reductions: int) -> int:
    atoms = _FIRST_SUBSIDY_ATOMS
    while reductions and atoms:
        atoms, reductions = atoms * 100 // 101, reductions - 1
    return atoms


def decred_reward(header: bytes) -> float:
    """Return the miner's 1% of the subsidy, which shrinks by a fifth for each missing vote."""
    atoms = _decred_subsidy_atoms(read_number(HEIGHT, header) // _REDUCTION_BLOCKS) // 100
    voters = read_number(_VOTERS, header)
    # No valid block has another count, so such a job says nothing about its votes.
    if not _FEWEST_VOTERS <= voters <= _MOST_VOTERS:
        voters = _MOST_VOTERS
    return atoms * voters // _MOST_VOTERS / _ATOMS_PER_DCR


_FROM_HEADER: dict[str, Callable[[bytes], float]] = {"decred": decred_reward}


def reward_in_job(coin: str, header: bytes) -> float | None:
    """Return the reward that a job's header implies, or None if this coin's headers do not say."""
    return _FROM_HEADER[coin](header) if coin in _FROM_HEADER else None


def is_too_easy(coin: str, work_per_block: float | None) -> bool:
    """Tell whether a block is so easy that only the coin's test networks allow it."""
    return work_per_block is not None and work_per_block < _LEAST_WORK.get(coin, 0)


def built_in_reward(coin: str, now: float) -> float | None:
    return _PRESENT_REWARDS.get(coin) if now < _REWARDS_HOLD_UNTIL else None
