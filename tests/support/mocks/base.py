"""The shape that every mock shares.

Use `async with mock:` on an event loop, or `with running(mock):` in a synchronous test. Mocks check shares
with the kernels' verifiers, and build headers without any of the coordinator's code.
"""

import asyncio
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from itertools import count
from random import Random

from tests.support.mocks.certificates import Identity


def on_loop(method):
    """Let any thread call a control method, which has run when it returns."""

    @wraps(method)
    def call(self, *arguments, **keywords):
        async def run():
            return method(self, *arguments, **keywords)

        if threading.current_thread() is self.thread:
            return method(self, *arguments, **keywords)
        return asyncio.run_coroutine_threadsafe(run(), self.loop).result()

    return call


@contextmanager
def running(server):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(server.__aexit__(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Server:
    """A loopback listener, on TCP unless `listen` is replaced. Set `port` to start on a chosen one."""

    port = 0
    identity = None

    async def __aenter__(self):
        self.loop, self.thread = asyncio.get_running_loop(), threading.current_thread()
        self._handlers = set()
        self._server = await self.listen()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.hang_up()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    async def listen(self):
        context = self.identity and self.identity.server_context()
        server = await asyncio.start_server(self._accept, "127.0.0.1", self.port, ssl=context)
        self.port = server.sockets[0].getsockname()[1]
        return server

    @on_loop
    def hang_up(self):
        for handler in self._handlers:
            handler.cancel()

    async def _accept(self, reader, writer):
        self._handlers.add(handler := asyncio.current_task())
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                await self.serve(reader, writer)
        finally:
            self._handlers.discard(handler)
            writer.close()


@dataclass(frozen=True)
class MockJob:
    id: str
    # The chain's part of the header.
    data: bytes
    target: int
    clean: bool = True


@dataclass(frozen=True)
class Share:
    job_id: str
    # "accepted", "stale", "duplicate", "low", "invalid" or "throttled".
    outcome: str
    header: bytes = b""
    solution: bytes = b""
    # The login of the connection that it came on, which is whom a pool credits.
    user: str = ""


class Mock(Server):
    """One share takes `share_work` hashes or solutions. `keys` are the fleet file's for this pool."""

    scheme = "stratum+tcp"
    user = "address.rig"
    data_bytes = 32
    # The jobs that still count after a clean one.
    jobs_kept = 0

    def __init__(self, algorithm, share_work=1, *, tls=False, seed=0):
        self.algorithm, self.share_work, self.rng = algorithm, share_work, Random(seed)
        self.identity = Identity() if tls else None
        self.clients, self.logins, self.shares, self.received, self.violations = [], [], [], [], []
        self.jobs, self._numbers, self._seen = {}, count(1), set()
        # Faults to switch on: words to refuse logins or shares with, and things to leave unsent.
        self.login_refusal = self.share_refusal = None
        # If any user is named here, only their logins are refused.
        self.refused_users = set()
        self.answers_logins = self.answers_shares = self.sends_jobs = True
        self._make_job(clean=True)

    @property
    def url(self):
        scheme = "stratum+ssl" if self.identity and self.scheme == "stratum+tcp" else self.scheme
        return f"{scheme}://127.0.0.1:{self.port}"

    @property
    def keys(self):
        pin = {"cert_sha256": self.identity.pin} if self.identity else {}
        return {"algorithm": self.algorithm.name, "url": self.url, **self.credentials(), **pin}

    @property
    def accepted(self):
        return [share for share in self.shares if share.outcome == "accepted"]

    @property
    def faults(self):
        """What a correct miner never causes.

        A stale share is only bad luck. So is a throttled one, since delays can bunch well-paced shares.
        """
        blameless = ("accepted", "stale", "throttled")
        return self.violations + [each for each in self.shares if each.outcome not in blameless]

    @property
    def throttled(self):
        return [each for each in self.shares if each.outcome == "throttled"]

    def credentials(self):
        return {"user": self.user}

    def refuses(self, user):
        return self.login_refusal and (not self.refused_users or user in self.refused_users)

    @property
    def workers(self):
        """The logins of the open connections."""
        return sorted(client.user for client in list(self.clients))

    def job_data(self):
        return self.rng.randbytes(self.data_bytes)

    @on_loop
    def push_job(self, clean=True):
        self._make_job(clean)
        self.repeat_job()
        return self.job

    @on_loop
    def repeat_job(self):
        for client in self.clients:
            self.offer_job(client)

    @on_loop
    def set_share_work(self, share_work):
        self.share_work = share_work
        return self.push_job(clean=False)

    def offer_job(self, client):
        if self.sends_jobs:
            self.send_job(client, self.job)

    def judge(self, job_id, proof, target=None, user=""):
        """Record a share, and return its outcome."""
        job = self.jobs.get(job_id)
        if job is None:
            outcome = "stale"
        elif proof is None or (pow_hash := self.algorithm.pow_hash(proof)) is None:
            outcome = "invalid"
        elif pow_hash > (target or job.target):
            outcome = "low"
        else:
            outcome = "duplicate" if self.duplicate_key(proof) in self._seen else "accepted"
            self._seen.add(self.duplicate_key(proof))
        self.shares.append(
            Share(job_id, outcome, *((proof.header, proof.solution) if proof else ()), user=user)
        )
        return outcome

    def duplicate_key(self, proof):
        return proof

    def _make_job(self, clean):
        target = self.algorithm.target_for(self.share_work)
        self.job = MockJob(str(next(self._numbers)), self.job_data(), target, clean)
        while clean and len(self.jobs) > self.jobs_kept:
            del self.jobs[next(iter(self.jobs))]
        self.jobs[self.job.id] = self.job


class HangUp(Exception):
    """The client broke a rule for which the real pool closes the connection."""


class LineClient:
    def __init__(self, writer, extranonce):
        self.writer, self.extranonce = writer, extranonce
        self.subscribed = self.is_forgotten = False
        self.user, self.idle_timer = "", None
        # The extranonce that each job was sent under.
        self.extranonces = {}

    def send(self, message):
        self.writer.write(json.dumps(message).encode() + b"\n")

    def notify(self, method, *params):
        self.send({"id": None, "method": method, "params": params})


class LineMock(Mock):
    """Answers a request for `a.b` with `on_a_b(client, request)`. `fixed_extranonce` goes to every client."""

    extranonce_bytes = 4
    fixed_extranonce = None
    # A client that is silent for this long is dropped.
    idle_limit_s = None
    # A client that has submitted nothing for this long is dropped, whatever else it sends. s-nomp has 600 s.
    share_limit_s = None
    # A connection past this many is closed at once, without a word.
    max_connections = None
    hangs_up_at_login = False
    open_connections = attempts = 0

    def new_extranonce(self):
        return self.rng.randbytes(self.extranonce_bytes)

    async def serve(self, reader, writer):
        self.attempts += 1
        if self.max_connections is not None and self.open_connections >= self.max_connections:
            return
        self.open_connections += 1
        client = LineClient(writer, self.fixed_extranonce or self.new_extranonce())
        self.restart_idle_timer(client)
        try:
            while not writer.is_closing() and (line := await self._read_line(reader)).endswith(b"\n"):
                self.received.append(request := json.loads(line))
                self.dispatch(client, request)
        except (HangUp, ValueError, LookupError, TypeError) as error:
            self.violations.append(repr(error))
        finally:
            self.open_connections -= 1
            if client in self.clients:
                self.clients.remove(client)

    def restart_idle_timer(self, client):
        if client.idle_timer:
            client.idle_timer.cancel()
        if self.share_limit_s:
            client.idle_timer = self.loop.call_later(self.share_limit_s, client.writer.close)

    @on_loop
    def forget_logins(self):
        """Keep the sockets open and lose their logins, as a pool does when it restarts behind a proxy."""
        for client in self.clients:
            client.is_forgotten = True

    @on_loop
    def notify_all(self, method, *params):
        for client in self.clients:
            client.notify(method, *params)

    async def _read_line(self, reader):
        async with asyncio.timeout(self.idle_limit_s):
            return await reader.readline()

    def dispatch(self, client, request):
        if request["method"].endswith("submit"):
            self.restart_idle_timer(client)
        handler = getattr(self, "on_" + request["method"].replace(".", "_"), None)
        if handler is None or type(request["id"]) is not int or request["id"] < 0:
            raise HangUp(request)
        handler(client, request)

    def offer_job(self, client):
        client.extranonces[self.job.id] = client.extranonce
        super().offer_job(client)

    @on_loop
    def send_raw(self, data):
        for client in self.clients:
            client.writer.write(data)

    @on_loop
    def change_extranonce(self):
        """Give every client a new extranonce, and a job to use it with."""
        for client in self.clients:
            client.extranonce = self.new_extranonce()
            self.send_extranonce(client)
        return self.push_job(clean=False)

    def send_extranonce(self, client):
        """Nothing, where each job names its own."""
