"""What an invited rig fetches with curl or wget: its script, and then an archive in parts.

An exchange may last only a minute, and a part is small enough to arrive in that time on a slow link.
"""

import socket
from typing import TYPE_CHECKING

from hashfleet_coordinator.api.http import serve_http
from hashfleet_coordinator.archives.invitations import Invitations
from hashfleet_coordinator.archives.store import ArchiveStore
from hashfleet_coordinator.errors import BadInput, CoordinatorError, NotFound
from hashfleet_proto.archives import PART_BYTES

if TYPE_CHECKING:
    from fastapi import FastAPI


def _build_app(invitations: Invitations, store: ArchiveStore) -> "FastAPI":
    from fastapi import Request, Response
    from fastapi.responses import PlainTextResponse

    from hashfleet_coordinator.api.http.server import create_app

    async def explain(_request: Request, error: Exception) -> Response:
        if isinstance(error, NotFound | BadInput):
            return PlainTextResponse(f"{error}\n", 404)
        return PlainTextResponse("the coordinator cannot answer just now\n", 503)

    app = create_app(exception_handlers={CoordinatorError: explain})

    @app.get("/join/{credential}")
    async def script(credential: str) -> Response:
        text = await invitations.script_for(credential)
        return PlainTextResponse(text, headers={"Cache-Control": "no-store"})

    @app.get("/join/{credential}/{sha256}/{number}")
    async def part(credential: str, sha256: str, number: int) -> Response:
        if sha256 not in await invitations.script_for(credential):
            raise NotFound("this invitation does not include that archive")
        return Response(await store.read(sha256, number * PART_BYTES), media_type="application/octet-stream")

    return app


async def serve_downloads(invitations: Invitations, store: ArchiveStore, listener: socket.socket) -> None:
    """Serve until cancelled."""
    await serve_http(listener, lambda: _build_app(invitations, store))
