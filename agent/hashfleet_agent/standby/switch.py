"""Switches a host's devices between its coordinator and the standby."""

import asyncio
import logging
import time
from contextlib import suppress
from math import inf
from random import SystemRandom

from hashfleet_agent.link.stream import Client, StreamEnded
from hashfleet_agent.options import DIRECT_FALLBACK_AFTER_S, AgentOptions
from hashfleet_agent.standby.backlog import Backlog, backlog_file
from hashfleet_agent.standby.plan_store import PlanStore, membership
from hashfleet_agent.standby.process import StandbyProcess, StandbySetup
from hashfleet_agent.standby.timing import OutageClock
from hashfleet_proto.pacing import Backoff
from hashfleet_proto.protocol import STANDBY_CAPABILITY
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello, Share
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_STARTING, DeviceStatus
from hashfleet_proto.v1.standby_pb2 import BacklogRecord, BacklogShare, StandbyPlan

log = logging.getLogger(__name__)

_FINISHING_S = 10.0
_FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 60.0


class StandbySwitch:
    """Stands between a host and its stream to a coordinator, and starts the standby when there is none.

    While the host mines alone, a new stream is held: the coordinator hears the hello and logs in to its
    pools, and its orders are gathered. They are passed on together when the host hands back, so the cards
    idle only for the round trip that brings their leases.
    """

    def __init__(self, host: Client, options: AgentOptions, token: Token) -> None:
        self.outbox = host.outbox
        self._host = host
        self._fallback = fallback = options.direct_fallback
        member = membership(token, options.name)
        self._setup = StandbySetup(options.name, backlog_file(options.state_dir, member))
        self._backlog = Backlog(self._setup.backlog_file)
        self._store = PlanStore(options.state_dir, member, self.outbox.is_urgent.set)
        after_s = fallback.after_s if fallback else DIRECT_FALLBACK_AFTER_S
        self._clock = OutageClock(after_s, SystemRandom(), time.monotonic(), self._store.silent_s)
        self._changed = asyncio.Event()
        self._standby: StandbyProcess | None = None
        # A standby that has handed back and is still writing to the backlog.
        self._finishing: asyncio.Task[None] | None = None
        self._retries = Backoff(_FIRST_RETRY_S, _LONGEST_RETRY_S)
        self._retry_at = -inf
        self._link_trouble = ""
        self._host_hello, self._sent_hello = Hello(), Hello()
        # The state of the present stream.
        self._heard_at = -inf
        self._held: ConnectResponse | None = None
        self._may_send_backlog = False

    @property
    def is_alone(self) -> bool:
        return self._standby is not None

    async def run(self) -> None:
        """Run until cancelled. Call `stop` afterwards."""
        saving = asyncio.create_task(self._store.run())
        try:
            while True:
                self._changed.clear()
                wait_s = self._step(time.monotonic()) - time.monotonic()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), wait_s if wait_s < inf else None)
        finally:
            saving.cancel()

    async def stop(self, grace_s: float) -> None:
        if self._standby:
            await self._standby.close(grace_s)
        if self._finishing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._finishing, grace_s)
        self._keep_unacknowledged_shares()
        self._store.note_answered(False)
        self._backlog.close()
        await self._store.save()

    # Deciding

    def _step(self, now: float) -> float:
        """Start or end the standby if it is time to, and return when to look again."""
        has_plan = bool(self._fallback and self._store.plan.document)
        if self._standby and self._standby.ended.done():
            self._retry_at = now + self._retries.next_delay_s()
            self._end_standby(f"the standby {self._standby.ended.result()}", logging.WARNING)
        if not self._standby:
            due_at = max(self._clock.alone_at, self._retry_at) if has_plan and not self._finishing else inf
            if now < due_at:
                return due_at
            self._start_standby(now)
        if not has_plan:
            self._end_standby("its pools no longer allow that")
        elif self._held is not None:
            due_at = self._clock.hand_back_at(has_work=_has_work_for_all(self._held))
            if now < due_at and not self._held.tasks:
                return due_at
            self._clock.handed_back(now)
            self._retries.reset()
            self._end_standby("a coordinator has taken over")
        return inf

    def _start_standby(self, now: float) -> None:
        assert self._fallback
        log.warning("no coordinator answers, so this rig mines alone")
        self._clock.went_alone(now)
        self._backlog.close()
        self.outbox.is_for_standby = True
        self._standby = StandbyProcess(
            self._fallback.standby_module, self._setup, self._store.plan, self._host
        )
        self._standby.ended.add_done_callback(lambda _: self._changed.set())

    def _end_standby(self, cause: str, level: int = logging.INFO) -> None:
        """Give the host to the held stream, if there is one."""
        assert self._standby
        log.log(level, "this rig no longer mines alone: %s", cause)
        standby, self._standby = self._standby, None
        standby.detach()
        self.outbox.is_for_standby = False
        self._finishing = asyncio.create_task(standby.close(_FINISHING_S))
        self._finishing.add_done_callback(self._note_finished)
        self._host.lose_coordinator(self._link_trouble or cause)
        if self._held is not None:
            self._host_hello.CopyFrom(self._host.introduce().hello)
            held, self._held = self._held, None
            self._host.receive(held)
            self.outbox.is_urgent.set()

    def _note_finished(self, _: object) -> None:
        self._finishing = None
        self._changed.set()
        self.outbox.is_urgent.set()

    # The stream's client

    def introduce(self) -> ConnectRequest:
        self._host_hello.CopyFrom(self._host.introduce().hello)
        self._sent_hello = self._hello()
        return ConnectRequest(hello=self._sent_hello)

    def receive(self, response: ConnectResponse) -> None:
        self._heard_at = time.monotonic()
        if is_first := response.HasField("welcome"):
            self._clock.connected(self._heard_at)
            self._store.note_answered(True)
            self._may_send_backlog, self._link_trouble = True, ""
        # If the first message has no plan, erase ours: the coordinator has none for this agent, or is too old
        # to update it.
        if is_first or response.HasField("standby_plan"):
            self._replace_plan(response.standby_plan)
        if response.backlog_stored:
            self._may_send_backlog = self._backlog.remove_through(response.backlog_stored)
            self.outbox.is_urgent.set()
        if self._standby:
            self._hold(response)
        else:
            self._host.receive(response)

    def report(self, *, everything: bool) -> ConnectRequest:
        if self._standby:
            request = ConnectRequest(statuses=self._held_statuses() if everything else ())
        else:
            request = self._host.report(everything=everything)
            if self._may_send_backlog and not self._finishing:
                self._may_send_backlog = False
                if batch := self._backlog.next_batch():
                    request.backlog.CopyFrom(batch)
        if request.HasField("hello"):
            self._host_hello.CopyFrom(request.hello)
        has_new_logins = self._store.stored_logins != dict(self._sent_hello.standby_logins)
        if (everything or has_new_logins or request.HasField("hello")) and (
            hello := self._hello()
        ) != self._sent_hello:
            request.hello.CopyFrom(hello)
            self._sent_hello = hello
        return request

    def note_end(self, ended: StreamEnded) -> None:
        """Take in why a stream has ended, or could not be opened."""
        if self._store.is_answered and not self._standby:
            self._keep_unacknowledged_shares()
        self._store.note_answered(False)
        self._held, self._may_send_backlog, self._link_trouble = None, False, str(ended)
        if ended.is_expulsion:
            self._store.replace(StandbyPlan())
        if ended.is_answer:
            self._clock.turned_away()
            if self._standby:
                self._end_standby("a coordinator has turned it away")
        else:
            self._clock.lost(max(self._heard_at, time.monotonic() - ended.silent_s))
        self._changed.set()

    def lose_coordinator(self, reason: str) -> None:
        if not self._standby:
            self._host.lose_coordinator(reason)

    def _hello(self) -> Hello:
        hello = Hello()
        hello.CopyFrom(self._host_hello)
        if self._fallback:
            hello.capabilities.append(STANDBY_CAPABILITY)
        hello.standby_logins.update(self._store.stored_logins)
        return hello

    def _replace_plan(self, plan: StandbyPlan) -> None:
        if self._standby and plan.document and plan.document != self._store.plan.document:
            self._standby.follow(plan)
        self._store.replace(StandbyPlan(document=plan.document, logins=plan.logins))
        self._changed.set()

    def _hold(self, response: ConnectResponse) -> None:
        self._held = self._held or ConnectResponse()
        if response.HasField("desired"):
            self._held.ClearField("desired")
        self._held.MergeFrom(response)
        self._changed.set()

    def _held_statuses(self) -> list[DeviceStatus]:
        reason = f"it mines alone until this coordinator has stayed up for {self._clock.steady_s:g} s"
        return [
            DeviceStatus(address=device.address, state=DEVICE_STATE_STARTING, reason=reason)
            for device in self._sent_hello.devices
        ]

    def _keep_unacknowledged_shares(self) -> None:
        """Store the shares that a pool may have had, so that they get a row even if this agent is killed."""
        if self._store.plan.document and (shares := self.outbox.unacknowledged_shares()):
            self._backlog.put((share.claim.hash, _unknown_share(share)) for share in shares)


def _has_work_for_all(orders: ConnectResponse) -> bool:
    assignments = orders.desired.assignments
    return orders.HasField("desired") and all(each.connection or each.paused for each in assignments)


def _unknown_share(share: Share) -> BacklogRecord:
    return BacklogRecord(
        share=BacklogShare(
            hash=share.claim.hash,
            time=time.time(),
            device=share.address,
            pool=share.claim.pool,
            algorithm=share.claim.algorithm,
            verdict="unknown",
            reason="its coordinator was lost before it had recorded the share",
        )
    )
