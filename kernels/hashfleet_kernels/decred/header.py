"""The 180-byte block header, and which of its bytes a miner may change."""

from hashfleet_kernels.work import NO_BYTES, Span, Work

HEADER_BYTES = 180
# Both hashes take 64-byte blocks. All that a miner changes is in the last, so one midstate serves a job.
MIDSTATE_BYTES = 128

VERSION = Span(0, 4)
PREVIOUS_BLOCK = Span(4, 32)
BITS = Span(116, 4)
HEIGHT = Span(128, 4)
TIME = Span(136, 4)
NONCE = Span(140, 4)
EXTRA_DATA = Span(144, 32)
STAKE_VERSION = Span(176, 4)

# A node frees the nonce and the extra data alike. Their last word enters the hash latest, so iterating it
# leaves the most work to be done once.
SOLO_NONCE = Span(172, 4)
SOLO_EXTRANONCE = Span(140, 32)


def read_number(field: Span, header: bytes) -> int:
    return int.from_bytes(field.read(header), "little")


def solo_work(header: bytes) -> Work:
    """Work from a node, without the padding that getwork adds."""
    return Work(_whole(header), SOLO_EXTRANONCE, SOLO_NONCE, TIME)


def pool_work(header: bytes, extranonce: Span, *, roll_time: bool = True) -> Work:
    """Work from a pool. `header` holds the pool's own extranonce, and `extranonce` is the miner's part."""
    start, end = extranonce.offset, extranonce.offset + extranonce.size
    if not EXTRA_DATA.offset <= start <= end <= STAKE_VERSION.offset:
        raise ValueError(f"an extranonce of {extranonce.size} bytes at {start} is outside the extra data")
    return Work(_whole(header), extranonce, NONCE, TIME if roll_time else NO_BYTES)


def _whole(header: bytes) -> bytes:
    if len(header) != HEADER_BYTES:
        raise ValueError(f"a Decred header has {HEADER_BYTES} bytes, not {len(header)}")
    return header
