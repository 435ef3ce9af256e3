"""Versions, metadata keys and limits that both ends of a connection must agree on."""

import re

OLDEST_PROTOCOL = 1
NEWEST_PROTOCOL = 1

# Keep this equal to the version in pyproject.toml. Reading it with importlib.metadata would slow every
# command.
VERSION = "0.2.0"

AUTHORIZATION_KEY = "authorization"
AGENT_NAME_KEY = "hashfleet-agent"
AGENT_SECRET_KEY = "hashfleet-agent-key"

MAX_REQUEST_BYTES = 4 * 1024 * 1024
MAX_RESPONSE_BYTES = 256 * 1024 * 1024
MAX_DEVICES_PER_AGENT = 256
MAX_LABELS = 32
MAX_TEXT_LENGTH = 1000
MAX_WORKER_LOG_LINES = 20
MAX_SHARES_PER_MESSAGE = 1000
MAX_BACKLOG_RECORDS = 500

STANDBY_CAPABILITY = "standby"
TASKS_CAPABILITY = "tasks"
# The agent answers Task.read_log, with at most this many lines.
LOG_CAPABILITY = "log"
MAX_LOG_LINES = 500
PROFIT_TUNING_CAPABILITY = "tune-profit"
# Limits on the windows of a bench, and on the trials and rounds of a tune.
SHORTEST_WINDOW_S = 0.05
LONGEST_WINDOW_S = 600
MOST_WINDOWS = 1000
MOST_BENCHMARKS_LISTED = 10_000
# A trial in a tune or a canary continues until the CPU has this many hits to check.
LEAST_TRIAL_HITS = 300

# The key names that are used when settings are flattened into one mapping.
LAUNCH_KEY = "launch_ms"
KNOB_PREFIX = "knobs."

# A valid name for an agent, pool, profile, token or label key. Any host or Kubernetes node name fits its
# length.
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
NAME_RULE = "up to 253 letters, digits, dots, dashes and underscores, starting with a letter or digit"


def algorithm_capability(algorithm: str) -> str:
    return f"algorithm:{algorithm}"
