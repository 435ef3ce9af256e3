"""Others' values, cut down to what both databases store and can add up."""

# Four names must fit one entry of a PostgreSQL index.
NAME_BYTES = 512
TEXT_BYTES = 4096
LATEST_TIME = 2**33
_LARGEST_AMOUNT = 1e30


def storable_text(text: str, limit_bytes: int = NAME_BYTES) -> str:
    encoded = text[:limit_bytes].replace("\0", "\\x00").encode(errors="backslashreplace")
    return encoded[:limit_bytes].decode(errors="ignore")


def storable_amount(value: float) -> float:
    """0 for what cannot be a measurement: a negative number, NaN or one so large that sums would overflow."""
    return float(value) if 0 < value <= _LARGEST_AMOUNT else 0.0


def storable_time(time: float) -> float:
    return float(min(time, LATEST_TIME)) if time > 0 else 0.0
