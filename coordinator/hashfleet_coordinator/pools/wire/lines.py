"""JSON-RPC with one message a line, over TCP or TLS."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from typing import NoReturn

from hashfleet_coordinator.mining.pool_terms import Answer, Submission
from hashfleet_coordinator.pools.connection import Connection, PoolFailure, Session
from hashfleet_coordinator.pools.wire.messages import Notice, Reply, encode, parse_message
from hashfleet_coordinator.pools.wire.sockets import LONGEST_MESSAGE_BYTES, open_stream

Request = tuple[str, object]

_UNANSWERED_ADVICE = " without a word; check the algorithm, and whether this port wants stratum+ssl://"


class Conversation(ABC):
    """What a dialect says and understands. It does no I/O, so that any bytes can be tried on it."""

    # Set by a dialect once it knows a request that this pool takes as a keepalive.
    ping: Request | None = None

    def __init__(self, session: Session, write: Callable[[bytes], None]) -> None:
        self.session = session
        self.config = session.config
        self._write = write
        self._ids = count(1)
        self._waiting: dict[int | str | None, Callable[[Reply], None]] = {}

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def hear(self, notice: Notice) -> None: ...

    @abstractmethod
    def share_request(self, submission: Submission) -> Request: ...

    @abstractmethod
    def judge(self, reply: Reply) -> Answer: ...

    def send(self, message: object) -> None:
        self._write(encode(message) + b"\n")

    def ask(self, request: Request, on_reply: Callable[[Reply], None] | None = None) -> int:
        identifier = next(self._ids)
        if on_reply:
            self._waiting[identifier] = on_reply
        self.send({"id": identifier, "method": request[0], "params": request[1]})
        return identifier

    def forget(self, identifier: int) -> None:
        self._waiting.pop(identifier, None)

    def receive(self, line: bytes) -> None:
        if not line.strip():
            return
        message = parse_message(line)
        if isinstance(message, Notice):
            self.hear(message)
        elif on_reply := self._waiting.pop(message.id, None):
            on_reply(message)
        elif message.id is None and message.error:
            self.session.note("it reports an error", message.error)


class LineConnection(Connection):
    """Carries a conversation, and ends it when the pool stays silent after being asked something."""

    _writer: asyncio.StreamWriter

    def __init__(self, dialect: type[Conversation], session: Session) -> None:
        super().__init__(session)
        self._conversation = dialect(session, self._write)
        self._loop = asyncio.get_running_loop()
        self._silence: asyncio.TimerHandle | None = None
        self._next_ping: asyncio.TimerHandle | None = None
        self._pinged = self._answers_pings = False
        self._blocks_in_flight = 0

    async def serve(self) -> NoReturn:
        async with open_stream(self.session) as (reader, self._writer):
            try:
                self._conversation.start()
                line = await _read_line(reader, _UNANSWERED_ADVICE)
                while True:
                    self._conversation.receive(line)
                    self._heard()
                    # A flood of buffered lines must not hold the event loop.
                    await asyncio.sleep(0)
                    line = await _read_line(reader)
            finally:
                self._stop_timers()

    async def send_share(self, submission: Submission) -> Answer:
        reply: asyncio.Future[Reply] = self._loop.create_future()

        def replied(message: Reply) -> None:
            if not reply.done():
                reply.set_result(message)

        identifier = self._conversation.ask(self._conversation.share_request(submission), replied)
        self._blocks_in_flight += submission.is_block
        if submission.is_block:
            # A pool hands a block to its node before it reads on, which can take seconds.
            self._stop_timers()
        elif not self._blocks_in_flight:
            self._expect_anything(self.session.timing.silence_s, "a share")
        try:
            return self._conversation.judge(await reply)
        finally:
            self._conversation.forget(identifier)
            self._blocks_in_flight -= submission.is_block
            if submission.is_block and reply.cancelled():
                self._ping()

    def _write(self, data: bytes) -> None:
        if self._writer.transport.get_write_buffer_size() > 16 * LONGEST_MESSAGE_BYTES:
            raise PoolFailure("the pool has stopped reading")
        if not self._writer.is_closing():
            self._writer.write(data)

    def _heard(self) -> None:
        self._stop_timers()
        if self._conversation.ping and not self._pinged:
            # The first ping has no deadline. It finds out whether this pool answers them.
            self._pinged = True
            self._conversation.ask(self._conversation.ping, self._ping_answered)
        self._next_ping = self._loop.call_later(self.session.timing.ping_after_s, self._ping)

    def _ping_answered(self, _: Reply) -> None:
        self._answers_pings = True

    def _ping(self) -> None:
        ping = self._conversation.ping
        if ping and self._answers_pings and not (self._blocks_in_flight or self._writer.is_closing()):
            self._expect_anything(self.session.timing.pong_s, "a keepalive")
            self._conversation.ask(ping)

    def _expect_anything(self, within_s: float, after: str) -> None:
        due = self._loop.time() + within_s
        if self._silence:
            if self._silence.when() <= due:
                return
            self._silence.cancel()
        failure = PoolFailure(f"the pool sent nothing for {within_s:g} s after {after}")
        self._silence = self._loop.call_later(within_s, self.session.fail, failure)

    def _stop_timers(self) -> None:
        for timer in (self._silence, self._next_ping):
            if timer:
                timer.cancel()
        self._silence = self._next_ping = None


async def _read_line(reader: asyncio.StreamReader, advice: str = "") -> bytes:
    try:
        return await reader.readuntil()
    except (asyncio.IncompleteReadError, ConnectionResetError):
        raise PoolFailure(f"the pool closed the connection{advice}") from None
    except asyncio.LimitOverrunError:
        raise ValueError(f"a line is over the limit of {LONGEST_MESSAGE_BYTES // 1024} KiB") from None
