"""An agent's options, and the checks on them."""

import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hashfleet_agent.errors import BadUsage
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.timeouts import Timeouts
from hashfleet_proto.channels import Address
from hashfleet_proto.protocol import MAX_LABELS, MAX_TEXT_LENGTH, NAME_PATTERN, NAME_RULE
from hashfleet_proto.tokens import Token

DIRECT_FALLBACK_AFTER_S = 30


def host_name() -> str:
    return usable_name(socket.gethostname())


def usable_name(text: str) -> str:
    """Return a name without the characters that an agent's name may not have."""
    return re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-") or "agent"


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    """Parse --label flags. Each is KEY=VALUE, or several of those with commas."""
    labels: dict[str, str] = {}
    for pair in (pair for text in texts for pair in text.split(",") if pair.strip()):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise BadUsage(f'--label "{pair}" has no value; write KEY=VALUE, such as site=garage')
        if labels.setdefault(key, value) != value:
            raise BadUsage(f"--label gives {key} two values; keep one")
    return labels


@dataclass(frozen=True, slots=True)
class FleetAccess:
    """The coordinators to connect to, and the token to join with."""

    coordinators: Sequence[Address]
    token: Token

    def __post_init__(self) -> None:
        if not self.coordinators:
            raise BadUsage("--coordinator is empty; give HOST:PORT")


@dataclass(frozen=True, slots=True)
class DirectFallback:
    """How an agent mines alone, at the pools that allow it, while no coordinator answers."""

    # The module that runs the standby. It needs the coordinator's code, which an agent does not import.
    standby_module: str
    after_s: float = DIRECT_FALLBACK_AFTER_S

    def __post_init__(self) -> None:
        if self.after_s < 1:
            raise BadUsage(
                "--direct-fallback-after must be 1s or more; to keep rigs from mining alone, remove"
                " direct_fallback from the pool"
            )


@dataclass(frozen=True, slots=True)
class AgentOptions:
    """How an agent runs. Raises BadUsage for a name or a label that a coordinator would refuse."""

    state_dir: Path
    name: str = field(default_factory=host_name)
    labels: Mapping[str, str] = field(default_factory=dict)
    # The text of --devices. None means "all".
    devices: str | None = None
    # Whether "all" means the CPU on a host with no usable GPU.
    cpu_fallback: bool = False
    tuning: TuningOptions = field(default_factory=TuningOptions)
    launch_log: Path | None = None
    # The argument keeps its name from release 0.1.0. The agent's own code reads it as `timeouts`.
    patience: Timeouts = field(default_factory=Timeouts)
    # With None, the agent is sent no pool's login and never mines alone.
    direct_fallback: DirectFallback | None = None
    # A shell command to run when a card is lost. It may hold a secret.
    on_card_lost: str = field(default="", repr=False)

    @property
    def timeouts(self) -> Timeouts:
        return self.patience

    def __post_init__(self) -> None:
        if not NAME_PATTERN.fullmatch(self.name):
            raise BadUsage(f'--name "{self.name}" cannot be used; a name is {NAME_RULE}')
        if len(self.labels) > MAX_LABELS:
            raise BadUsage(f"{len(self.labels)} labels are given, and an agent can have {MAX_LABELS}")
        for key, value in self.labels.items():
            if not NAME_PATTERN.fullmatch(key):
                raise BadUsage(f'--label key "{key}" cannot be used; a key is {NAME_RULE}')
            if len(value) > MAX_TEXT_LENGTH or not value.isprintable():
                raise BadUsage(f"--label {key}: a value is up to {MAX_TEXT_LENGTH} printable characters")
