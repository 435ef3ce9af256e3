"""Reaches the targets. Each function returns why it failed, or "", in words that hold no part of a URL."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_proto.protocol import VERSION

if TYPE_CHECKING:
    import httpx

DEADLINE_S = 30

_CHILD = (sys.executable, "-P", "-m", "hashfleet_coordinator.notifications.apprise_child")
# The child gets no other variable, since some services take a login from the environment.
_PASSED_VARIABLES = ("PYTHON", "LD_LIBRARY_PATH", "LANG", "LC_", "TZ", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


def _child_environment() -> dict[str, str]:
    passed = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_VARIABLES)}
    # Otherwise the requests library would add the passwords in ~/.netrc.
    return passed | {"NETRC": os.devnull}


def refusals_of(urls: tuple[str, ...]) -> tuple[str, ...]:
    """Return why each Apprise URL cannot be used. This blocks, and contacts nothing."""
    # If the check itself fails, the file is accepted. Every send checks its URL again.
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        return _checked(urls) if urls else ()
    return ("",) * len(urls)


@lru_cache(maxsize=4)
def _checked(urls: tuple[str, ...]) -> tuple[str, ...]:
    request = json.dumps({"check": urls, "deadline_s": DEADLINE_S}).encode()
    child = subprocess.run(_CHILD, input=request, capture_output=True, env=_child_environment(), check=True)
    return tuple(json.loads(child.stdout))


async def send(url: str, title: str, body: str, tone: str, deadline_s: int = DEADLINE_S) -> str:
    """Send one message through Apprise."""
    message = {"url": url, "title": title, "body": body, "tone": tone}
    request = json.dumps({"send": message, "deadline_s": deadline_s + 1}).encode()
    try:
        # Starting a process blocks. Its own session keeps Ctrl-C from ending it in mid-send.
        child = await asyncio.to_thread(
            subprocess.Popen,
            _CHILD,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_child_environment(),
            start_new_session=True,
        )
    except OSError as error:
        return f"the coordinator cannot start a process to send it ({error.strerror})"
    try:
        async with asyncio.timeout(deadline_s):
            reply, _ = await in_daemon_thread(lambda: child.communicate(request))
        return str(json.loads(reply))
    except TimeoutError:
        return f"it did not answer within {deadline_s} s"
    except ValueError:
        return f"the process that sends it ended with status {child.returncode}"
    finally:
        child.kill()


def _web_client() -> "httpx.AsyncClient":
    """Make an HTTP client. Importing it and loading the trusted certificates both block."""
    import httpx

    # These log each address that they call.
    for name in ("httpx", "httpcore"):
        logging.getLogger(name).setLevel(logging.WARNING)
    return httpx.AsyncClient(headers={"User-Agent": f"hashfleet/{VERSION}"}, timeout=None, trust_env=False)


async def call_heartbeat(url: str, deadline_s: float = DEADLINE_S) -> str:
    """Send a GET to a web address. A redirect is not followed, and the reply's body is not read."""
    client = await asyncio.to_thread(_web_client)
    try:
        async with asyncio.timeout(deadline_s), client, client.stream("GET", url) as response:
            return "" if response.is_success else f"it answered with HTTP status {response.status_code}"
    except TimeoutError:
        return f"it did not answer within {deadline_s:g} s"
    except Exception as error:
        # The error's own text may quote the address.
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "it has a certificate that cannot be trusted"
        return "it cannot be reached; check its address, and this host's network"
