"""The programs that draw on an AMD or Intel card, and their load, from the kernel's DRM usage statistics.

The kernel gives these for each open card in /proc/PID/fdinfo. Only root can read other users' processes.
"""

import re
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

PROC = Path("/proc")
# Searching every process's open files is slow, so it is done this often, for all cards together.
SEARCH_INTERVAL_S = 5.0
# amdgpu and i915 count an engine's busy time in nanoseconds. xe counts its busy cycles and its total cycles.
# Video engines are left out, because playing a film does not compete with mining.
_BUSY = re.compile(r"^drm-(engine|cycles)-(gfx|render|compute|rcs|ccs):\s*(\d+)", re.MULTILINE)


@lru_cache(maxsize=1)
def _open_cards(proc: Path, _period: float) -> list[tuple[int, Path]]:
    """Return the process id and the fdinfo file of each descriptor that is open on any card.

    `_period` only keys the cache, so that a new search is made when it changes.
    """
    found = []
    for process in proc.iterdir():
        with suppress(OSError):
            for descriptor in (process / "fd").iterdir() if process.name.isdigit() else ():
                with suppress(OSError):
                    if descriptor.readlink().parts[:3] == ("/", "dev", "dri"):
                        found.append((int(process.name), process / "fdinfo" / descriptor.name))
    return found


def _field(text: str, name: str) -> str:
    match = re.search(rf"^{name}:\s*(\S+)", text, re.MULTILINE)
    return match[1] if match else ""


class DrmClients:
    """Follows the programs that have one card open."""

    def __init__(self, address: str) -> None:
        self._address = address
        # The busy count and the elapsed count at the previous reading, by process, client and engine.
        self._counts: dict[tuple[int, str, str], tuple[int, int]] = {}

    def read_loads(self) -> dict[int, float]:
        """Return each program's load since the previous call, as a percentage of its busiest engine."""
        earlier, self._counts = self._counts, self._read_counts()
        by_engine: dict[tuple[int, str], float] = {}
        for key, (busy, elapsed) in self._counts.items():
            pid, _, engine = key
            earlier_busy, earlier_elapsed = earlier.get(key, (busy, elapsed))
            percent = 100 * (busy - earlier_busy) / max(elapsed - earlier_elapsed, 1)
            by_engine[pid, engine] = by_engine.get((pid, engine), 0) + percent
        loads: dict[int, float] = {}
        for (pid, _), percent in by_engine.items():
            loads[pid] = min(max(loads.get(pid, 0), percent), 100)
        return loads

    def _read_counts(self) -> dict[tuple[int, str, str], tuple[int, int]]:
        counts = {}
        for pid, fdinfo in _open_cards(PROC, time.monotonic() // SEARCH_INTERVAL_S):
            # The process may have ended, or closed the card, since the search.
            with suppress(OSError, ValueError):
                text = fdinfo.read_text(errors="replace")
                for unit, engine, busy in _BUSY.findall(text) if self._is_this_card(text) else ():
                    total = _field(text, f"drm-total-cycles-{engine}")
                    elapsed = time.monotonic_ns() if unit == "engine" else int(total)
                    counts[pid, _field(text, "drm-client-id"), engine] = int(busy), elapsed
        return counts

    def _is_this_card(self, fdinfo_text: str) -> bool:
        return _field(fdinfo_text, "drm-pdev") == self._address
