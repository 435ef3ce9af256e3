"""Decred stratum, in dcrpool's dialect and the older BLAKE-256 one. The dialect is detected from each job."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, Submission
from hashfleet_coordinator.pools.connection import Throttled
from hashfleet_coordinator.pools.dialects.stratum import EXTRANONCE_SUBSCRIBE, Stratum
from hashfleet_coordinator.pools.wire.lines import LineConnection, Request
from hashfleet_coordinator.pools.wire.messages import (
    Reply,
    as_bytes,
    as_difficulty,
    as_id,
    as_list,
    as_whole,
    is_true,
)
from hashfleet_kernels.decred.header import (
    BITS,
    EXTRA_DATA,
    HEADER_BYTES,
    NONCE,
    TIME,
    pool_work,
    read_number,
)
from hashfleet_kernels.decred.targets import share_target, target_from_bits
from hashfleet_kernels.work import Span

DCRPOOL_REQUESTS_A_SECOND = 5
# The older dialect's extranonce ends in this many bytes that are the pool's own.
_OLDER_POOL_BYTES = 4


@dataclass(frozen=True, slots=True)
class _Layout:
    """Where the extranonce lies in a job's header."""

    # The bytes that the miner chooses.
    free: Span
    # The header bytes that are sent as extranonce2.
    submitted: Span
    older: bool


def _read_header(params: list[Any]) -> tuple[bytes, bool]:
    """Return a job's header, and whether it came in the older dialect."""
    version, previous = as_bytes(params[5], "the version", 4), as_bytes(params[1], "the previous hash", 32)
    bits, time = as_bytes(params[6], "the bits", 4), as_bytes(params[7], "the time", 4)
    rest = as_bytes(params[2], "the partial header")
    header = version + previous + rest
    if len(header) == HEADER_BYTES and BITS.read(header) == bits:
        return TIME.write(header, time), False
    if len(header) < EXTRA_DATA.offset or BITS.read(header) != bits[::-1]:
        raise ValueError("a job's partial header fits neither Decred dialect")
    previous = b"".join(previous[start : start + 4][::-1] for start in range(0, 32, 4))
    start = (version + previous + rest)[: EXTRA_DATA.offset]
    # Jobs that predate stake versions leave this field empty.
    header = start + bytes(EXTRA_DATA.size) + as_bytes(params[3] or "00000000", "the stake version", 4)
    return TIME.write(header, time[::-1]), True


def _layout(extranonce: bytes, size: int, older: bool) -> _Layout:
    start, taken = EXTRA_DATA.offset, len(extranonce)
    if older:
        # In this dialect the size includes the pool's own bytes. They come either first, or last after zeros
        # that we may fill.
        zeros = min(taken - len(extranonce.lstrip(b"\0")), taken - _OLDER_POOL_BYTES, size)
        if size > taken:
            return _Layout(Span(start + taken, size - taken), Span(start, size), older)
        if zeros > 0:
            return _Layout(Span(start, zeros), Span(start, size), older)
    return _Layout(Span(start + taken, size), Span(start + taken, size), older)


class DecredStratum(Stratum):
    # dcrpool accepts only a few miner names, and chooses the difficulty by the name.
    default_user_agent = "decred-gominer/2.1.0+hashfleet"
    _keepalive: Request | None = None

    def subscribe_params(self) -> list[object]:
        return [self.user_agent]

    def subscribed(self, result: list[Any]) -> None:
        super().subscribed(as_list(result, "the reply to mining.subscribe", 3))
        match result[0]:
            case [[_, subscription], *_] if subscription == f"mn{result[1]}":
                # Only dcrpool sends this kind of id. It answers this keepalive, but hangs up on requests that
                # it does not know.
                self._keepalive = EXTRANONCE_SUBSCRIBE

    def read_target(self, method: str, value: object) -> int | None:
        if method != "mining.set_difficulty":
            return None
        return share_target(self.config.network, as_difficulty(value))

    def read_job(self, params: list[Any]) -> PoolJob:
        header, older = _read_header(as_list(params, "mining.notify", 9))
        size = as_whole(self.extranonce2_size, "the extranonce2 size", range(EXTRA_DATA.size + 1))
        if len(self.extranonce) > EXTRA_DATA.size:
            raise ValueError(f"the extranonce is over {EXTRA_DATA.size} bytes")
        layout = _layout(self.extranonce, size, older)
        header = Span(EXTRA_DATA.offset, len(self.extranonce)).write(header, self.extranonce)
        self.ping = self._keepalive
        return PoolJob(
            pool_job_id=as_id(params[0], "the job id"),
            algorithm=self.config.algorithm,
            work=pool_work(header, layout.free, roll_time=not older),
            target=self.target or share_target(self.config.network, 1),
            block_target=target_from_bits(read_number(BITS, header)),
            clean=is_true(params[8]),
            max_age_s=self.config.job_age_limit_s,
            submits_per_s=None if older else DCRPOOL_REQUESTS_A_SECOND,
            context=layout,
        )

    def share_request(self, submission: Submission) -> Request:
        job, header = submission.job, submission.proof.header
        layout = cast(_Layout, job.context)
        step = -1 if layout.older else 1
        fields = layout.submitted.read(header), TIME.read(header)[::step], NONCE.read(header)[::step]
        return "mining.submit", [self.session.user, job.pool_job_id, *(field.hex() for field in fields)]

    def judge(self, reply: Reply) -> Answer:
        if reply.error.endswith("request limit reached"):
            raise Throttled(reply.error)
        return super().judge(reply)


CONNECTION = partial(LineConnection, DecredStratum)
