"""The kinds of problem that the read model finds, each with its severity and advice."""

from typing import NamedTuple

from hashfleet_coordinator.queries.problems import Problem, Severity

_WARNING, _CRITICAL = Severity.WARNING, Severity.CRITICAL


class ProblemKind(NamedTuple):
    name: str
    severity: Severity
    advice: str
    # What to say of several devices whose own notes differ. When it is empty, the first device's note serves.
    shared_note: str = ""

    def problem(self, message: str, *, subject: str = "", agent: str = "", pool: str = "") -> Problem:
        return Problem(self.name, self.severity, message, self.advice, subject, agent, pool=pool)


COORDINATOR_DOWN = ProblemKind(
    "coordinator-down",
    _CRITICAL,
    "Read that coordinator's log, fix what its last line names, and start it. Its rigs reconnect unasked.",
)
DATABASE_DOWN = ProblemKind(
    "database-down",
    _WARNING,
    "Free disk space, or bring the database back. Mining goes on. Do not restart the coordinator, which holds"
    " the unwritten history in memory.",
)
HISTORY_BEHIND = ProblemKind(
    "history-behind",
    _WARNING,
    "Check the database's disk and load. Mining goes on. Do not restart the coordinator, which holds the"
    " unwritten history in memory.",
)

AGENT_DOWN = ProblemKind(
    "agent-down",
    _CRITICAL,
    "Check the rig's power and network. If it is gone for good, run `coordinatorctl agents remove NAME`.",
)
AGENT_CLONED = ProblemKind(
    "agent-cloned",
    _CRITICAL,
    "One rig's disk was copied to another. On the copy, stop the agent, delete agent-key from its state"
    " folder, and start it with another --name and a join token.",
)
NO_DEVICES = ProblemKind(
    "no-devices", _WARNING, "Run `hashfleet doctor` on the rig, and check its --devices."
)

DEVICE_MISSING = ProblemKind(
    "device-missing",
    _CRITICAL,
    "Check the card's riser and power cables, then turn the rig off and on.",
    shared_note="missing",
)
DEVICE_QUARANTINED = ProblemKind(
    "device-quarantined",
    _CRITICAL,
    "Lower the card's offsets, or undo the last change with `coordinatorctl rollback`. Then run"
    " `coordinatorctl restart DEVICE`.",
)
DEVICE_NOT_STARTING = ProblemKind(
    "device-not-starting",
    _WARNING,
    "`coordinatorctl explain DEVICE` shows the log. Often another program is using the card's memory.",
)
DEVICE_HOT = ProblemKind(
    "device-hot",
    _WARNING,
    "Check the fans, the dust and the room. Lower power_limit_w, or set temperature_target_c.",
    shared_note="too hot, or throttled by heat",
)
DEVICE_THROTTLED = ProblemKind(
    "device-throttled", _WARNING, "Check the power supply and the card's power cables."
)
DEVICE_SLOW = ProblemKind(
    "device-slow",
    _WARNING,
    "Compare its clocks and power with a healthy card's, look for another program on the card, and try"
    " `coordinatorctl restart DEVICE`.",
)
DEVICE_WARNING = ProblemKind(
    "device-warning", _WARNING, "`coordinatorctl explain DEVICE` shows the card's settings."
)
WRONG_RESULTS = ProblemKind(
    "wrong-results",
    _WARNING,
    "Lower core_offset_mhz, or memory_offset_mts for Equihash. If it goes on at stock settings, suspect the"
    " card or its power.",
)
SETTING_REFUSED = ProblemKind(
    "setting-refused",
    _WARNING,
    "Start the agent as root with --allow-tuning, bring the value within the card's range, or narrow the"
    " profile's match. `coordinatorctl explain DEVICE` names the profile.",
)
FALLBACK_BACKEND = ProblemKind(
    "fallback-backend", _WARNING, "Run `hashfleet doctor` on the rig. A driver update may have broken CUDA."
)

NO_JOB = ProblemKind(
    "no-job",
    _CRITICAL,
    "Check the pool's address and login, or let the node sync. Mining resumes by itself. A second pool in the"
    " profile keeps the cards busy next time.",
)
BACKUP_POOL = ProblemKind(
    "backup-pool",
    _WARNING,
    "Check the first pool with `coordinatorctl pools`. Devices return by themselves once it has stayed up.",
)
POOL_DOWN = ProblemKind("pool-down", _WARNING, "Check the pool's address and login, or remove the pool.")
PRACTICE_WORK = ProblemKind(
    "practice-work",
    _WARNING,
    "Add a pool and your wallet: start with --pool and --user, or run `coordinatorctl apply -f FILE`.",
)
DIFFICULTY_TOO_LOW = ProblemKind(
    "difficulty-too-low",
    _WARNING,
    "Use the pool's port for a higher difficulty, or ask for one as its help page says. If the pool limits"
    " submits, raise max_connections.",
)
SHARES_REJECTED = ProblemKind(
    "shares-rejected",
    _WARNING,
    "`coordinatorctl shares --pool NAME` gives the pool's reasons. For rejected shares, check the algorithm"
    " and the login. For stale shares, choose a nearer pool.",
)
