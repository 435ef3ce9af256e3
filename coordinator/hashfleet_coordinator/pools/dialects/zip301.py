"""ZIP 301 stratum, as s-nomp, Miningcore, yiimp and NiceHash speak it."""

from fractions import Fraction
from functools import partial
from typing import Any

from hashfleet_coordinator.mining.pool_terms import PoolJob, Submission
from hashfleet_coordinator.pools.connection import PoolFailure
from hashfleet_coordinator.pools.dialects.stratum import Stratum
from hashfleet_coordinator.pools.wire.lines import LineConnection, Request
from hashfleet_coordinator.pools.wire.messages import (
    as_bytes,
    as_difficulty,
    as_id,
    as_list,
    as_name,
    as_target,
    is_true,
)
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
        self._remember_named_set(*[*params[8:], None, None][:2])
        memory = self.session.memory
        return PoolJob(
            pool_job_id=as_id(params[0], "the job id"),
            algorithm=memory.named_algorithm or self.config.algorithm,
            work=equihash.pool_work(
                prefix, self.extranonce, memory.named_personalization or self.config.job_personalization
            ),
            target=self.target or 0,
            block_target=_network_target(prefix),
            clean=is_true(params[7]),
            max_age_s=self.config.job_age_limit_s,
        )

    def _remember_named_set(self, parameters: object, personalization: object) -> None:
        """Keep the last set and personalization that a job named.

        When s-nomp repeats a job after a difficulty change, it puts `false` in place of the set.
        """
        memory = self.session.memory
        if parameters and isinstance(parameters, str):
            algorithm = _named_set(parameters)
            if algorithm is not memory.named_algorithm:
                memory.named_algorithm, memory.named_personalization = algorithm, b""
        if personalization and isinstance(personalization, str):
            named = as_name(personalization, "the personalization").encode()
            if len(named) != len((memory.named_algorithm or self.config.algorithm).default_personalization):
                raise ValueError("a job's personalization has the wrong length")
            memory.named_personalization = named

    def share_time(self, submission: Submission) -> str:
        return _TIME.read(submission.proof.header).hex()

    def share_request(self, submission: Submission) -> Request:
        job, proof = submission.job, submission.proof
        nonce2 = job.work.extranonce.read(proof.header).hex()
        solution = (equihash.length_prefix(len(proof.solution)) + proof.solution).hex()
        return "mining.submit", [
            self.session.user,
            job.pool_job_id,
            self.share_time(submission),
            nonce2,
            solution,
        ]


def _named_set(value: object) -> Algorithm:
    name = as_name(value, "the parameter set").replace(",", "_")
    if name not in _SETS:
        raise PoolFailure(f"the pool's job is for Equihash {name}; the supported sets are {', '.join(_SETS)}")
    return _SETS[name]


def _network_target(prefix: bytes) -> int | None:
    """Return None for bits that make no target. Hash markets send such bits, and still pay for shares."""
    try:
        return target_from_bits(int.from_bytes(_BITS.read(prefix), "little"))
    except ValueError:
        return None


CONNECTION = partial(LineConnection, Zip301)
