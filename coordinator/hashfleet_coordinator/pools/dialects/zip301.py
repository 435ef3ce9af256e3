"""ZIP 301 stratum, as s-nomp, Miningcore, yiimp and NiceHash speak it."""

from fractions import Fraction
from functools import partial
from typing import Any

from hashfleet_coordinator.mining.pool_terms import PoolJob, Submission
from hashfleet_coordinator.pools.connection import PoolFailure
from hashfleet_coordinator.pools.dialects.stratum import Stratum
from hashfleet_coordinator.pools.wire.lines import LineConnection, Request
from hashfleet_coordinator.pools.wire.messages import as_bytes, as_difficulty, as_list, as_name, as_target
from hashfleet_kernels import equihash
from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.decred.targets import target_from_bits
from hashfleet_kernels.work import Span

HASH_BITS = 256
_DIFFICULTY_1 = 2**243 - 1
_FIELDS = {"version": 4, "previous hash": 32, "merkle root": 32, "reserved field": 32, "time": 4, "bits": 4}
_TIME = Span(100, 4)
_BITS = Span(104, 4)
_SETS = {f"{each.parameters.n}_{each.parameters.k}": each for each in equihash.ALGORITHMS}


class Zip301(Stratum):
    _has_set_target = False

    def subscribe_params(self) -> list[object]:
        return [self.user_agent, None, self.session.url.host, self.session.url.port]

    def can_mine(self) -> bool:
        return super().can_mine() and self.target is not None

    def read_target(self, method: str, value: object) -> int | None:
        if method == "mining.set_target":
            self._has_set_target = True
            return as_target(value, HASH_BITS)
        if self._has_set_target:
            return None
        return min(_DIFFICULTY_1 // Fraction(as_difficulty(value)), 2**HASH_BITS - 1)

    def read_job(self, params: list[Any]) -> PoolJob:
        as_list(params, "mining.notify", 8)
        fields = zip(params[1:], _FIELDS.items(), strict=False)
        prefix = b"".join(as_bytes(value, f"the {name}", size) for value, (name, size) in fields)
        parameters, named = [*params[8:], None, None][:2]
        personalization = as_name(named, "the personalisation").encode() if named else b""
        return PoolJob(
            pool_job_id=as_name(params[0], "the job id"),
            algorithm=_named_set(parameters) if parameters else self.config.algorithm,
            work=equihash.pool_work(
                prefix, self.extranonce, personalization or self.config.job_personalization
            ),
            target=self.target or 0,
            block_target=_network_target(prefix),
            clean=params[7] is True,
            max_age_s=self.config.job_age_limit_s,
        )

    def share_time(self, submission: Submission) -> str:
        return _TIME.read(submission.proof.header).hex()

    def share_request(self, submission: Submission) -> Request:
        job, proof = submission.job, submission.proof
        nonce2 = job.work.extranonce.read(proof.header).hex()
        solution = (equihash.length_prefix(len(proof.solution)) + proof.solution).hex()
        return "mining.submit", [
            self.config.user,
            job.pool_job_id,
            self.share_time(submission),
            nonce2,
            solution,
        ]


def _named_set(value: object) -> Algorithm:
    name = as_name(value, "the parameter set")
    if name not in _SETS:
        raise PoolFailure(f"the pool's job is for Equihash {name}; the supported sets are {', '.join(_SETS)}")
    return _SETS[name]


def _network_target(prefix: bytes) -> int | None:
    """Hash markets fill the bits with anything, and shares count all the same."""
    try:
        return target_from_bits(int.from_bytes(_BITS.read(prefix), "little"))
    except ValueError:
        return None


CONNECTION = partial(LineConnection, Zip301)
