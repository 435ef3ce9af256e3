"""Events go to the log as well as to the history."""

import logging

from hashfleet_coordinator.history.recorder import Recorder
from hashfleet_coordinator.mining.records import EventKind, EventRecord

log = logging.getLogger("hashfleet_coordinator")

_WARNINGS = {
    EventKind.AGENT_CUT_OFF,
    EventKind.WORKER_CRASHED,
    EventKind.WORKER_HUNG,
    EventKind.QUARANTINED,
    EventKind.DEVICE_MISSING,
    EventKind.XID,
    EventKind.OVERHEATED,
    EventKind.POOL_DOWN,
    EventKind.OVERLAP_POSSIBLE,
    EventKind.CONFIG_CLASH,
    EventKind.LOGIN_CHANGED,
}


class Journal(Recorder):
    def event(self, record: EventRecord) -> None:
        log.log(logging.WARNING if record.kind in _WARNINGS else logging.INFO, "%s", record.message)
        super().event(record)
