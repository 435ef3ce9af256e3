"""Reading a pool's JSON. Whatever is wrong with it is a ValueError that quotes none of it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from hashfleet_coordinator.mining.pool_terms import Answer, Verdict

LONGEST_NAME = 128
_STALE_WORDS = re.compile(r"stale|expired|job not found|no job found|invalid job|unknown job", re.IGNORECASE)
_STALE_CODES = (21, -21)
_HEX = re.compile(r"[0-9a-fA-F]*")


@dataclass(frozen=True, slots=True)
class Notice:
    method: str
    params: object
    # None unless the pool wants a reply.
    id: int | str | None


@dataclass(frozen=True, slots=True)
class Reply:
    id: int | str | None
    result: object
    # Empty when there is no error.
    error: str = ""
    code: int | None = None

    def refusal(self, default_words: str) -> Answer:
        """The verdict on a share that this reply did not accept. Pools agree on neither codes nor words."""
        words = self.error or default_words
        stale = self.code in _STALE_CODES or _STALE_WORDS.search(words)
        return Answer(Verdict.STALE if stale else Verdict.REJECTED, words)


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":"), ensure_ascii=False).encode()


def decode_object(data: bytes | str) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        raise ValueError("a message is not JSON that can be read") from None
    return as_object(value, "a message")


def parse_message(data: bytes | str) -> Notice | Reply:
    message = decode_object(data)
    identifier = message.get("id")
    if identifier is not None and type(identifier) is not int:
        identifier = as_name(identifier, "an id")
    if message.get("method") is not None:
        return Notice(as_name(message["method"], "a method"), message.get("params"), identifier)
    if "result" not in message and "error" not in message:
        raise ValueError("a message has no method, result or error")
    return Reply(identifier, message.get("result"), *_error(message.get("error")))


def _error(error: object) -> tuple[str, int | None]:
    if not error:
        return "", None
    code: object
    words: object
    match error:
        case [code, words, *_] | {"code": code, "message": words}:
            pass
        case [words] | {"message": words} | words:
            code = None
    number = code if type(code) is int else None
    return words if isinstance(words, str) and words else f"error {number or 'without a text'}", number


def as_object(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not an object")
    return value


def as_list(value: object, what: str, at_least: int) -> list[Any]:
    if not isinstance(value, list) or len(value) < at_least:
        raise ValueError(f"{what} is not a list of {at_least} or more")
    return value


def as_name(value: object, what: str) -> str:
    if not isinstance(value, str) or len(value) > LONGEST_NAME or not value.isprintable():
        raise ValueError(f"{what} is not text of at most {LONGEST_NAME} characters")
    return value


def as_bytes(value: object, what: str, size: int | None = None) -> bytes:
    if not isinstance(value, str) or len(value) % 2 or not _HEX.fullmatch(value):
        raise ValueError(f"{what} is not hex")
    if size is not None and len(value) != 2 * size:
        raise ValueError(f"{what} has {len(value) // 2} bytes, not {size}")
    return bytes.fromhex(value)


def as_target(value: object, bits: int) -> int:
    """Big-endian hex, of which pools may leave out leading zeros."""
    if not (
        isinstance(value, str) and 0 < len(value) <= bits // 4 and _HEX.fullmatch(value) and int(value, 16)
    ):
        raise ValueError(f"a target is not a positive hex number of at most {bits} bits")
    return int(value, 16)


def as_whole(value: object, what: str, allowed: range) -> int:
    """A JSON integer or a decimal string."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,200}", value):
        value = int(value)
    if type(value) is not int or value not in allowed:
        raise ValueError(f"{what} is not a whole number in its range")
    return value


def as_difficulty(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**200:
        raise ValueError("a difficulty is not a number above 0 and below 2^200")
    return value
