"""A Decred node: `notifywork` over WebSocket, or `getwork` polled over HTTPS."""

import asyncio
import re
from typing import NoReturn, cast

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, PoolState, Submission, Verdict
from hashfleet_coordinator.pools.connection import DialectConnection, PoolFailure, Refusal, Session
from hashfleet_coordinator.pools.urls import Scheme
from hashfleet_coordinator.pools.wire.messages import Notice, Reply, as_bytes, as_list, as_object
from hashfleet_coordinator.pools.wire.web import HttpRpc, WebSocketRpc
from hashfleet_kernels.decred.algorithms import BLAKE3, BLAKE256
from hashfleet_kernels.decred.header import HEADER_BYTES, HEIGHT, PREVIOUS_BLOCK, TIME, read_number, solo_work
from hashfleet_kernels.work import Span

_PORTS = {"mainnet": 9109, "testnet3": 19109, "simnet": 19556, "regnet": 18656}
_PADDINGS = {bytes(12): BLAKE3, bytes.fromhex("8000000100000000000005a0"): BLAKE256}
_WAITING_STATES = {-9: PoolState.NO_PEERS, -10: PoolState.NOT_SYNCED}
_LIMITED_USER_CODE = -8
# dcrd gives this refusal the same code as any internal error, so it can be recognised only by its text.
_NO_MINING_ADDRESS = re.compile("miningaddr|payment address", re.IGNORECASE)
_MERKLE_ROOT_START = Span(36, 4)
# Limit concurrent calls. dcrd serves 10 HTTP clients at once by default, and a test network's blocks could
# exceed that.
_MOST_CALLS = 6


def read_job(data_hex: object, target_hex: object, previous: PoolJob | None, max_age_s: float) -> PoolJob:
    data = as_bytes(data_hex, "the work", HEADER_BYTES + 12)
    header, padding = data[:HEADER_BYTES], data[HEADER_BYTES:]
    target = int.from_bytes(as_bytes(target_hex, "the target", 32), "little")
    if padding not in _PADDINGS or not target:
        raise ValueError("the work has an unknown padding, or a target of 0")
    return PoolJob(
        pool_job_id=f"{read_number(HEIGHT, header)}-{_MERKLE_ROOT_START.read(header).hex()}",
        algorithm=_PADDINGS[padding],
        work=solo_work(header),
        target=target,
        block_target=target,
        # The node keeps its earlier templates, so a block on the same parent is still worth sending.
        clean=previous is None or PREVIOUS_BLOCK.read(previous.work.header) != PREVIOUS_BLOCK.read(header),
        max_age_s=max_age_s,
        solo=True,
        context=padding,
    )


def _failure(reply: Reply) -> PoolFailure:
    if reply.code == _LIMITED_USER_CODE or _NO_MINING_ADDRESS.search(reply.error):
        return Refusal(f"the node refuses to give work: {reply.error}")
    return PoolFailure(f"the node says: {reply.error}", _WAITING_STATES.get(reply.code or 0, PoolState.DOWN))


class Dcrd(DialectConnection):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._job: PoolJob | None = None
        self._submit_slots = asyncio.Semaphore(_MOST_CALLS)
        port, is_socket = _PORTS[session.config.network], session.url.scheme in (Scheme.WSS, Scheme.WS)
        self._rpc = WebSocketRpc(session, port, self._hear) if is_socket else HttpRpc(session, port)

    async def serve(self) -> NoReturn:
        if isinstance(self._rpc, WebSocketRpc):
            jobs = self._rpc.serve(), self._subscribe()
        else:
            jobs = self._poll(), self._ping()
        try:
            async with asyncio.TaskGroup() as group:
                for job in jobs:
                    group.create_task(job)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        raise PoolFailure("the node closed the connection")

    async def send_share(self, submission: Submission) -> Answer:
        data = submission.proof.header + cast(bytes, submission.job.context)
        async with self._submit_slots:
            reply = await self._call("getwork", data.hex())
        if reply.result is True:
            return Answer(Verdict.ACCEPTED)
        if reply.code in _WAITING_STATES:
            self.session.fail(_failure(reply))
        return Answer(Verdict.REJECTED, reply.error or "the node refused the block; its log says why")

    async def _call(self, method: str, *params: str) -> Reply:
        return await self._rpc.call({"jsonrpc": "1.0", "id": 1, "method": method, "params": params})

    async def _subscribe(self) -> None:
        reply = await self._call("notifywork")
        if reply.error:
            raise _failure(reply)
        self.session.awaiting("the reply to getwork")
        reply = await self._call("getwork")
        # Ignore the reply if the node has pushed a job meanwhile, since that job is newer.
        if self._job is None:
            self._take_reply(reply)

    async def _poll(self) -> None:
        self.session.awaiting("the reply to getwork")
        while True:
            self._take_reply(await self._call_within(self.session.timeouts.handshake_s, "getwork"))
            await asyncio.sleep(self.session.timeouts.poll_s)

    async def _ping(self) -> None:
        """Check that the node is alive.

        This uses a call that takes no lock, since getwork may block for seconds.
        """
        while True:
            await asyncio.sleep(self.session.timeouts.ping_after_s)
            await self._call_within(self.session.timeouts.pong_s, "getcurrentnet")

    async def _call_within(self, limit_s: float, method: str) -> Reply:
        try:
            async with asyncio.timeout(limit_s):
                return await self._call(method)
        except TimeoutError:
            raise PoolFailure(f"the node did not answer {method} within {limit_s:g} s") from None

    def _hear(self, notice: Notice) -> None:
        if notice.method == "work":
            self._take(*as_list(notice.params, "a work notification", 2)[:2])

    def _take_reply(self, reply: Reply) -> None:
        if reply.error:
            raise _failure(reply)
        result = as_object(reply.result, "the reply to getwork")
        self._take(result.get("data"), result.get("target"))

    def _take(self, data: object, target: object) -> None:
        job = read_job(data, target, self._job, self.session.config.job_age_limit_s)
        # Every getwork reply has a new timestamp. It is a new job only if something else changed too.
        if self._job is None or job.work.with_time(TIME.read(self._job.work.header)) != self._job.work:
            self._job = job
            self.session.announce(job)


CONNECTION = Dcrd
