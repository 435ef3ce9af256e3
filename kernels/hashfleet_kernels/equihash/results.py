"""What a launch's kernels report: three totals, then a record for each solution."""

from enum import IntEnum

from hashfleet_kernels.equihash.parameters import Parameters

_RECORDS_PER_NONCE = 16


class Word(IntEnum):
    """Places in the results, in 32-bit words."""

    SOLUTIONS = 0
    ROWS_DROPPED = 1
    NONCES_DONE = 2
    FIRST_RECORD = 3


def record_room(nonces: int) -> int:
    return _RECORDS_PER_NONCE * (nonces + 1)


def record_words(parameters: Parameters) -> int:
    """The nonce's number in the launch, then the leaf indices in order."""
    return 1 + parameters.solution_indices


def result_words(parameters: Parameters, records: int) -> int:
    return Word.FIRST_RECORD + records * record_words(parameters)
