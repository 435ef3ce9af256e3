"""PostgreSQL's advisory locks. Coordinators of different versions must agree on these numbers."""

from enum import IntEnum

_PREFIX = int.from_bytes(b"hfleet") << 8


class AdvisoryLock(IntEnum):
    MIGRATION = _PREFIX + 1
    LEADER = _PREFIX + 2
