"""The dialect that Quantus pools share: `login`, `job`, `submit` and `keepalived`."""

from functools import partial

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, Submission, Verdict
from hashfleet_coordinator.pools.connection import USER_AGENT, Refusal
from hashfleet_coordinator.pools.wire.lines import Conversation, LineConnection, Request
from hashfleet_coordinator.pools.wire.messages import Notice, Reply, as_bytes, as_name, as_object, as_target
from hashfleet_kernels.quantus import QUANTUS, WHOLE_NONCE, quantus_work


def read_job(value: object, max_age_s: float) -> PoolJob:
    job = as_object(value, "a job")
    extranonce = as_bytes(job.get("extranonce"), "the extranonce")
    return PoolJob(
        pool_job_id=as_name(job.get("job_id"), "the job id"),
        algorithm=QUANTUS,
        work=quantus_work(as_bytes(job.get("mining_hash"), "the mining hash"), extranonce),
        target=as_target(job.get("target"), QUANTUS.hash_bits) - 1,
        block_target=None,
        clean=True,
        max_age_s=max_age_s,
        pool_extranonce=extranonce,
    )


class QuantusPool(Conversation):
    _login_id: str | None = None
    _job: PoolJob | None = None

    def start(self) -> None:
        config = self.config
        login = {
            "login": config.user,
            "pass": config.password or "x",
            "agent": config.user_agent or USER_AGENT,
        }
        self.session.awaiting("the reply to the login")
        self.ask(("login", login), self._on_login)

    def hear(self, notice: Notice) -> None:
        if notice.method == "job":
            self._take(as_object(notice.params, "a job message").get("job"))

    def share_request(self, submission: Submission) -> Request:
        return "submit", {
            "id": self._login_id,
            "job_id": submission.job.pool_job_id,
            "nonce": WHOLE_NONCE.read(submission.proof.header).hex(),
            "result": submission.hash.to_bytes(QUANTUS.hash_bits // 8).hex(),
        }

    def judge(self, reply: Reply) -> Answer:
        status = reply.result.get("status") if isinstance(reply.result, dict) else None
        if status == "OK" and not reply.error:
            return Answer(Verdict.ACCEPTED)
        return reply.refusal(status if isinstance(status, str) else "the pool gave no reason")

    def _on_login(self, reply: Reply) -> None:
        if reply.error or not reply.result:
            raise Refusal(
                f"the pool refused the login (check user and password): {reply.error or 'no reason'}"
            )
        result = as_object(reply.result, "the reply to the login")
        self._login_id = as_name(result.get("id"), "the login id")
        extensions = result.get("extensions")
        if isinstance(extensions, list) and "keepalive" in extensions:
            self.ping = "keepalived", {"id": self._login_id}
        self.session.awaiting("a job after the login")
        if result.get("job") is not None:
            self._take(result["job"])
        elif self._job:
            self.session.announce(self._job)

    def _take(self, job: object) -> None:
        self._job = read_job(job, self.config.job_age_limit_s)
        if self._login_id is not None:
            self.session.announce(self._job)


CONNECTION = partial(LineConnection, QuantusPool)
