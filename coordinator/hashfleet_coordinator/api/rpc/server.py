"""The gRPC server and its listener."""

import asyncio
import errno
import logging
import os
import resource

import grpc

from hashfleet_coordinator.api.rpc.guard import Guard
from hashfleet_coordinator.auth.authority import Authority, server_credentials
from hashfleet_coordinator.auth.tokens import TokenStore
from hashfleet_coordinator.listening import bind, cannot_listen
from hashfleet_proto.channels import Address
from hashfleet_proto.protocol import MAX_REQUEST_BYTES

log = logging.getLogger(__name__)

_OPEN_FILES_INTERVAL_S = 2
_NEARLY_FULL = 0.9
_PENDING_CALLS = 20_000
_IDLE_CONNECTION_MS = 10_000
SERVER_OPTIONS = (
    # With port reuse on, a second coordinator would silently share the port.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # Each connection keeps a buffer of this size. The default of 16 kB is far more than an agent is sent.
    ("grpc.tsi.max_frame_size", 4096),
    # Channelz keeps debugging records for each connection, and nothing here serves them.
    ("grpc.enable_channelz", 0),
    # With gRPC's default limits, some agents are refused when a large fleet reconnects all at once.
    ("grpc.server.max_pending_requests", _PENDING_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _PENDING_CALLS),
    # Close idle connections. Ending a stream leaves its connection open, and a host that lost power never
    # closes it.
    ("grpc.max_connection_idle_ms", _IDLE_CONNECTION_MS),
    # Let agents ping as often as they like. A stalled stream is found by its silence instead.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_permit_without_calls", 1),
)


def create_server(
    listen: Address, authority: Authority, tokens: TokenStore
) -> tuple[grpc.aio.Server, Address]:
    """Return a server that is bound but not started, and its address with any port 0 filled in."""
    # Bind the port ourselves to learn the cause, which gRPC does not report.
    bind(listen, "--listen").close()
    server = grpc.aio.server(interceptors=[Guard(tokens)], options=SERVER_OPTIONS)
    try:
        port = server.add_secure_port(str(listen), server_credentials(authority))
    except RuntimeError:
        raise cannot_listen(listen, "--listen", "the address cannot be bound") from None
    return server, listen._replace(port=port)


async def watch_open_files() -> None:
    """Warn when the process nears its limit on open files, at which gRPC silently turns agents away."""
    has_warned = False
    while True:
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        try:
            in_use = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        except OSError as error:
            in_use = limit if error.errno in (errno.EMFILE, errno.ENFILE) else 0
        if in_use >= _NEARLY_FULL * limit > 0 and not has_warned:
            has_warned = True
            log.warning(
                "%d open files are in use, and the limit is %d. Each agent needs one, and at the limit nobody"
                " can connect; raise it with `ulimit -n`, or LimitNOFILE in a systemd unit",
                in_use,
                limit,
            )
        has_warned &= in_use > limit / 2
        await asyncio.sleep(_OPEN_FILES_INTERVAL_S)
