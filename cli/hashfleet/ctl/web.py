"""The `coordinatorctl web` command, which prints a sign-in link for the web pages."""

import io
import sys
from urllib.parse import urlsplit

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import connection_of
from hashfleet.display import plain
from hashfleet_coordinator.listening import is_loopback
from hashfleet_proto.channels import Address
from hashfleet_proto.v1.tokens_pb2 import GetSignInLinkRequest
from hashfleet_proto.v1.tokens_pb2_grpc import TokenServiceStub

WEB_EXAMPLES = examples("coordinatorctl web", "coordinatorctl --token-file viewer-token web")

_WHITE_ON_BLACK = "\x1b[97;40m{}\x1b[0m"


def web(context: typer.Context) -> None:
    """Print a link, and its QR code, that signs one browser in to the fleet's pages."""
    connection = connection_of(context)
    link = connection.call(TokenServiceStub(connection.channel).GetSignInLink, GetSignInLinkRequest())
    # Only the link goes to standard output, so that a script can pass it to a browser.
    _print_qr_code(link.url)
    print(plain(link.url), flush=True)
    notes = [f"The link works once, within {link.lifetime_s / 60:.0f} minutes."]
    if is_loopback(Address(urlsplit(link.url).hostname or "", 0)):
        notes.append(
            "It opens only on the coordinator's own host. For a phone, start the coordinator with"
            " --web-listen 0.0.0.0:8433."
        )
    if link.certificate_sha256:
        notes.append(
            "The browser will warn that it does not know the certificate. Go on if its SHA-256 fingerprint is"
            f"\n{link.certificate_sha256.hex(' ').upper()}"
        )
    print("", *notes, sep="\n", file=sys.stderr)


def _print_qr_code(url: str) -> None:
    import segno

    drawing = io.StringIO()
    segno.make_qr(url, error="L").terminal(drawing, compact=True, border=2)
    # Force the colours, since a terminal with a light theme would otherwise show the QR code inverted.
    form = _WHITE_ON_BLACK if sys.stderr.isatty() else "{}"
    print(*map(form.format, drawing.getvalue().splitlines()), "", sep="\n", file=sys.stderr)
