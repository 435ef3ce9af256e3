"""dcrpool, a pool of the BLAKE-256 era, and dcrd."""

import asyncio
import json
import re
import time
from base64 import b64decode

from websockets.frames import Opcode
from websockets.server import ServerProtocol

from hashfleet_kernels.decred import BLAKE3, BLAKE256
from hashfleet_kernels.decred.targets import NETWORK_LIMITS, bits_from_target, target_from_bits
from hashfleet_kernels.work import Proof
from tests.support.mocks.base import HangUp, Mock, Share, on_loop
from tests.support.mocks.stratum import StratumMock

ADMITTED_AGENTS = re.compile(r"(decred-gominer/2\.[01]|cpuminer/1\.0|NiceHash/1\.0)\.\d+(\+.*)?")
SIMNET_LIMIT = NETWORK_LIMITS["simnet"]


def template(rng, target):
    bits, now = bits_from_target(target).to_bytes(4, "little"), int(time.time()).to_bytes(4, "little")
    return rng.randbytes(116) + bits + rng.randbytes(16) + now + bytes(36) + rng.randbytes(4)


def network_target(job):
    return target_from_bits(int.from_bytes(job.data[116:120], "little"))


class Dcrpool(StratumMock):
    """On simnet. `requests_a_second` is each connection's limit, and its burst too."""

    requests_a_second = 5
    first_job_after_s = 0
    extranonce2_bytes = 4
    block_work = 2**64
    jobs_kept = 6
    idle_limit_s = 30
    max_connections = 100
    # It does not look for duplicates, so they are recorded but accepted.
    errors = {  # noqa: RUF012
        "stale": [20, "Other/Unknown: fetchJob: no job found for id 00", None],
        "invalid": [20, "Other/Unknown: malformed work", None],
        "low": [23, "Low difficulty share: submitted work is not less than its pool target", None],
    }

    def __init__(self, share_work=2, algorithm=BLAKE3, **options):
        super().__init__(algorithm, share_work, **options)

    def credentials(self):
        return {"user": self.user, "network": "simnet"}

    def job_data(self):
        return template(self.rng, self.algorithm.target_for(self.block_work))

    def difficulty(self, job):
        return max(round(SIMNET_LIMIT / job.target), 1)

    def checked_target(self, job):
        return SIMNET_LIMIT // self.difficulty(job)

    def takes(self, job, proof, outcome):
        """A block goes to the node, which refuses a repeat. The next job comes before the reply."""
        if self.algorithm.pow_hash(proof) > network_target(job):
            return True
        if outcome == "accepted":
            self.push_job()
        return outcome == "accepted"

    def dispatch(self, client, request):
        limit, now = self.requests_a_second, self.loop.time()
        tokens, then = getattr(client, "bucket", (limit, now))
        tokens = min(tokens + (now - then) * limit, limit)
        client.bucket = (tokens - 1 if tokens >= 1 else tokens), now
        if tokens >= 1:
            super().dispatch(client, request)
            return
        if request["method"] == "mining.submit":
            self.shares.append(Share(request["params"][1], "throttled"))
        words = "Other/Unknown: unable to process submit work request, client request limit reached"
        self.reply(client, request, False, [20, words, None])

    def on_mining_subscribe(self, client, request):
        agent, name = request["params"][0], f"mn{client.extranonce.hex()}"
        if not ADMITTED_AGENTS.fullmatch(agent):
            words = f"Other/Unknown: connected miner with id {agent} is unsupported"
            client.send({"id": request["id"], "error": [20, words, None]})
            return
        client.subscribed = True
        subscriptions = [["mining.set_difficulty", name], ["mining.notify", name]]
        self.reply(client, request, [subscriptions, client.extranonce.hex(), self.extranonce2_bytes])

    def on_mining_extranonce_subscribe(self, client, request):
        self.reply(client, request, False)

    def welcome(self, client):
        client.notify("mining.set_difficulty", self.difficulty(self.job))
        self.loop.call_later(self.first_job_after_s, self.offer_job, client)

    def send_extranonce(self, client):
        client.notify("mining.set_extranonce", client.extranonce.hex(), self.extranonce2_bytes)

    def send_job(self, client, job):
        client.notify("mining.set_difficulty", self.difficulty(job))
        previous, partial, stake, version, bits, when = (field.hex() for field in self.fields(job.data))
        client.notify("mining.notify", job.id, previous, partial, stake, [], version, bits, when, job.clean)

    def fields(self, data):
        return data[4:36], data[36:], b"", data[:4], data[116:120], data[136:140]

    def proof(self, job, extranonce, extranonce2, when, nonce):
        if (len(extranonce2), len(when), len(nonce)) != (self.extranonce2_bytes, 4, 4):
            return None
        start = job.data[:136] + when + nonce + extranonce + extranonce2
        return Proof(start + job.data[len(start) :])


