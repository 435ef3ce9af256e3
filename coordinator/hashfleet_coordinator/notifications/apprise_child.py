"""The child process in which Apprise checks URLs or sends one message.

It reads one JSON request from stdin and writes one JSON reply to stdout. Running Apprise here has four uses:
- A target that hangs can be killed, which a thread cannot.
- The libraries' logs, which quote URLs, cannot reach the coordinator's log. A reply holds only our own words.
- A URL cannot make the host run a program or read a file, since this process forbids itself both.
- The coordinator spends no memory on Apprise.
"""

import json
import logging
import mimetypes
import os
import re
import signal
import socket
import sys
import zoneinfo
from pathlib import Path
from typing import Any

import apprise
from apprise.conversion import convert_between
from apprise.plugins import url_to_dict

_UNKNOWN_SERVICE = (
    "this is not the URL of a known service; check its start, such as tgram://, discord://, ntfys:// or"
    " mailtos://. For a webhook of your own, write jsons:// in place of https://"
)
_INCOMPLETE = (
    "{} cannot use this URL; a part is missing or mistyped, so compare it with docs/notifications.md"
)
_LOCAL_SERVICE = "this service acts on the coordinator's own host, which a fleet file may not do"
_NAMES_A_FILE = "this URL names a template or key file, which a fleet file may not do; remove that part"
_NOT_INSTALLED = "{} needs a Python package that Hashfleet does not install; choose another service"

_LOCAL_SCHEMES = {"blink1", "dbus", "gio", "glib", "gnome", "kde", "macosx", "qt", "syslog", "windows"}
# Long messages are truncated, because a service would refuse them at every try. The timeouts are longer than
# Apprise's 4 s, since a slow service would otherwise get each message twice.
_DEFAULT_ARGUMENTS = {"overflow": "truncate", "cto": 8, "rto": 20}
_FILE_ARGUMENTS = ("keyfile", "subfile", "pgp_key", "pgp_privkey")
_PROGRAM_EVENTS = {"os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.system", "subprocess.Popen"}
# These services render Markdown even in a message that is sent as plain text.
_ALWAYS_MARKDOWN = {"Discord", "Fluxer", "Guilded"}

# What Apprise logs about a failure, and our words for it. The first match wins.
_CAUSES = (
    (r"error=40[13]\b|\(53[045],", "refused the login; check the token or password in the URL"),
    (r"error=404\b", "answered with HTTP status 404; check the topic, chat or webhook in the URL"),
    (r"error=429\b", "is limiting messages (HTTP status 429)"),
    (r"error=([1-5]\d\d)\b", r"answered with HTTP status \1"),
    (r"resolve|not known|name resolution", "cannot be found; check its host name, and this host's network"),
    (r"Connection refused", "refused the connection; check its host and port"),
    (r"CERTIFICATE_VERIFY_FAILED", "has a certificate that cannot be trusted"),
    (r"timed out", "did not answer in time"),
    (r"Socket Exception|Connection error", "cannot be reached"),
)


class _Refused(Exception):
    """A URL cannot or may not be used."""


class _FailureLog(logging.Handler):
    """Collects Apprise's words about a failure. Its other debug lines quote the message, and are left out."""

    def __init__(self) -> None:
        super().__init__()
        self._text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING or str(record.msg).startswith("Socket Exception"):
            self._text += f"{record.getMessage()}\n"

    def cause(self) -> str:
        for pattern, words in _CAUSES:
            if found := re.search(pattern, self._text):
                return found.expand(words)
        return "did not take the message; check the URL"


