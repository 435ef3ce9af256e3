"""Making a pool's words safe to store and show."""

import json
import re
from base64 import b64encode
from urllib.parse import quote

from hashfleet_coordinator.pools.config import PoolConfig

LONGEST_REASON = 300
# A shorter password, such as the customary "x", is hidden only where it stands alone.
_SHORTEST_DISTINCT_SECRET = 4


def basic_credentials(config: PoolConfig) -> str:
    return b64encode(f"{config.user}:{config.password}".encode()).decode()


def redact(text: str, config: PoolConfig) -> str:
    """`text` as one bounded, printable line, with none of the pool's secrets."""
    secrets = [config.password, basic_credentials(config)] if config.password else []
    if config.proxy and config.proxy.password:
        secrets.append(config.proxy.password)
    spellings = {
        spelling
        for secret in secrets
        for spelling in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe=""))
    }
    # Hiding comes before cutting, or a cut could leave the start of a secret.
    for spelling in sorted(spellings, key=len, reverse=True):
        pattern = re.escape(spelling)
        if len(spelling) < _SHORTEST_DISTINCT_SECRET:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        text = re.sub(pattern, "***", text, flags=re.IGNORECASE)
    if len(text) > LONGEST_REASON:
        text = text[: LONGEST_REASON - 3] + "..."
    return "".join(character if character.isprintable() else " " for character in text).strip()
