"""The standby plan on disk, and the time at which a coordinator last answered."""

import asyncio
import hashlib
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hashfleet_proto.state_files import write_durably
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.standby_pb2 import StandbyPlan

log = logging.getLogger(__name__)

_UPKEEP_INTERVAL_S = 10


def membership(token: Token, agent: str) -> str:
    """Return a name for this agent in this fleet. What was stored under another name must not be used."""
    return hashlib.sha256(token.ca_der + agent.encode()).hexdigest()[:16]


class PlanStore:
    """Holds the plan in memory, and keeps the disk in step from a thread, since a rig's disk can be slow."""

    def __init__(self, state_dir: Path, member: str, on_stored: Callable[[], None]) -> None:
        self.plan = StandbyPlan()
        # The logins that the file holds. They differ from the plan's while it cannot be written.
        self.stored_logins: dict[str, str] = {}
        self.is_answered = False
        self._file = state_dir / "direct-fallback.json"
        # An empty file, whose modification time is that of the last answer.
        self._last_answer = state_dir / "direct-fallback.answered"
        self._member = member
        self._on_stored = on_stored
        self._stored: StandbyPlan | None = self.plan
        self._changed = asyncio.Event()
        self._saving = asyncio.Lock()
        self._is_failing = False
        self._load()

    @property
    def silent_s(self) -> float:
        """How long ago a coordinator last answered, by the wall clock. 0 if that is not known."""
        try:
            return time.time() - self._last_answer.stat().st_mtime
        except OSError:
            return 0

    def replace(self, plan: StandbyPlan) -> None:
        self.plan = plan
        self._changed.set()

    def note_answered(self, is_answered: bool) -> None:
        if self.plan.document and self.is_answered and not is_answered:
            self._touch()
        self.is_answered = is_answered

    async def run(self) -> None:
        while True:
            self._changed.clear()
            await self.save()
            if self.plan.document and self.is_answered:
                await asyncio.to_thread(self._touch)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _UPKEEP_INTERVAL_S)

    async def save(self) -> None:
        # A write goes on in its thread if the caller is cancelled, so it must keep the lock until it ends.
        await asyncio.shield(self._save())

    async def _save(self) -> None:
        async with self._saving:
            if (plan := self.plan) == self._stored:
                return
            try:
                await asyncio.to_thread(self._write, plan)
            except OSError as error:
                if not self._is_failing:
                    log.warning("cannot update %s, for mining alone: %s", self._file, error.strerror)
                self._is_failing = True
                # Delete the old plan, which may pay an old wallet. Deleting works even on a full disk.
                with suppress(OSError):
                    self._erase()
                    self._stored, self.stored_logins = StandbyPlan(), {}
            else:
                self._stored, self.stored_logins, self._is_failing = plan, dict(plan.logins), False
            self._on_stored()

    def _write(self, plan: StandbyPlan) -> None:
        if plan.document:
            content = {"member": self._member, "logins": dict(plan.logins), "document": plan.document}
            write_durably(self._file, json.dumps(content))
        else:
            self._erase()

    def _erase(self) -> None:
        # The draft of a write that failed holds a login too.
        for file in (self._file, self._file.with_name(f".{self._file.name}.new"), self._last_answer):
            file.unlink(missing_ok=True)

    def _touch(self) -> None:
        with suppress(OSError):
            self._last_answer.touch(mode=0o600)

    def _load(self) -> None:
        try:
            content = json.loads(self._file.read_text())
            member, plan = (
                content["member"],
                StandbyPlan(document=content["document"], logins=content["logins"]),
            )
        except FileNotFoundError:
            return
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            cause = "it cannot be read"
        else:
            if member == self._member:
                self.plan, self._stored, self.stored_logins = plan, plan, dict(plan.logins)
                return
            cause = "it was made for another fleet or another agent name"
        log.warning(
            "%s is erased, since %s; mining alone needs a coordinator's answer first", self._file, cause
        )
        self._stored = None
