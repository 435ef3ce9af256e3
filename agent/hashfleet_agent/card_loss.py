"""Runs the host's --on-card-lost command, which usually reboots it.

Two limits prevent a reboot loop, and are kept in the state folder. The command runs at most three times a
day, and is not repeated for a card that it did not bring back.
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from pathlib import Path

from hashfleet_proto.state_files import write_durably

log = logging.getLogger(__name__)

MAX_RUNS_PER_DAY = 3
# A service cannot reboot from its sandbox. Its unit names a socket here, whose other end runs the command.
SOCKET_VARIABLE = "HASHFLEET_CARD_LOST_SOCKET"
_DAY_S = 86400
# Wait this long before the command, so that the coordinator hears why the host is going down.
_NOTICE_S = 2.0


def start_command(command: str, addresses: Collection[str]) -> "subprocess.Popen[bytes]":
    """Start the command in a shell. It may hold a secret, so its output goes only to the host's own log."""
    return subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=sys.__stderr__,
        env=os.environ | {"HASHFLEET_LOST_CARDS": " ".join(addresses)},
        # Give the command its own session, so that it survives if it restarts the miner.
        start_new_session=True,
    )


class CardLossHandler:
    """Runs the command when a card has been lost for `grace_s`. `announce` tells the fleet about a card."""

    def __init__(
        self,
        command: str,
        state_dir: Path,
        grace_s: float,
        announce: Callable[[str, str], None],
        notice_s: float = _NOTICE_S,
    ) -> None:
        self.running: asyncio.Task[None] | None = None
        self._command = command
        self._file = state_dir / "card-lost.json"
        self._grace_s, self._notice_s = grace_s, notice_s
        self._announce = announce
        self._lost_since: dict[str, float] = {}
        # What has been said about each lost card, so that it is said once.
        self._said: dict[str, str] = {}
        # When the command last ran, in Unix time, and the cards that have not worked since it ran for them.
        self._runs: list[float] = []
        self._tried: set[str] = set()
        self._load()

    def review(self, lost: Collection[str], working: Collection[str], now: float) -> None:
        """Take in which cards are lost and which have a working worker. `now` is from the monotonic clock."""
        if self.running and not self.running.done():
            return
        self._lost_since = {address: self._lost_since.get(address, now) for address in lost}
        self._said = {address: text for address, text in self._said.items() if address in lost}
        if not self._tried.isdisjoint(working):
            self._tried.difference_update(working)
            self._save()
        due = {address for address, since in self._lost_since.items() if now - since >= self._grace_s}
        self._say(due & self._tried, "the --on-card-lost command did not bring it back, so it needs a repair")
        if not (due := due - self._tried):
            return
        # A run that seems to lie in the future counts too, since a rig's clock can be wrong after a boot.
        if sum(time.time() - run < _DAY_S for run in self._runs) >= MAX_RUNS_PER_DAY:
            self._say(
                due, f"the --on-card-lost command waits, as it has run {MAX_RUNS_PER_DAY} times in 24 h"
            )
            return
        earlier = self._runs, self._tried
        self._runs, self._tried = [*self._runs, time.time()][-MAX_RUNS_PER_DAY:], {*self._tried, *lost}
        if self._save():
            self._say(lost, "it is lost, so the --on-card-lost command runs now")
            self.running = asyncio.create_task(self._run(sorted(lost)))
        else:
            self._runs, self._tried = earlier
            # Try again after another grace period.
            self._lost_since.clear()
            self._say(lost, "the --on-card-lost command is not run, because its limit cannot be stored")

    async def _run(self, addresses: list[str]) -> None:
        await asyncio.sleep(self._notice_s)
        try:
            if socket_path := os.environ.get(SOCKET_VARIABLE):
                status = await _ask_to_run(socket_path, addresses)
            else:
                status = await _wait_for(start_command(self._command, addresses))
        except (OSError, ValueError) as error:
            self._say(addresses, f"the --on-card-lost command could not be run: {error}")
        else:
            if status:
                self._say(addresses, f"the --on-card-lost command failed with status {status}")
        # Restart the grace period, so that the cards can come back or the host can go down.
        self._lost_since.clear()

    def _say(self, addresses: Collection[str], text: str) -> None:
        for address in addresses:
            if self._said.get(address) != text:
                self._said[address] = text
                log.warning("%s: %s", address, text)
                self._announce(address, text)

    def _load(self) -> None:
        try:
            stored: Mapping[str, list[str]] = json.loads(self._file.read_bytes())
            self._runs, self._tried = list(map(float, stored["runs"])), set(stored["tried"])
        except FileNotFoundError:
            return
        except (OSError, ValueError, TypeError, KeyError):
            log.warning("cannot read %s, so the --on-card-lost command waits for 24 h", self._file)
            self._runs = [time.time()] * MAX_RUNS_PER_DAY
            self._save()

    def _save(self) -> bool:
        try:
            write_durably(self._file, json.dumps({"runs": self._runs, "tried": sorted(self._tried)}))
        except OSError as error:
            log.warning("cannot write %s: %s", self._file, error.strerror)
            return False
        return True


async def _wait_for(process: "subprocess.Popen[bytes]") -> int:
    """Wait for the command by polling.

    A waiting thread would keep a stopping agent alive until the command ended.
    """
    while (status := process.poll()) is None:
        await asyncio.sleep(0.1)
    return status


async def _ask_to_run(socket_path: str, addresses: list[str]) -> int:
    reader, writer = await asyncio.open_unix_connection(socket_path)
    with closing(writer):
        writer.write(f"{' '.join(addresses)}\n".encode())
        if not (answer := await reader.readline()):
            raise ConnectionError("its service ended with no answer")
        return int(answer)
