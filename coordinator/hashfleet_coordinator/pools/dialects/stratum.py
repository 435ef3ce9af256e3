"""What the Decred and Equihash stratum dialects share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from hashfleet_coordinator.mining.pool_terms import Answer, PoolJob, Verdict
from hashfleet_coordinator.pools.connection import USER_AGENT, Redirect, Refusal
from hashfleet_coordinator.pools.urls import parse_host
from hashfleet_coordinator.pools.wire.lines import Conversation
from hashfleet_coordinator.pools.wire.messages import Notice, Reply, as_bytes, as_list, as_name, as_whole

EXTRANONCE_SUBSCRIBE = ("mining.extranonce.subscribe", ())
_LONGEST_RECONNECT_WAIT_S = 60


class Stratum(Conversation):
    default_user_agent = USER_AGENT
    # These two apply from the next job on. The size is kept as sent, since only Decred reads it.
    extranonce = b""
    extranonce2_size: object = None
    # None until the pool names one.
    target: int | None = None

    authorized = _subscribed = False
    _early_notify: list[Any] | None = None
    _job: PoolJob | None = None

    @abstractmethod
    def subscribe_params(self) -> list[object]: ...

    @abstractmethod
    def read_job(self, params: list[Any]) -> PoolJob:
        """With the present extranonce, and the present target if there is one."""

    @abstractmethod
    def read_target(self, method: str, value: object) -> int | None:
        """From `mining.set_target` or `mining.set_difficulty`. None ignores the message."""

    def subscribed(self, result: list[Any]) -> None:
        self.set_extranonce(result[1:])

    def can_mine(self) -> bool:
        return self.authorized

    def retargets_current_job(self) -> bool:
        """A target normally waits for the next job. The first replaces one that was only assumed."""
        return self.target is None

    @property
    def user_agent(self) -> str:
        return self.config.user_agent or self.default_user_agent

    def start(self) -> None:
        self.session.awaiting("the reply to mining.subscribe")
        self.ask(("mining.subscribe", self.subscribe_params()), self._on_subscribed)

    def judge(self, reply: Reply) -> Answer:
        if reply.result is True and not reply.error:
            return Answer(Verdict.ACCEPTED)
        return reply.refusal("the pool gave no reason")

    def hear(self, notice: Notice) -> None:
        params = notice.params if isinstance(notice.params, list) else []
        match notice.method:
            case "mining.notify":
                self._notify(params)
            case "mining.set_target" | "mining.set_difficulty":
                self._set_target(self.read_target(notice.method, as_list(params, notice.method, 1)[0]))
            case "mining.set_extranonce":
                self.set_extranonce(as_list(params, notice.method, 1))
            case "client.reconnect":
                self._reconnect(params)
            case "client.get_version" if notice.id is not None:
                self.send({"id": notice.id, "result": self.user_agent, "error": None})
            case "client.show_message" if params and isinstance(params[0], str):
                self.session.note("it says", params[0])

    def set_extranonce(self, params: list[Any]) -> None:
        self.extranonce = as_bytes(params[0], "the extranonce")
        if len(params) > 1:
            self.extranonce2_size = params[1]

    def _on_subscribed(self, reply: Reply) -> None:
        if reply.error or not reply.result:
            raise Refusal(f"the pool refused to subscribe (check user_agent): {reply.error or 'no reason'}")
        self.subscribed(as_list(reply.result, "the reply to mining.subscribe", 2))
        self._subscribed = True
        self.session.awaiting("the reply to the login")
        self.ask(("mining.authorize", [self.config.user, self.config.password or "x"]), self._on_authorized)
        self._release()

    def _on_authorized(self, reply: Reply) -> None:
        if reply.error or reply.result is not True:
            raise Refusal(
                f"the pool refused the login (check user and password): {reply.error or 'no reason'}"
            )
        self.authorized = True
        self.session.awaiting("a job after the login")
        if self.config.extranonce_subscribe:
            self.ask(EXTRANONCE_SUBSCRIBE)
        self._release()

    def _notify(self, params: list[Any]) -> None:
        if not self._subscribed:
            self._early_notify = params
            return
        job = self.read_job(params)
        # Once it has moved to a new extranonce, a pool no longer checks shares against the old one.
        moved = self._job is not None and self._job.pool_extranonce != self.extranonce
        self._job = replace(job, pool_extranonce=self.extranonce, clean=job.clean or moved)
        self._release()

    def _set_target(self, target: int | None) -> None:
        if target is None or target == self.target:
            return
        retarget = self.retargets_current_job()
        self.target = target
        if retarget and self._job:
            self._job = replace(self._job, target=target, solo=False)
            self._release()

    def _release(self) -> None:
        if params := self._early_notify:
            self._early_notify = None
            self._notify(params)
        elif self._job and self.can_mine():
            self.session.announce(self._job)

    def _reconnect(self, params: list[Any]) -> None:
        host, port, wait_s = [*params, None, None, None][:3]
        url = self.session.url
        if host:
            url = replace(url, host=parse_host(as_name(host, "client.reconnect's host")))
        if port:
            url = replace(url, port=as_whole(port, "client.reconnect's port", range(1, 1 << 16)))
        if url.host not in (self.config.url.host, *self.config.reconnect_hosts):
            self.session.note("ignored a request to reconnect", f"{url.host} is not in reconnect_hosts")
            return
        wait_s = wait_s if isinstance(wait_s, int | float) and wait_s > 0 else 0
        raise Redirect(url, min(wait_s, _LONGEST_RECONNECT_WAIT_S))
