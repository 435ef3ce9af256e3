"""Finding the agents that run on this host, and sending them requests.

An agent listens on an abstract Unix socket. Such a socket has no file, so it works under a read-only /run and
vanishes with its process, and the kernel tells each end which user is at the other. Its name ends in a random
part, so that nobody can take the name first. Clients find it in the kernel's list of sockets.
"""

import hashlib
import re
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from hashfleet_agent.errors import AgentError
from hashfleet_agent.hardware.locks import lock_folder
from hashfleet_proto.v1.local_pb2 import LocalReply, LocalRequest

TIMEOUT_S = 5.0
_MAX_REPLY_BYTES = 1 << 20
# struct ucred: process, user and group.
_CREDENTIALS = struct.Struct("iII")


class LocalAgent(NamedTuple):
    """One agent's reply, and the process that gave it."""

    pid: int
    uid: int
    reply: LocalReply


def socket_prefix() -> str:
    """Return how the sockets' names begin. As with holds, agents with another lock folder are not reached."""
    return f"hashfleet-agent/{hashlib.sha256(bytes(lock_folder())).hexdigest()[:16]}/"


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Return the process id and the user id at the other end of a Unix socket."""
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(packed)
    return pid, uid


def ask_agents(request: LocalRequest) -> list[LocalAgent]:
    """Send a request to every agent on this host. Raises AgentError if one is there and does not answer."""
    agents, failures = [], []
    for name in _socket_names():
        try:
            agents.append(_ask(name, request))
        except (ConnectionRefusedError, FileNotFoundError):
            # That agent has just stopped.
            continue
        except (OSError, DecodeError) as error:
            failures.append(error)
    # Raise only after asking every agent, so that a hung agent cannot keep the others from pausing.
    if failures:
        raise AgentError(f"an agent on this host does not answer ({failures[0]}); see its log, or restart it")
    return sorted(agents, key=lambda agent: agent.reply.agent)


def _socket_names() -> set[str]:
    try:
        sockets = Path("/proc/net/unix").read_text(errors="replace")
    except OSError as error:
        raise AgentError(f"cannot look for an agent in /proc/net/unix: {error.strerror}") from None
    return set(re.findall(f" @({socket_prefix()}[0-9a-f]+)$", sockets, re.MULTILINE))


def _ask(name: str, request: LocalRequest) -> LocalAgent:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT_S)
        connection.connect(f"\0{name}")
        connection.sendall(request.SerializeToString())
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as stream:
            reply = LocalReply.FromString(stream.read(_MAX_REPLY_BYTES))
        if not reply.agent:
            raise ConnectionResetError("it closed the connection")
        return LocalAgent(*peer_of(connection), reply)
