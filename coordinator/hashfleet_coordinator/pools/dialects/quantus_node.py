"""A Quantus node's external-miner protocol, over QUIC. Some pools speak it too."""

import asyncio
import socket
import ssl
from typing import Any, NoReturn

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from cryptography.hazmat.primitives.serialization import Encoding

from hashfleet_coordinator.mining.pool_terms import Answer, DisconnectCause, PoolJob, Submission, Verdict
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.pools.connection import DialectConnection, PoolFailure, Refusal
from hashfleet_coordinator.pools.wire.messages import (
    as_bytes,
    as_id,
    as_object,
    as_whole,
    decode_object,
    encode,
)
from hashfleet_coordinator.pools.wire.sockets import LIMIT_ADVICE, check_pin
from hashfleet_kernels.quantus import QUANTUS, WHOLE_NONCE, quantus_work, target_for_difficulty

ALPN = "quantus-miner/2"
DEFAULT_PORT = 9833
LONGEST_FRAME_BYTES = 1024
_LENGTH_BYTES = 4
_STREAM = 0


def take_frames(buffer: bytearray) -> list[dict[str, Any]]:
    """Remove the whole frames from `buffer`, and decode them."""
    frames = []
    while len(buffer) >= _LENGTH_BYTES:
        length = int.from_bytes(buffer[:_LENGTH_BYTES])
        if length > LONGEST_FRAME_BYTES:
            raise ValueError(f"a frame is over the limit of {LONGEST_FRAME_BYTES} bytes")
        if len(buffer) < (end := _LENGTH_BYTES + length):
            break
        frames.append(decode_object(bytes(buffer[_LENGTH_BYTES:end])))
        del buffer[:end]
    return frames


def read_job(value: object, config: PoolConfig) -> PoolJob:
    job = as_object(value, "a job")
    difficulty = as_whole(job.get("difficulty"), "the difficulty", range(1, 2**QUANTUS.hash_bits))
    target = target_for_difficulty(difficulty)
    # A node takes its token as the password. A pool takes a user instead, and sends a share difficulty.
    solo = bool(config.password)
    return PoolJob(
        pool_job_id=as_id(job.get("job_id"), "the job id"),
        algorithm=QUANTUS,
        work=quantus_work(as_bytes(job.get("mining_hash"), "the mining hash")),
        target=target,
        block_target=target if solo else None,
        clean=True,
        max_age_s=config.job_age_limit_s,
        solo=solo,
    )


class _Endpoint(QuicConnectionProtocol):
    """A QUIC endpoint that queues its events. Its idle timeout notices a node that stops answering."""

    def __init__(self, quic: QuicConnection) -> None:
        super().__init__(quic)
        self.events: asyncio.Queue[events.QuicEvent | Exception] = asyncio.Queue()

    def quic_event_received(self, event: events.QuicEvent) -> None:
        self.events.put_nowait(event)

    def error_received(self, error: Exception) -> None:
        if isinstance(error, ConnectionRefusedError):
            self.events.put_nowait(error)

    def connection_lost(self, error: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()

    def send_frame(self, message: object) -> None:
        # Send the frame in one write, since the node can lose a frame that arrives in parts.
        body = encode(message)
        self.quic_connection.send_stream_data(_STREAM, len(body).to_bytes(_LENGTH_BYTES) + body)
        self.transmit()


class QuantusNode(DialectConnection):
    _endpoint: _Endpoint

    @property
    def _ping_every_s(self) -> float:
        return self.session.timeouts.ping_after_s / 2

    async def serve(self) -> NoReturn:
        loop, url = asyncio.get_running_loop(), self.session.url
        found = await loop.getaddrinfo(url.host, url.port or DEFAULT_PORT, type=socket.SOCK_DGRAM)
        # Prefer IPv4, since a node listens only on IPv4.
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        configuration = QuicConfiguration(
            alpn_protocols=[ALPN],
            server_name="localhost",
            verify_mode=ssl.CERT_NONE,
            # The first unanswered ping restarts this timer.
            idle_timeout=self.session.timeouts.silence_s - self._ping_every_s,
        )
        transport, self._endpoint = await loop.create_datagram_endpoint(
            lambda: _Endpoint(QuicConnection(configuration=configuration)),
            remote_addr=(str(address[0]), int(address[1])),
            family=family,
        )
        try:
            self._endpoint.connect(address)
            await self._log_in()
            await self._follow_jobs()
        finally:
            self._endpoint.close()
            transport.close()

    async def send_share(self, submission: Submission) -> Answer:
        nonce = WHOLE_NONCE.read(submission.proof.header)
        result = {"status": "completed", "job_id": submission.job.pool_job_id, "work": nonce.hex()}
        unused = {"nonce": f"{int.from_bytes(nonce):x}", "hash_count": 0, "elapsed_time": 0.0}
        self._endpoint.send_frame({"JobResult": result | unused})
        return Answer(Verdict.SUBMITTED)

    async def _log_in(self) -> None:
        config = self.session.config
        while not isinstance(event := await self._next_event(), events.HandshakeCompleted):
            pass
        leaf = b"".join(each.public_bytes(Encoding.DER) for each in event.peer_certificates[:1])
        check_pin(leaf, config.cert_sha256)
        self._endpoint.send_frame({"Ready": {"token": config.password or self.session.user}})
        self.session.awaiting("a job after the login", "the node may be syncing, or have no peers")

    async def _follow_jobs(self) -> NoReturn:
        buffer = bytearray()
        while True:
            try:
                async with asyncio.timeout(self._ping_every_s):
                    event = await self._next_event()
            except TimeoutError:
                self._endpoint.quic_connection.send_ping(0)
                self._endpoint.transmit()
                continue
            if isinstance(event, events.StreamDataReceived) and event.stream_id == _STREAM:
                buffer += event.data
                for frame in take_frames(buffer):
                    if "NewJob" in frame:
                        self.session.announce(read_job(frame["NewJob"], self.session.config))
                if event.end_stream:
                    raise self._hang_up("the node closed its stream")

    async def _next_event(self) -> events.QuicEvent:
        match event := await self._endpoint.events.get():
            case Exception():
                raise event
            case events.ConnectionTerminated(reason_phrase="auth failed"):
                advice = "copy its miner-auth-token again" if self.session.config.password else "check user"
                raise Refusal(f"the node refused the token (auth failed); {advice}")
            case events.ConnectionTerminated(reason_phrase="Idle timeout"):
                raise PoolFailure("the node does not answer; check that its UDP port can be reached")
            case events.ConnectionTerminated():
                raise self._hang_up(
                    f"the node closed the connection: {event.reason_phrase or event.error_code}"
                )
            case events.StreamReset() | events.StopSendingReceived():
                raise self._hang_up("the node closed its stream")
        return event

    def _hang_up(self, reason: str) -> PoolFailure:
        if self.session.has_had_job:
            return PoolFailure(reason, cause=DisconnectCause.HANG_UP)
        key = "password" if self.session.config.password else "user"
        return PoolFailure(f"{reason}; check {key}, and {LIMIT_ADVICE}", cause=DisconnectCause.TURNED_AWAY)


CONNECTION = QuantusNode
