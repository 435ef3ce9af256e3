"""Every metric's name, type, labels and help. docs/metrics.md lists the same."""

from enum import Enum
from typing import Literal

Kind = Literal["counter", "gauge", "histogram"]

_DEVICE = "agent device"
_WORK = "agent device algorithm"


class Metric(Enum):
    """One exported metric. Its name is `hashfleet_` and then the member's name in lower case."""

    def __init__(self, kind: Kind, labels: str, description: str) -> None:
        self.exported_name = f"hashfleet_{self.name.lower()}"
        self.kind = kind
        self.labels = tuple(labels.split())
        self.description = description

    # Work
    HASHES_TOTAL = "counter", _WORK, "Claimed work: hashes, or solutions for Equihash."
    VERIFIED_HASHES_TOTAL = "counter", _WORK, "The work that verified shares prove, in the same unit."
    SUPERSEDED_HASHES_TOTAL = "counter", _WORK, "Claimed work done after its job had been superseded."
    PROOF_SHARES_TOTAL = "counter", _WORK, "The shares behind the verified work."
    MINING_SECONDS_TOTAL = "counter", _WORK, "Time spent mining."
    WRONG_RESULTS_TOTAL = "counter", _WORK, "Hits that were wrong when the agent hashed them again."
    APPROXIMATE_RESULTS_TOTAL = "counter", _WORK, "Hits lost to a fast kernel's dropped carry; not a fault."
    LOST_HITS_TOTAL = "counter", _WORK, "Hits lost to a full buffer or queue on the agent."
    SOLVER_NONCES_TOTAL = "counter", _WORK, "Nonces searched, for algorithms that count solutions."
    SOLVER_DROPPED_ROWS_TOTAL = "counter", _WORK, "Rows that did not fit a solver's tables."

    # Devices
    DEVICE_INFO = "gauge", f"{_DEVICE} model vendor driver", "What the device is. Always 1."
    DEVICE_ASSIGNMENT_INFO = "gauge", f"{_WORK} pool backend", "What the device is set to mine. Always 1."
    DEVICE_STATE = "gauge", f"{_DEVICE} state", "1 for the device's present state; the others are absent."
    DEVICE_SHARES_TOTAL = "counter", f"{_DEVICE} verdict", "The device's pool shares."
    DEVICE_RESTARTS_TOTAL = "counter", _DEVICE, "Workers replaced after a crash or a hang."
    DEVICE_PROFILE_REVISION = "gauge", _DEVICE, "The revision that the device's settings come from."
    DEVICE_SETTINGS_CHECKSUM = "gauge", _DEVICE, "Changes whenever the device's desired settings do."
    DEVICE_REFUSED_SETTINGS = "gauge", _DEVICE, "The keys of its profile that the device refused."
    DEVICE_ON_BACKUP_POOL = "gauge", _DEVICE, "1 while on a pool other than the first of its profile."
    DEVICE_HOST_SHARE_RATIO = "gauge", _DEVICE, "The part of each launch's time that the host spends on it."

    # Sensors
    DEVICE_ENERGY_JOULES_TOTAL = "counter", _DEVICE, "Energy used, mining or not."
    DEVICE_POWER_WATTS = "gauge", _DEVICE, "Power drawn."
    DEVICE_POWER_LIMIT_WATTS = "gauge", _DEVICE, "The power limit in force."
    DEVICE_TEMPERATURE_CELSIUS = "gauge", f"{_DEVICE} sensor", "Temperature at core, junction or memory."
    DEVICE_CLOCK_HERTZ = "gauge", f"{_DEVICE} clock", "The core or memory clock."
    DEVICE_FAN_RATIO = "gauge", _DEVICE, "Fan speed, as a part of full speed."
    DEVICE_THROTTLED = "gauge", f"{_DEVICE} cause", "1 while power-cap, thermal or hardware slows the clocks."

    # Earnings
    DEVICE_REVENUE_PER_DAY = "gauge", _DEVICE, "Estimated revenue at the claimed rate, after the pool's fee."
    DEVICE_COST_PER_DAY = "gauge", _DEVICE, "Estimated electricity cost, with a part of the host's."
    DEVICE_PROFIT_PER_DAY = "gauge", _DEVICE, "Estimated revenue less electricity cost."
    COIN_PRICE = "gauge", "coin", "The price of one coin."

    # Pools
    SHARES_TOTAL = "counter", "pool verdict", "Pool shares."
    BLOCKS_TOTAL = "counter", "pool", "Submitted shares that met the network's target."
    POOL_STATE = "gauge", "pool state", "1 for the pool's present state; the others are absent."
    POOL_INFO = "gauge", "pool algorithm practice", "What the pool gives work for. Always 1."
    POOL_CONNECTIONS = "gauge", "pool", "Connections that have a job."
    POOL_DEVICES = "gauge", "pool", "Devices assigned to the pool."
    POOL_JOB_AGE_SECONDS = "gauge", "pool", "Time since the present job arrived."
    POOL_DIFFICULTY = "gauge", "pool algorithm", "The hashes or solutions that a pool share takes on average."
    POOL_LEASE_SPACE_LEFT_RATIO = "gauge", "pool", "The part of the extranonce space not yet leased."
    POOL_SUBMIT_LATENCY_SECONDS = "histogram", "pool", "From sending a share to the pool's reply."

    # Problems
    PROBLEMS = "gauge", "severity", "How many problems the whole fleet has."
    PROBLEM_START_TIME_SECONDS = "gauge", f"id kind severity {_DEVICE} pool", "When a present problem began."

    # The coordinator
    AGENTS = "gauge", "state", "Enrolled agents, connected or offline."
    AGENT_CONNECTED = "gauge", "agent", "1 while the agent is connected, and otherwise 0."
    AGENT_INFO = "gauge", "agent version", "The agent's version. Always 1."
    ALGORITHM_INFO = "gauge", "algorithm unit", "Whether an algorithm counts hashes or solutions. Always 1."
    PROFILE_REVISION = "gauge", "", "The live revision of pools and profiles."
    JOB_FAN_OUT_SECONDS = "histogram", "", "From a job's arrival until it is written to each agent's stream."
    JOB_SWITCH_SECONDS = "histogram", "algorithm", "From a job reaching an agent until a device hashes it."
    DROPPED_PROOF_SHARES_TOTAL = "counter", "", "Proof shares left uncredited because checking fell behind."
    HISTORY_LAG_SECONDS = "gauge", "", "How long the oldest record has waited for the database."
    HISTORY_QUEUED_RECORDS = "gauge", "", "Records that wait for the database."
    HISTORY_DROPPED_RECORDS_TOTAL = "counter", "", "Records lost to a full queue or refused by the database."
    BUILD_INFO = "gauge", "version", "The coordinator's version. Always 1."
