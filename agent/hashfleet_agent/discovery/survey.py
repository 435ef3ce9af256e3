"""Asking every backend for its devices, each in a child process that may crash or hang alone."""

import asyncio
import pickle
from contextlib import suppress

from hashfleet_agent.children import child_command, describe_exit
from hashfleet_agent.discovery import probe
from hashfleet_agent.discovery.probe import Sighting
from hashfleet_kernels.backends.base import Language

PROBE_DEADLINE_S = 90


async def survey() -> dict[Language, Sighting]:
    return dict(zip(Language, await asyncio.gather(*map(_ask, Language)), strict=True))


async def _ask(language: Language) -> Sighting:
    try:
        process = await asyncio.create_subprocess_exec(
            *child_command(probe.__name__, language),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        return f"the search for {language} devices could not be started: {error.strerror}"
    try:
        answer, output = await asyncio.wait_for(process.communicate(), PROBE_DEADLINE_S)
    except TimeoutError:
        return f"the {language} driver did not list its devices within {PROBE_DEADLINE_S} s"
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, TimeoutError):
                process.kill()
                await asyncio.wait_for(process.wait(), 1)
    if process.returncode:
        last_words = output.decode(errors="replace").strip().rpartition("\n")[2]
        return f"the search for {language} devices {describe_exit(process.returncode)}: {last_words}"
    sighting: Sighting = pickle.loads(answer)
    return sighting
