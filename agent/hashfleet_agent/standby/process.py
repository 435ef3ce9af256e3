"""The standby as the agent sees it: a child process that stands in for a coordinator.

The agent sends it a `StandbySetup`, and then plans and requests. It answers with serialised responses, as a
coordinator does. They pass over the private channel of every child, so the standby has no listener.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hashfleet_agent.children import ChildProcess, Stop
from hashfleet_agent.link.stream import Client
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse
from hashfleet_proto.v1.standby_pb2 import StandbyPlan

log = logging.getLogger(__name__)

REPORT_INTERVAL_S = 2.0
# The standby counts as hung after this many unanswered reports. Reports are counted, not seconds, so a
# stalled agent does not blame it.
_MOST_UNANSWERED_REPORTS = 30


@dataclass(frozen=True, slots=True)
class StandbySetup:
    agent: str
    backlog_file: Path


@dataclass(frozen=True, slots=True)
class PlanChanged:
    document: str


class StandbyProcess:
    """Starts a standby, and serves `host` from it until `detach`."""

    def __init__(self, module: str, setup: StandbySetup, plan: StandbyPlan, host: Client) -> None:
        self._host = host
        self._is_attached = True
        self._unanswered_reports = 0
        self._child = ChildProcess(module, {}, self._receive, lambda line: log.info("alone: %s", line))
        self.ended = self._child.ended
        self._child.send(setup)
        self.follow(plan)
        self._send(host.introduce())
        self._reporting = asyncio.create_task(self._keep_reporting())

    def follow(self, plan: StandbyPlan) -> None:
        self._child.send(PlanChanged(plan.document))

    def detach(self) -> None:
        """Send the last counts and shares, and ask the standby to finish. The host is free at once."""
        if self._is_attached and not self.ended.done():
            self._send(self._host.report(everything=True))
            while shares := self._host.outbox.take_shares():
                self._send(ConnectRequest(shares=shares))
            self._child.send(Stop())
        self._is_attached = False
        self._reporting.cancel()

    async def close(self, grace_s: float) -> None:
        """Detach, and give the standby this long to hear the pool's last answers."""
        self.detach()
        try:
            await asyncio.wait([self.ended], timeout=grace_s)
        finally:
            await self._child.close()

    def _send(self, request: ConnectRequest) -> None:
        self._child.send(request.SerializeToString())

    def _receive(self, wire: bytes) -> None:
        self._unanswered_reports = 0
        response = ConnectResponse.FromString(wire)
        if not self._is_attached:
            self._host.outbox.acknowledge(response.acknowledged_shares)
        elif wire:
            self._host.receive(response)

    async def _keep_reporting(self) -> None:
        outbox, clock = self._host.outbox, asyncio.get_running_loop().time
        due_at = clock()
        while self._unanswered_reports < _MOST_UNANSWERED_REPORTS:
            outbox.is_urgent.clear()
            if is_due := clock() >= due_at:
                due_at = clock() + REPORT_INTERVAL_S
                self._unanswered_reports += 1
            if (request := self._host.report(everything=is_due)).ListFields() or is_due:
                self._send(request)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due_at):
                    await outbox.is_urgent.wait()
        self._child.kill()
