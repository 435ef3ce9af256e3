"""Versions, metadata keys and limits that both ends of a connection must agree on."""

import re

OLDEST_PROTOCOL = 1
NEWEST_PROTOCOL = 1

# As in pyproject.toml. Asking importlib.metadata would slow the start of every command.
VERSION = "0.1.0"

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
# For a bench's windows, and for a tune's trials and rounds.
SHORTEST_WINDOW_S = 0.05
LONGEST_WINDOW_S = 600
MOST_WINDOWS = 1000
MOST_BENCHMARKS_LISTED = 10_000
# A tune's trial and a canary's run on until the CPU has this many hits to check.
LEAST_TRIAL_HITS = 300

# Settings as flat keys.
LAUNCH_KEY = "launch_ms"
KNOB_PREFIX = "knobs."

# For agents, pools, profiles, tokens and label keys. Long enough for any host or Kubernetes node name.
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
NAME_RULE = "up to 253 letters, digits, dots, dashes and underscores, starting with a letter or digit"


def algorithm_capability(algorithm: str) -> str:
    return f"algorithm:{algorithm}"
