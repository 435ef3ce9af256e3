"""The `coordinatorctl top` command, which opens the live view of the fleet."""

import asyncio
import signal
import sys

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import connection_of
from hashfleet.failures import CommandError

TOP_EXAMPLES = examples(
    "coordinatorctl top", "coordinatorctl --coordinator head:7433 --token-file viewer top"
)


def top(context: typer.Context) -> None:
    """Watch the fleet live, and steer one device at a time.

    \b
    Keys:
      arrows, PgUp, PgDn  Select a device.
      s, S                Sort by the next column; reverse the order.
      /, Esc              Filter by words, or by ! for problems; show all.
      p, r                Pause or resume the device.
      - +, [ ], { }       Step its power limit, core offset or memory offset.
      0                   Remove its own power limit and offsets.
      q                   Quit.
    """
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise CommandError("top needs a terminal; elsewhere use `coordinatorctl devices --watch`", status=2)
    from hashfleet.top.app import TopApp
    from hashfleet.top.remote import Remote

    connection = connection_of(context)
    # Read the token now, so that a missing or broken one ends the command before the screen opens.
    _ = connection.token
    app = TopApp(Remote(connection))

    async def run() -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, app.exit)
        await app.run_async()

    asyncio.run(run())
    raise typer.Exit(app.return_code or 0)
