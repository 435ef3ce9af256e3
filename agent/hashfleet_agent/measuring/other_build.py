"""Measures another installed build by running its `hashfleet bench --format json`."""

import asyncio
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from google.protobuf.json_format import ParseDict, ParseError

from hashfleet_agent.children import describe_exit, die_with_parent
from hashfleet_agent.errors import BadUsage
from hashfleet_agent.hardware.locks import LOCK_DIR_VARIABLE
from hashfleet_agent.measuring.local import Setup, Windows
from hashfleet_proto.v1.tasks_pb2 import BenchOrder, Measurement

# The other build must not inherit these variables. They would change what it measures, or make it recurse.
_OWN_VARIABLES = {f"HASHFLEET_{flag}" for flag in ("AGAINST", "COMPARE", "KNOB", "REPORT")}


def _program(path: Path) -> Path:
    for candidate in (path, path / "hashfleet", path / "bin/hashfleet", path / ".venv/bin/hashfleet"):
        if os.access(candidate, os.X_OK) and candidate.is_file():
            return candidate.absolute()
    raise BadUsage(f"--against {path} is not a hashfleet command; give one, or its virtual environment")


def _flags(setup: Setup, order: BenchOrder) -> list[str]:
    return [
        *("--algorithm", setup.algorithm, "--windows", "1", "--format", "json"),
        *("--window", f"{order.window_s:f}s", "--warm-up", f"{order.warm_up_s:f}s"),
        *(["--launch-ms", str(setup.launch_ms)] if setup.launch_ms else []),
        *(["--backend", setup.backend] if setup.backend else []),
        *(f"--knob={name}={value}" for name, value in setup.knobs.items()),
        *(["--solo"] if setup.solo else []),
        *(["--profile"] if setup.profile else []),
    ]


class OtherBuild:
    def __init__(self, path: Path, setup: Setup, order: BenchOrder) -> None:
        self.name = str(path)
        self.version = ""
        self._command = [str(_program(path)), "bench", *_flags(setup, order)]

    async def window(self, addresses: Sequence[str]) -> Windows:
        try:
            answer, failure = await self._run(addresses)
        except OSError as error:
            return dict.fromkeys(addresses, f"it could not be started: {error.strerror}")
        windows: Windows = dict.fromkeys(addresses, failure)
        with suppress(ValueError, KeyError, TypeError, ParseError):
            for row in json.loads(answer):
                self.version = str(row["version"])
                window = ParseDict(row, Measurement(), ignore_unknown_fields=True)
                windows[row["address"]] = window if window.window_rates else str(row["error"])
        return windows

    async def make_way(self) -> None:
        """Do nothing: each window runs in its own process, which has already released the cards."""

    async def _run(self, addresses: Sequence[str]) -> tuple[bytes, str]:
        """Return the other build's output, and the reason to give for any device that it leaves out."""
        environment = {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}
        # Give the other build its own lock folder. Otherwise it would wait for the bench lock that we hold.
        with tempfile.TemporaryDirectory() as locks:
            process = await asyncio.create_subprocess_exec(
                *self._command,
                f"--devices={','.join(addresses)}",
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                env={**environment, LOCK_DIR_VARIABLE: locks},
                preexec_fn=die_with_parent,
            )
            answer, output = await process.communicate()
        last_words = output.decode(errors="replace").strip().splitlines()[-1:]
        return answer, ": ".join(
            [f"it gave no figures and {describe_exit(await process.wait())}", *last_words]
        )
