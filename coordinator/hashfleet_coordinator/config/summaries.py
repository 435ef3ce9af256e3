"""Many names in one line of a message."""

_NAMED_IN_SUMMARY = 6


def listed(names: list[str]) -> str:
    more = len(names) - _NAMED_IN_SUMMARY
    return ", ".join(names[:_NAMED_IN_SUMMARY]) + (f" and {more} more" if more > 0 else "")
