"""Parsers for a pool's JSON.

Pools follow JSON-RPC loosely, so any spelling with a clear meaning is read, as other miners read it.
Anything else raises a ValueError, which quotes none of the input.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hashfleet_coordinator.mining.pool_terms import Answer, Verdict

LONGEST_NAME = 128
_HEX = re.compile(r"(?:0[xX])?([0-9a-fA-F]*)")
_DIGITS = re.compile(r"[0-9]{1,200}")
_YES = ("ok", "true", "1", "accepted", "success")

_STALE_WORDS = re.compile(r"stale|expired|job.?not.?found|no job found|(invalid|unknown).job", re.IGNORECASE)
_STALE_CODES = (21, -21)
_LOGGED_OUT_WORDS = re.compile(
    r"unauth(enticated|ori[sz]ed)|not.(authenticated|authori[sz]ed|subscribed|logged.in)"
    r"|(log.?in|authentication|authori[sz]ation).(first|required|expired)"
    r"|(invalid|unknown|expired|no such).(session|login|worker|miner|client)"
    r"|(session|worker|miner).(has |is )?(expired|not.found|invalid)",
    re.IGNORECASE,
)
# Stratum's codes for "unauthorized worker" and "not subscribed". yiimp uses them for bad shares instead.
_LOGGED_OUT_CODES = (24, 25)
_BAD_SHARE_WORDS = re.compile(r"nonce|solution|share|size|time|difficulty|job", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Notice:
    """A notification or a request from the pool."""

    method: str
    params: object
    # As the pool wrote it. None unless the pool wants a reply.
    id: int | str | None


@dataclass(frozen=True, slots=True)
class Reply:
    """The pool's reply to a request."""

    id: int | str | None
    result: object
    # Empty when there is no error.
    error: str = ""
    code: int | None = None

    @property
    def _status(self) -> object:
        return self.result.get("status") if isinstance(self.result, dict) else self.result

    @property
    def is_success(self) -> bool:
        """Whether the pool said yes. Some say it with a null result and no error."""
        return not self.error and (self._status is None or is_true(self._status))

    @property
    def words(self) -> str:
        """The pool's reason for saying no, wherever it put one."""
        return self.error or (self._status if isinstance(self._status, str) else "")

    @property
    def means_logged_out(self) -> bool:
        """Whether the pool no longer knows this connection's login."""
        by_code = self.code in _LOGGED_OUT_CODES and not _BAD_SHARE_WORDS.search(self.words)
        return by_code or bool(_LOGGED_OUT_WORDS.search(self.words))

    def as_answer(self) -> Answer:
        """Return the verdict on the share that this replies to. Pools agree on neither codes nor words."""
        if self.is_success:
            return Answer(Verdict.ACCEPTED)
        is_stale = self.code in _STALE_CODES or _STALE_WORDS.search(self.words)
        return Answer(
            Verdict.STALE if is_stale else Verdict.REJECTED, self.words or "the pool gave no reason"
        )


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":"), ensure_ascii=False).encode()


def decode_object(data: bytes | str) -> dict[str, Any]:
    text = data if isinstance(data, str) else data.decode("utf-8-sig", errors="replace")
    try:
        value = json.loads(text.strip("\0\r\n"), strict=False)
    except (ValueError, RecursionError):
        raise ValueError("a message is not JSON that can be read") from None
    return as_object(value, "a message")


def parse_message(data: bytes | str) -> Notice | Reply:
    message = decode_object(data)
    identifier = message.get("id")
    if identifier is not None and type(identifier) is not int:
        identifier = as_id(identifier, "an id")
    if method := message.get("method"):
        # Some pools put a notification's parameters under "result".
        params = message.get("params", message.get("result"))
        return Notice(as_name(method, "a method").lower(), params, identifier)
    if identifier is None and "result" not in message and "error" not in message:
        raise ValueError("a message has no id, method, result or error")
    if isinstance(identifier, str) and _DIGITS.fullmatch(identifier):
        identifier = int(identifier)
    result = message.get("result")
    error = message.get("error") or (None if is_true(result) else message.get("reject-reason"))
    return Reply(identifier, result, *_read_error(error))


def _read_error(error: object) -> tuple[str, int | None]:
    """Return an error's words and code, from an array, an object, a text or a bare number."""
    if isinstance(error, dict):
        parts = [error.get("code"), *(error.get(key) for key in ("message", "msg", "reason"))]
        parts += [] if any(parts) else error.values()
    else:
        parts = error[:2] if isinstance(error, list) else [error]
    if not any(parts):
        return "", None
    code, words = None, ""
    for part in parts:
        if type(part) is int or (isinstance(part, str) and re.fullmatch(r"-?[0-9]{1,9}", part)):
            code = code or int(part)
        elif isinstance(part, str):
            words = words or part
    return words or f"error {code or 'without a text'}", code


def is_true(value: object) -> bool:
    """Read a flag or a status, which may be a boolean, a number or a word."""
    return value.strip().lower() in _YES if isinstance(value, str) else value == 1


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


def as_id(value: object, what: str) -> str:
    """Read an identifier, which may be text or a whole number."""
    if type(value) is float and value.is_integer():
        value = int(value)
    return as_name(str(value) if type(value) is int else value, what)


def _hex_digits(value: object) -> str | None:
    found = _HEX.fullmatch(value.strip()) if isinstance(value, str) else None
    return found[1] if found else None


def as_bytes(value: object, what: str, size: int | None = None) -> bytes:
    digits = _hex_digits(value)
    if digits is None or len(digits) % 2:
        raise ValueError(f"{what} is not hex")
    if size is not None and len(digits) != 2 * size:
        raise ValueError(f"{what} has {len(digits) // 2} bytes, not {size}")
    return bytes.fromhex(digits)


def as_target(value: object, bits: int) -> int:
    """Read big-endian hex, from which a pool may leave out leading zeros."""
    digits = _hex_digits(value)
    if not digits or not 0 < int(digits, 16) < 1 << bits:
        raise ValueError(f"a target is not a positive hex number of at most {bits} bits")
    return int(digits, 16)


def as_number(value: object) -> float | None:
    """Read a JSON number, or one written as text. A whole number keeps all its digits."""
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value) if _DIGITS.fullmatch(value.strip()) else float(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def as_whole(value: object, what: str, allowed: range) -> int:
    number = as_number(value)
    if number is None or not allowed.start <= number < allowed.stop or number != int(number):
        raise ValueError(f"{what} is not a whole number in its range")
    return int(number)


def as_difficulty(value: object) -> float:
    number = as_number(value)
    if number is None or not 0 < number < 2**200:
        raise ValueError("a difficulty is not a number above 0 and below 2^200")
    return number
