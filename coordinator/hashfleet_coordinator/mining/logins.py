"""Login templates, such as `WALLET.{agent}`, which make each rig a worker at the pool."""

import re
import unicodedata
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

# What stands in a worker name for a label that the agent lacks.
NO_LABEL = "unlabelled"
# Long enough for a wallet that comes from a label.
_LONGEST_PART = 128
PLACEHOLDER_ADVICE = "Write your wallet address in full. The placeholders are {agent} and {labels.NAME}."
_PLACEHOLDER = re.compile(r"(\{agent\}|%WORKER_NAME%|\{labels\.[^{}\s]+\})")
# The placeholders of other tools, and misspellings of ours.
_LOOKALIKE = re.compile(r"%\w+%|[%$][A-Z_]{3,}\b|\$?\{+[^{}]*\}*|\}|<[^<>]*>|\$\(\w+\)")
# Stray characters that come with a login copied from a command line, a JSON file or a shortened display.
_COPYING_LEFTOVER = re.compile(r"""\.\.\.|["`]|^[\s'*]|[\s',;*\\]$|\s-+\w+|\s|\$(?=\{(agent|labels\.))""")
# A wallet that runs straight into the rig's name.
_UNSEPARATED_NAME = re.compile(r"[A-Za-z0-9]+(\{agent\}|%WORKER_NAME%)")
# Pools read the worker name after a dot, or after a slash as Kryptex does.
_SEPARATOR = re.compile(r"[./]")
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]+")


@dataclass(frozen=True, slots=True)
class Login:
    """What one agent logs in to a pool as."""

    # The whole text that the pool is sent. Empty for a node, which is sent its configured user.
    user: str
    # The part of `user` that may decide who is paid. Agents share a connection only if theirs are equal.
    wallet: str
    # The name that the pool shows for this agent. Empty if `user` has none.
    worker_name: str
    # The labels that the worker name needs and the agent lacks.
    missing_labels: tuple[str, ...] = ()
    # The placeholders' values before they were made safe. Agents with equal values are grouped on purpose.
    raw_values: tuple[str, ...] = ()
    # Set when the agent cannot log in, because a label that belongs in the wallet is missing or unusable.
    error: str = ""


class LoginTemplate:
    """A pool's `user`, which may hold `{agent}`, `%WORKER_NAME%` and `{labels.NAME}`."""

    def __init__(self, text: str) -> None:
        self.text = text
        # Literal text and placeholders alternate, and the list starts and ends with literal text.
        self._parts = _PLACEHOLDER.split(text)
        self.is_per_agent = len(self._parts) > 1

    def warning(self) -> str:
        """Return a warning about text that may keep the pool from paying, or "" if there is none."""
        if found := [each for literal in self._parts[::2] for each in _LOOKALIKE.findall(literal)]:
            return f"{', '.join(found)} in user is not a placeholder, so the pool gets it as written"
        if leftover := _COPYING_LEFTOVER.search(self.text):
            return (
                f"user holds {leftover[0]!r}, which is no part of a wallet, but the pool gets it as written"
            )
        if joined := _UNSEPARATED_NAME.match(self.text):
            return f"user has no dot before {joined[1]}, so each rig's name becomes part of the wallet"
        return ""

    def fill(self, agent: str, labels: Mapping[str, str]) -> Login:
        user, wallet_end = "", None
        missing: list[str] = []
        raw_values: list[str] = []
        for literal, placeholder in zip(self._parts[::2], self._parts[1::2], strict=False):
            if separators := list(_SEPARATOR.finditer(literal)):
                wallet_end = len(user) + separators[-1].start()
            label = placeholder[len("{labels.") : -1] if placeholder.startswith("{labels.") else ""
            value = labels.get(label, "") if label else agent
            safe = _made_safe(value)
            if label and wallet_end is None and safe != value.strip():
                # Altering a wallet could pay somebody else.
                fault = "holds more than letters, digits, - and _" if value else "is missing"
                return Login("", "", "", error=f"the label {label}, which is part of the wallet, {fault}")
            if not value:
                missing.append(label)
            raw_values.append(value)
            user += literal + safe
        user += self._parts[-1]
        worker_name = "".join(_SEPARATOR.split(user, maxsplit=1)[1:])
        return Login(user, user[:wallet_end], worker_name, tuple(missing), tuple(raw_values))


def _made_safe(value: str) -> str:
    """Keep only what every pool takes in a name. A dot would start another field of the login."""
    if not value:
        return NO_LABEL
    unaccented = unicodedata.normalize("NFKD", value.strip()).encode("ascii", "ignore").decode()
    safe = _UNSAFE.sub("-", unaccented)
    # A name in another script leaves nothing, so a checksum keeps such names apart.
    return safe[:_LONGEST_PART] if safe.strip("-") else f"{zlib.crc32(value.encode()):08x}"