class OlderDecredPool(Dcrpool):
    """Its extranonce is 8 zero bytes for the miner and then 4 of its own, and all 12 are submitted."""

    requests_a_second = 1e6
    extranonce2_bytes = 12
    idle_limit_s = None

    def __init__(self, share_work=2, algorithm=BLAKE256, **options):
        super().__init__(share_work, algorithm, **options)

    def new_extranonce(self):
        return bytes(8) + self.rng.randbytes(4)

    def on_mining_subscribe(self, client, request):
        client.subscribed = True
        self.reply(client, request, [["mining.notify", "1"], client.extranonce.hex(), self.extranonce2_bytes])

    def fields(self, data):
        previous = b"".join(data[start : start + 4][::-1] for start in range(4, 36, 4))
        return previous, data[36:148], data[176:], data[:4], data[116:120][::-1], data[136:140][::-1]

    def proof(self, job, extranonce, extranonce2, when, nonce):
        if extranonce2[8:] != extranonce[8:] or when[::-1] != job.data[136:140]:
            return None
        return super().proof(job, b"", extranonce2, when[::-1], nonce[::-1])


class _Subscriber:
    def __init__(self, writer, login):
        self.writer, self.login, self.protocol = writer, login, ServerProtocol(origins=[None])

    def send(self, message=None):
        if message:
            self.protocol.send_text(json.dumps(message).encode())
        self.writer.write(b"".join(self.protocol.data_to_send()))


class _RpcError(Exception):
    def __init__(self, code, message, result=None):
        self.error, self.result = {"code": code, "message": message}, result


