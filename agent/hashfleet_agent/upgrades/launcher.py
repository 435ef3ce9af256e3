"""The launcher: the part of the installed program that picks a version, runs it, and gives up a bad one.

It is a small process that replaces the installed agent, and exists only while an upgrade runs.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from hashfleet_agent.children import describe_exit, die_with_parent
from hashfleet_agent.upgrades.folder import Stage, Upgrade, UpgradeFolder

_PROGRAM = "hashfleet/bin/hashfleet"
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_POLL_S = 0.2
_STOP_S = 15


async def run_newest_version(
    folder: UpgradeFolder | None, run_agent: Callable[[asyncio.Event], Awaitable[None]], stop: asyncio.Event
) -> None:
    """Run the agent in this process, or hand over to the launcher if there is an upgrade to run instead."""
    if folder and not folder.was_launched and (folder.read(Stage.STAGED) or folder.read(Stage.CURRENT)):
        _become_launcher(folder)
    await run_agent(stop)
    # A version that runs under a launcher just exits, and that launcher then starts the next version.
    if folder and not folder.running and not stop.is_set() and folder.read(Stage.STAGED):
        _become_launcher(folder)


def _become_launcher(folder: UpgradeFolder) -> NoReturn:
    settings = json.dumps([str(folder.path), folder.installed, [sys.executable, *sys.orig_argv[1:]]])
    os.execv(sys.executable, [sys.executable, "-P", "-m", __name__, settings, *sys.argv[1:]])


class Launcher:
    """Runs upgraded versions as its child, one after another, with the installed command's arguments."""

    def __init__(self, folder: UpgradeFolder, arguments: Sequence[str]) -> None:
        self._folder = folder
        self._arguments = arguments
        self._child: subprocess.Popen[bytes] | None = None
        self._is_stopping = False

    def stop(self, *_: object) -> None:
        self._is_stopping = True
        if self._child:
            self._child.terminate()

    def run(self) -> int | None:
        """Return the exit status to end with, or None if the installed build should run."""
        while not self._is_stopping:
            if trial := self._begin_trial():
                status = self._try(trial)
            elif current := self._folder.read(Stage.CURRENT):
                try:
                    status = self._start(current, Stage.CURRENT).wait()
                except OSError as error:
                    _say(f"cannot start version {current.version}: {error.strerror}; using the installed one")
                    return None
            else:
                return None
            if status is not None and (status or not self._folder.read(Stage.STAGED)):
                return status if status >= 0 else 1
        return 0

    def _begin_trial(self) -> Upgrade | None:
        if upgrade := self._folder.read(Stage.STAGED):
            try:
                self._folder.advance(Stage.STAGED, Stage.TRIED)
            except OSError as error:
                _say(f"cannot try version {upgrade.version}: {error.strerror}")
                return None
        return upgrade

    def _try(self, upgrade: Upgrade) -> int | None:
        """Run a new version. Return its exit status if it had passed its trial, and otherwise None."""
        _say(f"trying version {upgrade.version}, which has {upgrade.within_s:.0f} s to be mining")
        deadline = time.monotonic() + upgrade.within_s
        try:
            child = self._start(upgrade, Stage.TRIED)
        except OSError as error:
            self._give_up(upgrade, f"it could not be started: {error.strerror}")
            return None
        while child.poll() is None and time.monotonic() < deadline and not self._has_passed(upgrade):
            time.sleep(_POLL_S)
        if self._has_passed(upgrade):
            return child.wait()
        if child.returncode is not None:
            reason = f"it {describe_exit(child.returncode)} before it was mining"
        else:
            reason = f"it was not mining within {upgrade.within_s:.0f} s"
            _end(child)
        if not self._is_stopping and not self._has_passed(upgrade):
            self._give_up(upgrade, reason)
        return None

    def _has_passed(self, upgrade: Upgrade) -> bool:
        return self._folder.read(Stage.CURRENT) == upgrade

    def _give_up(self, upgrade: Upgrade, reason: str) -> None:
        _say(f"going back from version {upgrade.version}: {reason}")
        self._folder.note_failure(reason)

    def _start(self, upgrade: Upgrade, stage: Stage) -> "subprocess.Popen[bytes]":
        self._child = subprocess.Popen(
            [self._folder.path / upgrade.folder_name / _PROGRAM, *self._arguments],
            env=self._folder.environment_for(stage),
            preexec_fn=die_with_parent,
        )
        if self._is_stopping:
            self._child.terminate()
        return self._child


def _end(child: "subprocess.Popen[bytes]") -> None:
    child.terminate()
    try:
        child.wait(_STOP_S)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def _say(message: str) -> None:
    # The log may be on the disk that is full.
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"launcher: {message}\n".encode())


def main(settings: str, *arguments: str) -> NoReturn:
    path, installed, installed_command = json.loads(settings)
    folder = UpgradeFolder(Path(path), installed)
    launcher = Launcher(folder, arguments)
    for each in _STOP_SIGNALS:
        if signal.getsignal(each) != signal.SIG_IGN:
            signal.signal(each, launcher.stop)
    if (status := launcher.run()) is None:
        os.execve(installed_command[0], installed_command, folder.environment_for(None))
    sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
