"""A rig's log and its removal, through a coordinator that the rig is not connected to."""

import asyncio
import logging
from contextlib import nullcontext

from hashfleet_agent.host import Host
from hashfleet_agent.options import AgentOptions, FleetAccess
from hashfleet_agent.run import run_agent
from tests.support.waiting import DEADLINE_S, POLL_S, eventually

ODD = "<script>\x1b[2J\udcff"


async def until(read, text):
    async with asyncio.timeout(DEADLINE_S):
        while text not in (found := await read()):
            await asyncio.sleep(4 * POLL_S)
    return found


async def test_any_coordinator_shows_a_rigs_log_as_text_and_can_remove_the_rig(
    serve, postgres_url, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(Host, "discover", lambda _: asyncio.sleep(0))
    async with serve("first", postgres_url) as first, serve("second", postgres_url) as second:
        access = FleetAccess([first.coordinator.address], first.coordinator.credentials.join_token)
        stop = asyncio.Event()
        agent = asyncio.create_task(run_agent(AgentOptions(tmp_path, "rig"), nullcontext(access), stop))
        try:
            await until(lambda: second.ctl("agents"), "connected")
            logging.getLogger("hashfleet_coordinator").warning("a sign-in link")
            logging.getLogger("hashfleet_agent.worker").warning("it said %s", ODD)

            shown = await until(lambda: second.ctl("agents", "logs", "rig"), "it said")
            assert shown.endswith(r"warning  it said <script>\x1b[2J?")
            assert "sign-in" not in shown
            async with second.client(second.admin_token) as browser:

                async def page():
                    return (await browser.get("/rigs/rig")).text

                assert "it said &lt;script&gt;" in await until(page, "it said")

            await second.ctl("agents", "remove", "rig")
            await eventually(lambda: "rig was removed from this fleet" in caplog.text, "the refusal")
            assert await first.ctl("agents", "--format", "json") == "[]"
        finally:
            stop.set()
            await agent
