"""Making a pool's words safe to store and show. A pool may echo a password in an error or a job id."""

import json
import re
from base64 import b64encode
from functools import lru_cache
from urllib.parse import quote

from hashfleet_coordinator.pools.config import PoolConfig

LONGEST_REASON = 300
# A shorter password, such as the usual "x", is redacted only where it is a whole word.
_SHORTEST_DISTINCT_SECRET = 4


def basic_credentials(user: str, password: str) -> str:
    """Return a login as HTTP's Basic authentication sends it."""
    return b64encode(f"{user}:{password}".encode()).decode()


def redact(text: str, config: PoolConfig) -> str:
    """Return `text` as one short, printable line, with none of the pool's secrets."""
    proxy_password = config.proxy.password if config.proxy else ""
    # Secrets are hidden before the text is cut, or the cut could leave the start of one.
    for pattern in _secret_patterns(config.user, config.password, proxy_password):
        text = pattern.sub("***", text)
    if len(text) > LONGEST_REASON:
        text = text[: LONGEST_REASON - 3] + "..."
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return text.strip()


# Every job's id is redacted, on every connection, so the patterns are made only once.
@lru_cache(maxsize=64)
def _secret_patterns(user: str, password: str, proxy_password: str) -> list[re.Pattern[str]]:
    """Return a pattern for each way in which a pool could spell each secret, the longest first."""
    secrets = [password, password and basic_credentials(user, password), proxy_password]
    spellings = {
        spelling
        for secret in filter(None, secrets)
        for spelling in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe=""))
    }
    patterns = (
        re.escape(each) if len(each) >= _SHORTEST_DISTINCT_SECRET else rf"(?<!\w){re.escape(each)}(?!\w)"
        for each in sorted(spellings, key=len, reverse=True)
    )
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
