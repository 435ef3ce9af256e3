"""Asking every backend for its devices, each in a child process that may crash or hang alone."""

import asyncio

from hashfleet_agent.children import ChildProcess
from hashfleet_agent.discovery import probe
from hashfleet_agent.discovery.probe import Sighting
from hashfleet_kernels.backends.base import Language

PROBE_DEADLINE_S = 90


async def survey() -> dict[Language, Sighting]:
    return dict(zip(Language, await asyncio.gather(*map(_ask, Language)), strict=True))


async def _ask(language: Language) -> Sighting:
    answers: list[Sighting] = []
    child = ChildProcess(probe.__name__, {}, answers.append)
    child.send(language)
    try:
        has_ended, _ = await asyncio.wait([child.ended], timeout=PROBE_DEADLINE_S)
    finally:
        await child.close()
    if answers:
        return answers[0]
    if not has_ended:
        return f"the {language} driver did not list its devices within {PROBE_DEADLINE_S} s"
    return f"the search for {language} devices {child.ended.result()}: {child.last_output}"
