"""The yardstick: a grpc.aio server that passes each job to every stream, and drops all it receives unread.

python -m benchmarks.load.bare_server STATE-FOLDER SOURCE-PORT 0|1

With 1, each stream has its own connection to the source, as it has with worker names.
"""

import asyncio
import gc
import json
import secrets
import sys
from contextlib import closing
from pathlib import Path

import grpc
import uvloop

from benchmarks.loopback import LOOPBACK
from hashfleet_coordinator.api.rpc.agents import REPORT_INTERVAL_S
from hashfleet_coordinator.api.rpc.guard import ServicerContext
from hashfleet_coordinator.api.rpc.server import SERVER_OPTIONS
from hashfleet_coordinator.auth.authority import Authority, server_credentials
from hashfleet_coordinator.pools.dialects.quantus_pool import read_job
from hashfleet_coordinator.state_folder import StateFolder
from hashfleet_proto.channels import Address
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.agent_pb2 import ConnectResponse, Job, Welcome


def _job_wire(described: object) -> bytes:
    terms = read_job(described, max_age_s=0)
    job = Job(header=terms.work.header, target=terms.algorithm.to_bytes(terms.target))
    return ConnectResponse(jobs=[job]).SerializeToString()


class Feed:
    """One connection to the source, and the streams that get its jobs."""

    def __init__(self) -> None:
        self.queues: set[asyncio.Queue[bytes]] = set()
        self.job_wire = b""

    async def follow(self, source_port: int) -> None:
        """Pass jobs on until the source hangs up."""
        reader, writer = await asyncio.open_connection(LOOPBACK, source_port)
        with closing(writer):
            writer.write(b'{"id": 1, "method": "login", "params": {"login": "bare"}}\n')
            async for line in reader:
                message = json.loads(line)
                self.job_wire = _job_wire(message.get("params", message.get("result"))["job"])
                for queue in self.queues:
                    queue.put_nowait(self.job_wire)


class Relay:
    def __init__(self, source_port: int, shared_feed: Feed | None) -> None:
        self._source_port = source_port
        self._shared_feed = shared_feed

    async def connect(self, _requests: object, context: ServicerContext) -> None:
        feed = self._shared_feed or Feed()
        queue: asyncio.Queue[bytes] = asyncio.Queue()
        welcome = ConnectResponse(welcome=Welcome(report_interval_s=REPORT_INTERVAL_S))
        queue.put_nowait(welcome.SerializeToString() + feed.job_wire)
        feed.queues.add(queue)
        tasks = [asyncio.create_task(self._write(queue, context))]
        if not self._shared_feed:
            tasks.append(asyncio.create_task(feed.follow(self._source_port)))
        try:
            while isinstance(await context.read(), bytes):
                pass
        finally:
            for task in tasks:
                task.cancel()
            feed.queues.remove(queue)

    async def _write(self, queue: asyncio.Queue[bytes], context: ServicerContext) -> None:
        while True:
            await context.write(await queue.get())


async def serve(folder: StateFolder, source_port: int, connection_each: bool) -> None:
    """Serve until the source hangs up."""
    feed, authority = Feed(), Authority.generate()
    following = asyncio.create_task(feed.follow(source_port))
    relay = Relay(source_port, None if connection_each else feed)

    server = grpc.aio.server(options=SERVER_OPTIONS)
    connect: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_stream_rpc_method_handler(relay.connect)
    handlers = grpc.method_handlers_generic_handler("hashfleet.v1.AgentService", {"Connect": connect})
    server.add_generic_rpc_handlers([handlers])
    port = server.add_secure_port(f"{LOOPBACK}:0", server_credentials(authority))
    await server.start()
    token = Token(secrets.token_hex(8), secrets.token_hex(32), authority.certificate_der)
    folder.write(folder.join_token, token.encode())
    folder.publish_address(Address(LOOPBACK, port))

    await following
    await server.stop(None)


if __name__ == "__main__":
    # A pause for collection would make the yardstick easier to meet.
    gc.disable()
    uvloop.run(serve(StateFolder(Path(sys.argv[1])), int(sys.argv[2]), sys.argv[3] == "1"))
