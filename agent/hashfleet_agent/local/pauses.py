"""The pauses that a host's own users have made with `hashfleet pause`."""

import asyncio
import json
import logging
import math
import os
import pwd
import time
from collections.abc import Callable
from pathlib import Path

from hashfleet_proto.state_files import write_durably

log = logging.getLogger(__name__)

_FIRST_PERSON_UID = 1000
# systemd's dynamic users, and `nobody`.
_HIGH_SERVICE_UIDS = range(61184, 65536)
# Timers stand still while a desktop sleeps, so a timed pause checks the clock at least this often.
_LONGEST_TIMER_S = 30.0


def is_owner(uid: int) -> bool:
    """Whether this user could stop the agent anyway."""
    return uid in (0, os.geteuid())


def may_pause(uid: int) -> bool:
    """Whether this is an owner or a person. Other services, such as a web server, may only read."""
    return is_owner(uid) or (uid >= _FIRST_PERSON_UID and uid not in _HIGH_SERVICE_UIDS)


class LocalPauses:
    """Each user's pause. They are kept in the state folder, so they outlast a restart and a reboot.

    `on_change` is given the reason that devices should show, or "" when nobody has paused them.
    """

    def __init__(self, state_dir: Path, on_change: Callable[[str], None]) -> None:
        self.reason = ""
        self._file = state_dir / "pauses.json"
        self._on_change = on_change
        self._timer: asyncio.TimerHandle | None = None
        # When each user's pause ends, in Unix time. It is infinity for a pause that ends only with `resume`.
        self._ends = self._load()
        self._review()

    def pause(self, uid: int, length_s: float) -> None:
        self._ends[uid] = time.time() + length_s
        self._save()

    def resume(self, uid: int) -> None:
        """End this user's pause. The agent's owner ends all pauses, but other users end only their own."""
        self._ends = {} if is_owner(uid) else {user: end for user, end in self._ends.items() if user != uid}
        self._save()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _review(self) -> None:
        self.close()
        now = time.time()
        self._ends = {uid: end for uid, end in self._ends.items() if end > now}
        if (left_s := min(self._ends.values(), default=math.inf) - now) < math.inf:
            self._timer = asyncio.get_running_loop().call_later(min(left_s, _LONGEST_TIMER_S), self._review)
        if (reason := self._describe()) != self.reason:
            self.reason = reason
            log.info("%s", reason or "the pause on this rig has ended")
            self._on_change(reason)

    def _describe(self) -> str:
        if not self._ends:
            return ""
        users = " and ".join(map(_user_name, self._ends))
        if (end := max(self._ends.values())) == math.inf:
            return f"paused on the rig by {users}, until `hashfleet resume` is run there"
        return (
            f"paused on the rig by {users}, until {time.strftime('%Y-%m-%d %H:%M %Z', time.localtime(end))}"
        )

    def _load(self) -> dict[int, float]:
        try:
            return {int(uid): float(end) for uid, end in json.loads(self._file.read_bytes()).items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            log.warning("cannot read %s, so no earlier pause is in force: %s", self._file, error)
            return {}

    def _save(self) -> None:
        self._review()
        try:
            if self._ends:
                write_durably(self._file, json.dumps(self._ends))
            else:
                self._file.unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot write %s, so a restart undoes this: %s", self._file, error.strerror)


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"
