"""The agent's end of its local socket, which answers `hashfleet status`, `pause` and `resume`."""

import asyncio
import math
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from google.protobuf.message import DecodeError

from hashfleet_agent.host import Host
from hashfleet_agent.local.client import TIMEOUT_S, peer_of, socket_prefix
from hashfleet_agent.local.pauses import LocalPauses, may_pause
from hashfleet_agent.options import AgentOptions
from hashfleet_agent.supervision.supervisor import DeviceSupervisor
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_MINING
from hashfleet_proto.v1.local_pb2 import LocalDevice, LocalReply, LocalRequest

_MAX_REQUEST_BYTES = 1024
# Any user can connect, so none may use up the descriptors that the agent needs for its workers.
_MAX_CONNECTIONS = 32
_LONGEST_TIMED_PAUSE_S = 101 * 365 * 86400


@asynccontextmanager
async def serving_locally(host: Host, options: AgentOptions) -> AsyncIterator[None]:
    """Put any stored pause in force, and answer the host's users until the block ends."""
    with closing(LocalPauses(options.state_dir, host.hardware.pause)) as pauses:
        responder = Responder(host, options.name, pauses)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"\0{socket_prefix()}{secrets.token_hex(8)}")
        with closing(await asyncio.start_unix_server(responder.serve, sock=listener)):
            yield


class Responder:
    """Answers one request on each connection."""

    def __init__(self, host: Host, name: str, pauses: LocalPauses) -> None:
        self._host = host
        self._name = name
        self._pauses = pauses
        self._started_at = time.monotonic()
        self._connections = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections += 1
        try:
            with suppress(OSError, DecodeError):
                async with asyncio.timeout(TIMEOUT_S):
                    if self._connections <= _MAX_CONNECTIONS and (request := await _read(reader)) is not None:
                        _, uid = peer_of(writer.get_extra_info("socket"))
                        writer.write(self.answer(request, uid).SerializeToString())
                    writer.close()
                    await writer.wait_closed()
        finally:
            self._connections -= 1
            writer.transport.abort()

    def answer(self, request: LocalRequest, uid: int) -> LocalReply:
        refusal = self._change(request, uid) if request.WhichOneof("change") else ""
        return LocalReply(
            refusal=refusal,
            agent=self._name,
            version=VERSION,
            uptime_s=time.monotonic() - self._started_at,
            has_searched=self._host.has_searched,
            devices=[self._describe(each) for _, each in sorted(self._host.supervisors.items())],
            pause_reason=self._pauses.reason,
        )

    def _change(self, request: LocalRequest, uid: int) -> str:
        """Make the change, or return why not."""
        if not may_pause(uid):
            return "a service's account cannot pause or resume mining; run this as yourself, or with sudo"
        if request.HasField("resume"):
            self._pauses.resume(uid)
        elif 0 < request.pause_s < _LONGEST_TIMED_PAUSE_S or request.pause_s == math.inf:
            self._pauses.pause(uid, request.pause_s)
        else:
            return "a pause lasts longer than 0 s, and at most 100 years"
        return ""

    def _describe(self, supervisor: DeviceSupervisor) -> LocalDevice:
        supervisor.reconcile()
        status, worker, outbox = supervisor.status.peek(), supervisor.slot.worker, self._host.outbox
        is_mining = status.state == DEVICE_STATE_MINING
        return LocalDevice(
            address=supervisor.address,
            model=supervisor.slot.device.info().model,
            state=status.state,
            reason=status.reason,
            algorithm=status.algorithm,
            unit=ALGORITHMS[status.algorithm].unit if status.algorithm else "",
            rate=worker.speed.rate if is_mining and worker and worker.speed else 0,
            telemetry=supervisor.hardware.telemetry,
            shares_found=outbox.shares_found[supervisor.address],
            shares=outbox.verdicts.get(supervisor.address),
            is_in_use=bool(supervisor.hardware.poller.workers),
        )


async def _read(reader: asyncio.StreamReader) -> LocalRequest | None:
    """Read a request to its end. Return None for one that is too long."""
    try:
        await reader.readexactly(_MAX_REQUEST_BYTES)
    except asyncio.IncompleteReadError as ended:
        return LocalRequest.FromString(ended.partial)
    return None
