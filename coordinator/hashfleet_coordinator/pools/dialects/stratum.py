"""What the Decred and Equihash stratum dialects share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from hashfleet_coordinator.mining.pool_terms import PoolJob
from hashfleet_coordinator.pools.wire.lines import Conversation
from hashfleet_coordinator.pools.wire.messages import Notice, Reply, as_bytes, as_list, as_number

EXTRANONCE_SUBSCRIBE = ("mining.extranonce.subscribe", ())


class Stratum(Conversation):
    """The stratum handshake (subscribe, then authorize) and the notifications that follow it."""

    # These two apply from the next job on. The size is kept as it was sent, since only Decred reads it.
    extranonce = b""
    extranonce2_size: object = None
    # None until the pool names a target.
    target: int | None = None

    _subscribed = False
    _early_notify: list[Any] | None = None
    _job: PoolJob | None = None

    @abstractmethod
    def subscribe_params(self) -> list[object]: ...

    @abstractmethod
    def read_job(self, params: list[Any]) -> PoolJob:
        """Parse `mining.notify`, using the present extranonce, and the present target if there is one."""

    @abstractmethod
    def read_target(self, method: str, value: object) -> int | None:
        """Parse `mining.set_target` or `mining.set_difficulty`. Return None to ignore the message."""

    def subscribed(self, result: list[Any]) -> None:
        self.set_extranonce(result[1:])

    def can_mine(self) -> bool:
        return self.is_logged_in

    def retargets_current_job(self) -> bool:
        """Whether a new target applies at once. The first does, since it replaces an assumed target."""
        return self.target is None

    def start(self) -> None:
        self.session.awaiting("the reply to mining.subscribe", self.algorithm_advice)
        self.ask(("mining.subscribe", self.subscribe_params()), self._on_subscribed)

    def hear(self, notice: Notice) -> None:
        # Some pools send a lone parameter without its list.
        params = notice.params if isinstance(notice.params, list) else [notice.params]
        match notice.method:
            case "mining.notify":
                self._notify(params)
            case "mining.set_difficulty" if params and as_number(params[0]) == 0:
                self.session.note("ignored a message", "a difficulty of 0")
            case "mining.set_target" | "mining.set_difficulty":
                self._set_target(self.read_target(notice.method, as_list(params, notice.method, 1)[0]))
            case "mining.set_extranonce":
                self.set_extranonce(as_list(params, notice.method, 1))
            case _:
                super().hear(notice)

    def set_extranonce(self, params: list[Any]) -> None:
        self.extranonce = b"" if params[0] is None else as_bytes(params[0], "the extranonce")
        if len(params) > 1:
            self.extranonce2_size = params[1]

    def _on_subscribed(self, reply: Reply) -> None:
        if reply.error or not isinstance(reply.result, list | dict):
            raise self.refusal(reply, "the subscription", "user_agent")
        self.subscribed(as_list(reply.result, "the reply to mining.subscribe", 2))
        self._subscribed = True
        self.log_in(
            ("mining.authorize", [self.session.user, self.config.password or "x"]), self._on_authorized
        )
        self._announce_if_ready()

    def _on_authorized(self, _: Reply) -> None:
        if self.config.extranonce_subscribe:
            self.ask(EXTRANONCE_SUBSCRIBE)
        self._announce_if_ready()

    def _notify(self, params: list[Any]) -> None:
        if not self._subscribed:
            self._early_notify = params
            return
        job = self.read_job(params)
        # After changing the extranonce, a pool rejects shares that use the old one.
        moved = self._job is not None and self._job.pool_extranonce != self.extranonce
        self._job = replace(job, pool_extranonce=self.extranonce, clean=job.clean or moved)
        self._announce_if_ready()

    def _set_target(self, target: int | None) -> None:
        if target is None or target == self.target:
            return
        retarget = self.retargets_current_job()
        self.target = target
        if retarget and self._job:
            self._job = replace(self._job, target=target, solo=False)
            self._announce_if_ready()

    def _announce_if_ready(self) -> None:
        if params := self._early_notify:
            self._early_notify = None
            self._notify(params)
        elif self._job and self.can_mine():
            self.session.announce(self._job)
