"""JSON-RPC with one message a line, over TCP or TLS."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import NoReturn

from hashfleet_coordinator.mining.pool_terms import Answer, DisconnectCause, PoolState, Submission
from hashfleet_coordinator.pools.connection import (
    USER_AGENT,
    DialectConnection,
    PoolFailure,
    Redirect,
    Refusal,
    Session,
)
from hashfleet_coordinator.pools.urls import Scheme, parse_host
from hashfleet_coordinator.pools.wire.messages import (
    Notice,
    Reply,
    as_name,
    as_number,
    as_whole,
    encode,
    parse_message,
)
from hashfleet_coordinator.pools.wire.sockets import LIMIT_ADVICE, LONGEST_MESSAGE_BYTES, open_stream

Request = tuple[str, object]

MOST_STRAY_LINES = 100
_LONGEST_RECONNECT_WAIT_S = 60
# Past this many connections to one pool, each is pinged less often. dcrpool drops one after 30 s of silence.
_CONNECTIONS_AT_FULL_PING_RATE = 100
_LONGEST_PING_INTERVAL_S = 20

_FULL_WORDS = re.compile(
    r"too many (connections|workers|miners|clients)|(connection|worker)s? limit|(pool|server) is full"
    r"|max(imum)?\b.{0,12}\b(connections|workers)",
    re.IGNORECASE,
)
_BUSY_WORDS = re.compile(
    r"try again|temporar|busy|overload|maintenance|unavailable|not ready|internal (server )?error"
    r"|syncing|not sync|no (job|work|block template)|limit reached",
    re.IGNORECASE,
)
_UNKNOWN_METHOD_WORDS = re.compile(
    r"(unknown|unsupported|invalid) (method|request)|method not", re.IGNORECASE
)


class Conversation(ABC):
    """What a dialect says and understands. It does no I/O, so tests can try any bytes on it."""

    default_user_agent = USER_AGENT
    # A dialect sets this once it knows a request that this pool takes as a keepalive.
    ping: Request | None = None
    has_sent_login = is_logged_in = False

    def __init__(self, session: Session, write: Callable[[bytes], None]) -> None:
        self.session = session
        self.config = session.config
        self.user_agent = self.config.user_agent or self.default_user_agent
        self.algorithm_advice = f"check that the pool's algorithm is {self.config.algorithm.name}"
        self._write = write
        self._ids = count(1)
        self._last_id = 0
        self._waiting: dict[int | str | None, Callable[[Reply], None]] = {}
        self._stray_lines = 0

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def share_request(self, submission: Submission) -> Request: ...

    def judge(self, reply: Reply) -> Answer:
        return reply.as_answer()

    def hear(self, notice: Notice) -> None:
        """Handle the methods that any pool may call. Each dialect adds its own."""
        params = notice.params if isinstance(notice.params, list) else []
        match notice.method:
            case "mining.ping" | "client.ping" | "ping" if notice.id is not None:
                self.send({"id": notice.id, "result": "pong", "error": None})
            case "client.get_version" | "mining.get_version" if notice.id is not None:
                self.send({"id": notice.id, "result": self.user_agent, "error": None})
            case "client.show_message" if params and isinstance(params[0], str):
                self.session.note("it says", params[0])
            case "client.reconnect" | "mining.reconnect":
                self._reconnect(params)

    def send(self, message: object) -> None:
        self._write(encode(message) + b"\n")

    def ask(self, request: Request, on_reply: Callable[[Reply], None] | None = None) -> int:
        identifier = self._last_id = next(self._ids)
        if on_reply:
            self._waiting[identifier] = on_reply
        self.send({"id": identifier, "method": request[0], "params": request[1]})
        return identifier

    def log_in(self, request: Request, on_accepted: Callable[[Reply], None]) -> None:
        def replied(reply: Reply) -> None:
            if not reply.is_success:
                raise self.refusal(reply, "the login", "user and password")
            self.is_logged_in = True
            self.session.awaiting("a job after the login", self.algorithm_advice)
            on_accepted(reply)

        self.has_sent_login = True
        self.session.awaiting(
            "the reply to the login", f"{self.algorithm_advice}, and check user", DisconnectCause.LOGIN_FAILED
        )
        self.ask(request, replied)

    def refusal(self, reply: Reply, step: str, keys: str) -> PoolFailure:
        """Return the failure for a refused handshake step. `keys` names the settings that may be wrong."""
        words = reply.words or "no reason"
        if _FULL_WORDS.search(words):
            reason = f"the pool takes no more connections: {words}"
            return PoolFailure(reason, cause=DisconnectCause.TURNED_AWAY)
        if _BUSY_WORDS.search(words):
            return PoolFailure(f"the pool cannot take {step} just now: {words}")
        if _UNKNOWN_METHOD_WORDS.search(words):
            return Refusal(f"the pool speaks another protocol ({self.algorithm_advice}): {words}")
        algorithm = (
            ""
            if self.session.memory.has_worked
            else f", and that its algorithm is {self.config.algorithm.name}"
        )
        return Refusal(f"the pool refused {step} (check {keys}{algorithm}): {words}")

    def forget(self, identifier: int) -> None:
        self._waiting.pop(identifier, None)

    def receive(self, line: bytes) -> bool:
        """Handle one line. Return False if it held no message."""
        try:
            message = parse_message(line)
        except ValueError:
            self._skip(line)
            return False
        self._stray_lines = 0
        if isinstance(message, Notice):
            self.hear(message)
            return True
        was_logged_in = self.is_logged_in
        if on_reply := self._waiting.pop(self._request_for(message), None):
            on_reply(message)
        elif message.id is None and message.error:
            self.session.note("it reports an error", message.error)
        if was_logged_in and message.means_logged_out:
            reason = f"the pool forgot the login: {message.words}"
            raise PoolFailure(reason, PoolState.CONNECTING, DisconnectCause.RENEWAL)
        return True

    def _request_for(self, reply: Reply) -> int | str | None:
        """Return the id of the request that a reply answers.

        Some pools reply with no id or a wrong one. Such a reply is accepted if only one request is waiting.
        """
        is_ours = isinstance(reply.id, int) and 0 < reply.id <= self._last_id
        is_verdict = isinstance(reply.result, bool)
        is_handshake_reply = not self.is_logged_in and (reply.result is not None or reply.error)
        if not is_ours and len(self._waiting) == 1 and (is_verdict or is_handshake_reply):
            return next(iter(self._waiting))
        return reply.id

    def _skip(self, line: bytes) -> None:
        if not (text := line.decode(errors="replace").strip()):
            return
        if text.startswith("HTTP/1.") and not self.session.memory.has_worked:
            raise PoolFailure(
                "this port answers in HTTP, so it is not a pool's stratum port; check the port, and for a"
                " Decred node use wss://, or ws:// if it runs with --notls"
            )
        self._stray_lines += 1
        if self._stray_lines > MOST_STRAY_LINES:
            raise ValueError(f"over {MOST_STRAY_LINES} lines in a row were not JSON messages")
        self.session.note("skipped a line that is not a JSON message", text)

    def _reconnect(self, params: list[object]) -> None:
        host, port, wait = [*params, None, None, None][:3]
        url = self.session.url
        if host:
            url = replace(url, host=parse_host(as_name(host, "client.reconnect's host")))
        if port and as_number(port) != 0:
            url = replace(url, port=as_whole(port, "client.reconnect's port", range(1, 1 << 16)))
        if url.host not in (self.config.url.host, *self.config.reconnect_hosts):
            self.session.note("ignored a request to reconnect", f"{url.host} is not in reconnect_hosts")
            return
        wait_s = as_number(wait) or 0
        raise Redirect(url, min(wait_s, _LONGEST_RECONNECT_WAIT_S) if wait_s > 0 else 0)


class LineConnection(DialectConnection):
    """A socket that carries a conversation. It fails when the pool stays silent after a request."""

    _writer: asyncio.StreamWriter

    def __init__(self, dialect: type[Conversation], session: Session) -> None:
        super().__init__(session)
        self._conversation = dialect(session, self._write)
        self._loop = asyncio.get_running_loop()
        self._silence: asyncio.TimerHandle | None = None
        self._next_ping: asyncio.TimerHandle | None = None
        self._pinged = self._answers_pings = self._has_heard = False
        self._blocks_in_flight = 0

    async def serve(self) -> NoReturn:
        async with open_stream(self.session) as (reader, self._writer):
            try:
                self._conversation.start()
                while True:
                    if self._conversation.receive(await self._read_line(reader)):
                        self._heard()
                    # Yield, so that a flood of buffered lines cannot block the event loop.
                    await asyncio.sleep(0)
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
            # Suspend the silence timers. A pool stops reading while it hands a block to its node, which can
            # take seconds.
            self._stop_timers()
        elif not self._blocks_in_flight:
            self._expect_anything(self.session.timeouts.silence_s, "a share")
        try:
            return self._conversation.judge(await reply)
        finally:
            self._conversation.forget(identifier)
            self._blocks_in_flight -= submission.is_block
            if submission.is_block and reply.cancelled():
                self._ping()

    async def _read_line(self, reader: asyncio.StreamReader) -> bytes:
        try:
            return await reader.readuntil()
        except asyncio.IncompleteReadError as error:
            # A pool's last words, such as a refusal, may lack their newline.
            if error.partial:
                return error.partial
            raise self._explain_hang_up() from None
        except ConnectionError:
            raise self._explain_hang_up() from None
        except asyncio.LimitOverrunError:
            raise ValueError(f"a line is over the limit of {LONGEST_MESSAGE_BYTES // 1024} KiB") from None

    def _explain_hang_up(self) -> PoolFailure:
        conversation, session = self._conversation, self.session
        if session.has_had_job:
            return PoolFailure("the pool closed the connection", cause=DisconnectCause.HANG_UP)
        checks = ["user and password"] if conversation.has_sent_login else []
        if not self._has_heard:
            checks.append(LIMIT_ADVICE)
        if not session.memory.has_worked:
            checks.append(f"that its algorithm is {session.config.algorithm.name}")
            if not self._has_heard and session.url.scheme is Scheme.TCP:
                checks.append("whether this port wants stratum+ssl://")
        when = "at the login" if self._has_heard else "without a word"
        return PoolFailure(
            f"the pool closed the connection {when}; check {', and '.join(checks or ['user_agent'])}",
            cause=DisconnectCause.LOGIN_FAILED if self._has_heard else DisconnectCause.TURNED_AWAY,
        )

    def _write(self, data: bytes) -> None:
        if self._writer.transport.get_write_buffer_size() > 16 * LONGEST_MESSAGE_BYTES:
            raise PoolFailure("the pool has stopped reading")
        if not self._writer.is_closing():
            self._writer.write(data)

    def _heard(self) -> None:
        self._has_heard = True
        self._stop_timers()
        if self._conversation.ping and not self._pinged:
            # The first ping has no deadline, because it only tests whether this pool answers pings.
            self._pinged = True
            self._conversation.ask(self._conversation.ping, self._ping_answered)
        if self._conversation.ping:
            usual_s = self.session.timeouts.ping_after_s
            slowed_s = usual_s * self.session.memory.open_clients / _CONNECTIONS_AT_FULL_PING_RATE
            after_s = max(usual_s, min(slowed_s, _LONGEST_PING_INTERVAL_S))
            self._next_ping = self._loop.call_later(after_s, self._ping)

    def _ping_answered(self, _: Reply) -> None:
        self._answers_pings = True

    def _ping(self) -> None:
        ping = self._conversation.ping
        if ping and self._answers_pings and not (self._blocks_in_flight or self._writer.is_closing()):
            self._expect_anything(self.session.timeouts.pong_s, "a keepalive")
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