def confine(*, may_connect: bool) -> None:
    """Forbid programs, local sockets, writing, and reading anything but Python's own files.

    `_service` refuses the URLs that are known to do these things. This covers the ones that are not known.
    """
    readable = [Path(each).resolve() for each in (*sys.path, *zoneinfo.TZPATH, *mimetypes.knownfiles) if each]
    sys.dont_write_bytecode = True

    def is_allowed(event: str, arguments: tuple[Any, ...]) -> bool:
        if event == "open" and not isinstance(arguments[0], int):
            path, writes = Path(os.fsdecode(arguments[0])).resolve(), arguments[2] & (os.O_WRONLY | os.O_RDWR)
            return not writes and any(map(path.is_relative_to, readable))
        if event in ("socket.connect", "socket.sendto"):
            return may_connect and arguments[0].family in (socket.AF_INET, socket.AF_INET6)
        return event not in _PROGRAM_EVENTS and (may_connect or event != "socket.getaddrinfo")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if not is_allowed(event, arguments):
            raise PermissionError(f"a notification may not use {event}")

    sys.addaudithook(audit)


def _service(url: str) -> Any:
    """Return Apprise's plugin for a URL. Raises _Refused."""
    scheme = url.partition("://")[0].lower()
    plugins = apprise.NotificationManager()  # type: ignore[no-untyped-call]
    if scheme in _LOCAL_SCHEMES:
        raise _Refused(_LOCAL_SERVICE)
    if scheme in plugins and not plugins[scheme].enabled:
        raise _Refused(_NOT_INSTALLED.format(plugins[scheme].service_name))
    try:
        arguments = url_to_dict(url)  # type: ignore[no-untyped-call]
    except Exception:
        arguments = None
    if not arguments:
        raise _Refused(
            _INCOMPLETE.format(plugins[scheme].service_name) if scheme in plugins else _UNKNOWN_SERVICE
        )
    if any(map(arguments.get, _FILE_ARGUMENTS)):
        raise _Refused(_NAMES_A_FILE)
    # Without images, a message makes nobody's phone fetch anything. A redirect is an address that the owner
    # did not give.
    asset = apprise.AppriseAsset(
        app_id="Hashfleet",
        app_desc="Hashfleet",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        image_path_mask=False,
        http_redirects=False,
        async_mode=False,
    )
    service = apprise.Apprise.instantiate(_DEFAULT_ARGUMENTS | arguments, asset)
    if service is None:
        name = plugins[arguments["schema"]].service_name
        raise _Refused(_NAMES_A_FILE if arguments.get("template") else _INCOMPLETE.format(name))
    # For some services a template is a name, and for others a file or web page whose content would be sent.
    if any(isinstance(each, apprise.AppriseAttachment) and len(each) for each in vars(service).values()):
        raise _Refused(_NAMES_A_FILE)
    return service


def _refusal(url: str) -> str:
    try:
        _service(url)
    except _Refused as error:
        return str(error)
    return ""


def send(url: str, title: str, body: str, tone: str) -> str:
    """Send one message. Return why that failed, or "" if the service took it."""
    try:
        service = _service(url)
    except _Refused as error:
        return str(error)
    plain = apprise.NotifyFormat.TEXT
    if service.service_name in _ALWAYS_MARKDOWN and service.resolve_format(plain) == plain:
        body = convert_between(plain, apprise.NotifyFormat.MARKDOWN, body)  # type: ignore[no-untyped-call]
    failures, log = _FailureLog(), logging.getLogger("apprise")
    log.addHandler(failures)
    log.setLevel(logging.DEBUG)
    sender = apprise.Apprise(service, asset=service.asset)
    is_sent = sender.notify(body, title, tone, body_format=plain)
    return "" if is_sent else f"{service.service_name} {failures.cause()}"


def main() -> None:
    request = json.load(sys.stdin)
    # This ends the process even if the coordinator has crashed and cannot.
    signal.alarm(request["deadline_s"])
    reply, sys.stdout = sys.stdout, sys.stderr
    confine(may_connect="send" in request)
    json.dump(send(**request["send"]) if "send" in request else list(map(_refusal, request["check"])), reply)
    reply.flush()


if __name__ == "__main__":
    main()
