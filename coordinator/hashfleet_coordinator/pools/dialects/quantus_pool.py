"""The dialect that Quantus pools share: `login`, `job`, `submit` and `keepalived`."""

from functools import partial

from hashfleet_coordinator.mining.pool_terms import PoolJob, Submission
from hashfleet_coordinator.pools.wire.lines import Conversation, LineConnection, Request
from hashfleet_coordinator.pools.wire.messages import (
    Notice,
    Reply,
    as_bytes,
    as_id,
    as_object,
    as_target,
    as_whole,
)
from hashfleet_kernels.quantus import QUANTUS, WHOLE_NONCE, quantus_work, target_for_difficulty

_DIFFICULTIES = range(1, 2**QUANTUS.hash_bits)


def read_job(value: object, max_age_s: float) -> PoolJob:
    job = as_object(value, "a job")
    extranonce = as_bytes(job.get("extranonce") or "", "the extranonce")
    if job.get("target") is None:
        target = target_for_difficulty(as_whole(job.get("difficulty"), "the difficulty", _DIFFICULTIES))
    else:
        target = as_target(job["target"], QUANTUS.hash_bits) - 1
    return PoolJob(
        pool_job_id=as_id(job.get("job_id"), "the job id"),
        algorithm=QUANTUS,
        work=quantus_work(as_bytes(job.get("mining_hash"), "the mining hash"), extranonce),
        target=target,
        block_target=None,
        clean=True,
        max_age_s=max_age_s,
        pool_extranonce=extranonce,
    )


class QuantusPool(Conversation):
    _login_id = ""
    _job: PoolJob | None = None

    def start(self) -> None:
        login = {"login": self.session.user, "pass": self.config.password or "x", "agent": self.user_agent}
        self.log_in(("login", login), self._on_login)

    def hear(self, notice: Notice) -> None:
        if notice.method == "job":
            # The job is usually wrapped, but may be the parameters themselves, as xmrig's pools send it.
            params = as_object(notice.params, "a job message")
            self._take(params.get("job", params))
        else:
            super().hear(notice)

    def share_request(self, submission: Submission) -> Request:
        return "submit", {
            "id": self._login_id,
            "job_id": submission.job.pool_job_id,
            "nonce": WHOLE_NONCE.read(submission.proof.header).hex(),
            "result": submission.hash.to_bytes(QUANTUS.hash_bits // 8).hex(),
        }

    def _on_login(self, reply: Reply) -> None:
        result = reply.result if isinstance(reply.result, dict) else {}
        if result.get("id") is not None:
            self._login_id = as_id(result["id"], "the login id")
        extensions = result.get("extensions")
        if isinstance(extensions, list) and "keepalive" in extensions:
            self.ping = "keepalived", {"id": self._login_id}
        if result.get("job") is not None:
            self._take(result["job"])
        elif self._job:
            self.session.announce(self._job)

    def _take(self, job: object) -> None:
        self._job = read_job(job, self.config.job_age_limit_s)
        if self.is_logged_in:
            self.session.announce(self._job)


CONNECTION = partial(LineConnection, QuantusPool)
