"""A Quantus pool and a Quantus node."""

import json

from aioquic.asyncio import QuicConnectionProtocol
from aioquic.asyncio.server import QuicServer
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration

from hashfleet_kernels.quantus import QUANTUS
from hashfleet_kernels.work import Proof
from tests.support.mocks.base import HangUp, LineMock, Mock, on_loop

POOL_ERRORS = {"stale": "Stale share", "duplicate": "Duplicate share", "low": "Invalid nonce"}


def difficulty_of(job):
    return (1 << 512) // (job.target + 1)


def boundary_of(job):
    """A hash must be below this."""
    return (2**512 - 1) // difficulty_of(job)


class QuantusPool(LineMock):
    extensions = ("keepalive",)
    answers_keepalives = True

    def __init__(self, share_work=1, **options):
        super().__init__(QUANTUS, share_work, **options)

    def describe(self, client, job):
        client.extranonces[job.id] = client.extranonce
        return {
            "job_id": job.id,
            "mining_hash": job.data.hex(),
            "extranonce": client.extranonce.hex(),
            "target": f"{boundary_of(job):0128x}",
            "difficulty": difficulty_of(job),
        }

    def send_job(self, client, job):
        params = {"clean_jobs": True, "job": self.describe(client, job)}
        client.send({"jsonrpc": "2.0", "method": "job", "params": params})

    def on_login(self, client, request):
        self.logins.append((request["params"]["login"], request["params"]["pass"]))
        client.user = request["params"]["login"]
        if self.hangs_up_at_login:
            client.writer.close()
        elif self.refuses(client.user):
            client.send({"id": request["id"], "error": {"code": -1, "message": self.login_refusal}})
            client.writer.close()
        elif self.answers_logins:
            self.clients.append(client)
            job = self.describe(client, self.job) if self.sends_jobs else None
            result = {"id": str(id(client)), "status": "OK", "extensions": self.extensions, "job": job}
            client.send({"id": request["id"], "error": None, "result": result})

    def dispatch(self, client, request):
        if client.is_forgotten:
            client.send({"id": request["id"], "error": {"code": -1, "message": "Unauthenticated"}})
        else:
            super().dispatch(client, request)

    def on_keepalived(self, client, request):
        if self.answers_keepalives:
            client.send({"id": request["id"], "result": {"status": "KEEPALIVED"}})

    def on_submit(self, client, request):
        params, proof = request["params"], None
        if params["id"] != str(id(client)):
            raise HangUp("a share under another login id")
        nonce, job = bytes.fromhex(params["nonce"]), self.jobs.get(params["job_id"])
        if job and nonce.startswith(client.extranonces[job.id]):
            proof = Proof(job.data + nonce)
            if params["result"] != f"{QUANTUS.pow_hash(proof):0128x}":
                proof = None
        outcome = self.judge(params["job_id"], proof, job and boundary_of(job) - 1, client.user)
        if not self.answers_shares:
            return
        if outcome == "accepted" and not self.share_refusal:
            client.send({"id": request["id"], "error": None, "result": {"status": "OK"}})
        else:
            words = self.share_refusal or POOL_ERRORS.get(outcome, "Invalid nonce")
            client.send({"id": request["id"], "error": {"code": -1, "message": words}})


class _Miner(QuicConnectionProtocol):
    def __init__(self, node, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.node, self.buffer = node, b""

    def quic_event_received(self, event):
        if isinstance(event, events.ConnectionTerminated) and self in self.node.clients:
            self.node.clients.remove(self)
        if not isinstance(event, events.StreamDataReceived):
            return
        self.buffer += event.data
        while len(self.buffer) >= (end := 4 + int.from_bytes(self.buffer[:4])):
            frame, self.buffer = self.buffer[4:end], self.buffer[end:]
            if event.stream_id != 0 or len(frame) > 1024:
                self.node.violations.append("a second stream, or an oversized frame")
            self.node.take(self, json.loads(frame))

    def write(self, data):
        self.quic_connection.send_stream_data(0, data)
        self.transmit()


class QuantusNode(Mock):
    """With `advances`, a valid result brings a new job, as a block does. Without, the job stands."""

    scheme = "quic"
    token = "5ec2e7" * 10
    # A pool that speaks this protocol takes any user as the token.
    is_pool = False

    def __init__(self, share_work=1, *, advances=False, seed=0):
        super().__init__(QUANTUS, share_work, tls=True, seed=seed)
        self.advances = advances

    def credentials(self):
        return {"user": self.user} if self.is_pool else {"password": self.token}

    async def listen(self):
        configuration = QuicConfiguration(
            is_client=False,
            alpn_protocols=["quantus-miner/2"],
            certificate=self.identity.certificate,
            private_key=self.identity.key,
        )
        transport, server = await self.loop.create_datagram_endpoint(
            lambda: QuicServer(
                configuration=configuration, create_protocol=lambda *a, **k: _Miner(self, *a, **k)
            ),
            local_addr=("127.0.0.1", self.port),
        )
        self.port = transport.get_extra_info("sockname")[1]
        return server

    @on_loop
    def hang_up(self):
        while self.clients:
            self.clients.pop().close()

    @on_loop
    def send_raw(self, data):
        for client in self.clients:
            client.write(data)

    def send_job(self, client, job):
        fields = {"job_id": job.id, "mining_hash": job.data.hex(), "difficulty": str(difficulty_of(job))}
        body = json.dumps({"NewJob": fields}).encode()
        client.write(len(body).to_bytes(4) + body)

    def take(self, client, message):
        self.received.append(message)
        if client in self.clients:
            self._take_result(message["JobResult"])
            return
        self.logins.append(token := message.get("Ready", {}).get("token"))
        client.user = token
        if (token != self.token and not self.is_pool) or self.refuses(token):
            client.close(0, "auth failed")
        else:
            self.clients.append(client)
            self.offer_job(client)

    def _take_result(self, result):
        if result["status"] != "completed" or not {"hash_count", "elapsed_time"} <= result.keys():
            self.violations.append(result)
        job = self.jobs.get(result["job_id"])
        proof = job and Proof(job.data + bytes.fromhex(result["work"]))
        if self.judge(result["job_id"], proof, job and boundary_of(job) - 1) == "accepted" and self.advances:
            self.push_job()
