"""Serving HTTP: FastAPI on uvicorn, inside the coordinator's event loop.

A feature builds its application with `server.create_app` and runs it with `serve_http`. Its handlers should
be `async`, because FastAPI runs the others in threads, where the fleet's state must not be read.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from hashfleet_coordinator.process import in_daemon_thread

if TYPE_CHECKING:
    from fastapi import FastAPI


async def until_readable(waiting: socket.socket) -> None:
    """Wait until a socket has data, or a listener has a client."""
    loop, is_readable, descriptor = asyncio.get_running_loop(), asyncio.Event(), waiting.fileno()
    loop.add_reader(descriptor, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(descriptor)


async def serve_http(
    listener: socket.socket, build_app: Callable[[], "FastAPI"], tls: ssl.SSLContext | None = None
) -> None:
    """Serve on a listening socket until cancelled.

    FastAPI is slow to load and large, so nothing is loaded until the first client connects. `build_app` then
    runs in a thread, and should import FastAPI itself.
    """
    await until_readable(listener)

    def load() -> "FastAPI":
        import_module(f"{__name__}.server")
        return build_app()

    app = await in_daemon_thread(load)
    from hashfleet_coordinator.api.http.server import run_server

    await run_server(listener, app, tls)