class Dcrd(Mock):
    """Serves WebSocket and HTTPS on one port. `trouble` is a (code, words) for getwork to fail with."""

    user, password = "rpc-user", "rpc-secret"
    limited_login = "limited-user", "limited-secret"
    trouble = None
    jobs_kept = 3
    # How long the first getwork after a new tip holds the lock that submits need too. Up to 5.5 s on dcrd.
    first_getwork_s = 0
    # As after a new tip: work is pushed while getwork, answered late, still has the old.
    pushes_before_getwork = False
    # Work is pushed as soon as a client has subscribed, ahead of the reply.
    pushes_before_subscribed = False

    def __init__(self, share_work=2, algorithm=BLAKE3, *, scheme="wss", advances=False, seed=0):
        super().__init__(algorithm, share_work, tls=scheme in ("wss", "https"), seed=seed)
        self.scheme, self.advances, self.work_lock = scheme, advances, asyncio.Lock()

    def credentials(self):
        return {"user": self.user, "password": self.password}

    def _make_job(self, clean):
        if clean:
            self._parent, self._tip_is_new = self.rng.randbytes(32), True
        super()._make_job(clean)

    def job_data(self):
        data = template(self.rng, self.algorithm.target_for(self.share_work))
        return data[:4] + self._parent + data[36:]

    def work(self, job):
        padding = "8000000100000000000005a0" if self.algorithm is BLAKE256 else "00" * 12
        return job.data.hex() + padding, network_target(job).to_bytes(32, "little").hex()

    def send_job(self, client, job):
        params = [*self.work(job), "newparent" if job.clean else "newtxns"]
        client.send({"jsonrpc": "1.0", "method": "work", "params": params, "id": None})

    @on_loop
    def send_raw(self, data):
        for client in self.clients:
            client.protocol.send_text(data)
            client.send()

    def _admits(self, login):
        return not self.login_refusal and login in ((self.user, self.password), self.limited_login)

    async def serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.logins.append(head)
        basic, is_socket = re.search(rb"Basic (\S+)", head), head.startswith(b"GET /ws ")
        login = basic and tuple(b64decode(basic[1]).decode().split(":", 1))
        if not (self._admits(login) or (is_socket and not login)):
            writer.write(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 18\r\n\r\n401 Unauthorized.\n")
        elif not self.answers_logins:
            await reader.read()
        elif is_socket:
            await self._serve_socket(head, reader, _Subscriber(writer, login))
        else:
            size = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
            reply = await self._answer_in_turn(None, login, json.loads(await reader.readexactly(size)))
            writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + json.dumps(reply).encode())

    async def _serve_socket(self, head, reader, client):
        async def reply_to(request):
            client.send(await self._answer_in_turn(client, client.login, request))

        protocol, calls = client.protocol, []
        protocol.receive_data(head)
        protocol.send_response(protocol.accept(protocol.events_received()[0]))
        client.send()
        try:
            while data := await reader.read(65536):
                protocol.receive_data(data)
                client.send()
                for frame in protocol.events_received():
                    if frame.opcode is Opcode.CLOSE:
                        return
                    if frame.opcode is Opcode.TEXT:
                        self._check_login(client, request := json.loads(frame.data))
                        calls.append(asyncio.create_task(reply_to(request)))
        except HangUp as error:
            self.violations.append(repr(error))
        finally:
            for call in calls:
                call.cancel()
            if client in self.clients:
                self.clients.remove(client)

    def _check_login(self, client, request):
        """A socket that came with no login must give one in its first request."""
        if client.login:
            return
        if request["method"] != "authenticate" or not self._admits(tuple(request["params"])):
            raise HangUp("no login")
        client.login = tuple(request["params"])

    async def _answer_in_turn(self, client, login, request):
        self.received.append(request)
        if request["method"] != "getwork":
            return self.answer(client, login, request)
        async with self.work_lock:
            if self._tip_is_new and not request["params"]:
                self._tip_is_new = False
                await asyncio.sleep(self.first_getwork_s)
            return self.answer(client, login, request)

    def answer(self, client, login, request):
        try:
            result, error = self._call(client, login, request["method"], request["params"]), None
        except _RpcError as refusal:
            result, error = refusal.result, refusal.error
        return {"jsonrpc": "1.0", "result": result, "error": error, "id": request["id"]}

    def _call(self, client, login, method, params):
        if method in ("getwork", "notifywork") and login == self.limited_login:
            raise _RpcError(-8, "limited user not authorized for this method")
        match method:
            case "authenticate" if client:
                return None
            case "notifywork" if client:
                self.clients.append(client)
                return self.offer_job(client) if self.pushes_before_subscribed else None
            case "getcurrentnet":
                return 0x12141C16
            case "getwork" if self.trouble:
                raise _RpcError(*self.trouble)
            case "getwork":
                return self._submit(self._read_work(params[0])) if params else self._getwork()
        raise _RpcError(-32601, "Method not found")

    def _getwork(self):
        data, target = self.work(self.job)
        if self.pushes_before_getwork:
            self.push_job()
        now = int(time.time()).to_bytes(4, "little").hex()
        return {"data": data[:272] + now + data[280:], "target": target}

    def _read_work(self, text):
        if len(text) != 384:
            self.violations.append("work without its padding")
            raise _RpcError(-8, f"Argument must be a hexadecimal string with length 384 (not {len(text)})")
        try:
            return bytes.fromhex(text)
        except ValueError:
            self.violations.append("work that is not hex")
            raise _RpcError(-22, f'Argument must be hexadecimal string (not "{text}")', False) from None

    def _submit(self, data):
        job = next((job for job in self.jobs.values() if job.data[36:100] == data[36:100]), None)
        in_time = int.from_bytes(data[136:140], "little") <= time.time() + 7200
        kept = job and data[:136] + data[176:180] == job.data[:136] + job.data[176:]
        proof = Proof(data[:180]) if kept and in_time else None
        accepted = self.judge(job.id if job else "", proof, job and network_target(job)) == "accepted"
        if accepted and self.advances:
            self.push_job()
        return accepted
