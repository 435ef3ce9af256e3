"""Templates and their filters, static files, forms and redirects.

Templates escape every value, so names, labels and pools' words stay text. Never mark a value as safe.
"""

import asyncio
import math
import mimetypes
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from hashfleet_coordinator.api.web.guards import LARGEST_BODY_BYTES, read_body
from hashfleet_coordinator.auth.tokens import Role
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.queries import units
from hashfleet_coordinator.queries.profit import money
from hashfleet_coordinator.queries.rows import describe_shares
from hashfleet_coordinator.queries.snapshot import device_name, reading, state_name
from hashfleet_proto.protocol import VERSION

T = TypeVar("T")

UNKNOWN = "\N{EN DASH}"
_NOTICE_COOKIE = "hashfleet-notice"
_LONGEST_NOTICE = 300
_MOST_FORM_FIELDS = 100
# After this many pieces of a page, the event loop is given back to jobs and shares.
_PIECES_PER_TURN = 400
_FILES = {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}
_FILES_VERSION = sha256(b"".join(_FILES[name] for name in sorted(_FILES))).hexdigest()[:12]

static_files = APIRouter()


@static_files.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    # Pages ask for a file with a version in its address, so a browser may keep it.
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(_FILES[name], media_type=mimetypes.guess_type(name)[0], headers=headers)


def _quantity(value: float | None, unit: str) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}\N{NO-BREAK SPACE}{unit}"


def watts(value: float | None) -> str:
    return units.scaled(value, "W") if value and value >= 100_000 else _quantity(value, "W")


def sentence(text: str) -> str:
    """End a message with a full stop. Its first letter stays, since it may be that of a name."""
    return text if text.endswith((".", "?", "!")) else f"{text}."


def device_path(name: str) -> str:
    """Return the address of the page of the device AGENT/ADDRESS."""
    return f"/rigs/{quote(name, safe='/:')}"


def _own_path(path: str) -> str:
    """Return a path that came with a request, or "/" if it could lead to another site."""
    is_ours = path.startswith("/") and not path.startswith("//") and "\\" not in path and path.isprintable()
    return path if is_ours else "/"


_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(
    static=lambda name: f"/static/{name}?v={_FILES_VERSION}",
    url=lambda path, **query: f"{path}?{urlencode(query)}",
    version=VERSION,
    unknown=UNKNOWN,
)
_environment.filters.update(
    counted=units.counted,
    device_path=device_path,
    device_name=device_name,
    reading=reading,
    state_name=state_name,
    duration=units.duration,
    money=money,
    own_path=_own_path,
    quantity=_quantity,
    rate=units.rate,
    scaled=units.scaled,
    sentence=sentence,
    shares=describe_shares,
    utc=lambda seconds: datetime.fromtimestamp(seconds, UTC),
    watts=watts,
)


def load_templates() -> None:
    """Compile every template now, in the thread that builds the application, and not on the event loop."""
    for name in _environment.list_templates():
        _environment.get_template(name)


async def render(request: Request, template: str, /, *, status: int = 200, **values: Any) -> Response:
    token = getattr(request.state, "token", None)
    # A page refreshes itself by asking for its own address, which gives no error page or form's answer again.
    can_refresh = request.method == "GET" and status == 200
    notice = unquote(request.cookies.get(_NOTICE_COOKIE, ""))

    def here(**changes: object) -> str:
        """Return this page's address with some of its parameters changed. None removes one."""
        query = {name: value for name, value in {**request.query_params, **changes}.items() if value}
        return f"?{urlencode(query)}"

    pieces = _environment.get_template(template).generate(
        {
            "path": request.url.path,
            "query": request.query_params,
            "here": here,
            "token": token,
            "is_admin": bool(token and token.role == Role.ADMIN),
            "notice": notice,
            "status": status,
            "now": time.time(),
            "taken_at": getattr(request.state, "taken_at", None) if can_refresh else None,
            "errors": (),
            "clash": None,
            **values,
        }
    )
    parts = []
    while batch := list(islice(pieces, _PIECES_PER_TURN)):
        parts.append("".join(batch))
        await asyncio.sleep(0)
    response = HTMLResponse("".join(parts), status)
    if notice:
        response.delete_cookie(_NOTICE_COOKIE)
    return response


def redirect(path: str, notice: str = "") -> Response:
    """Send the browser to one of our pages, which shows `notice` once."""
    response = RedirectResponse(_own_path(path), 303)
    if notice:
        text = quote(notice[:_LONGEST_NOTICE], safe="")
        response.set_cookie(_NOTICE_COOKIE, text, max_age=60, httponly=True, samesite="strict")
    return response


class Form(dict[str, str]):
    """A submitted form. A field that was not sent is empty."""

    def __missing__(self, key: str) -> str:
        return ""

    def whole_number(self, key: str) -> int:
        if not (self[key].isascii() and self[key].isdecimal() and len(self[key]) < 10):
            raise BadInput("this form is incomplete; load the page again")
        return int(self[key])


async def read_form(request: Request, limit_bytes: int = LARGEST_BODY_BYTES) -> Form:
    body = await read_body(request, limit_bytes)
    try:
        return Form(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MOST_FORM_FIELDS))
    except ValueError:
        raise BadInput("this form cannot be read; load the page again") from None


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """One page of a long list."""

    rows: Sequence[T]
    number: int
    pages: int
    total: int

    @classmethod
    def of(cls, rows: Sequence[T], number: int, size: int) -> "Page[T]":
        pages = max(math.ceil(len(rows) / size), 1)
        number = min(max(number, 1), pages)
        return cls(rows[(number - 1) * size : number * size], number, pages, len(rows))
