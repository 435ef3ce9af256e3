"""Serving HTTP: FastAPI on uvicorn, inside the coordinator's event loop.

A feature builds its application with `server.create_app` and runs it with `serve_http`. Its handlers should
be `async`, because FastAPI runs the others in threads, where the fleet's state must not be read.
"""

import asyncio
import socket
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hashfleet_coordinator.process import in_daemon_thread

if TYPE_CHECKING:
    from fastapi import FastAPI


async def serve_http(listener: socket.socket, build_app: Callable[[], "FastAPI"], **options: Any) -> None:
    """Serve on a listening socket until cancelled. `options` go to `uvicorn.Config`, as for TLS.

    FastAPI is slow to load and large, so nothing is loaded until the first client connects. `build_app` then
    runs in a thread, and should import FastAPI itself.
    """
    loop, has_client = asyncio.get_running_loop(), asyncio.Event()
    descriptor = listener.fileno()
    loop.add_reader(descriptor, has_client.set)
    try:
        await has_client.wait()
    finally:
        loop.remove_reader(descriptor)

    def load() -> "FastAPI":
        import_module(f"{__name__}.server")
        return build_app()

    app = await in_daemon_thread(load)
    from hashfleet_coordinator.api.http.server import run_server

    await run_server(listener, app, **options)
