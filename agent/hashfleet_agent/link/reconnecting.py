"""Keeps the agent connected to one of its coordinators."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice

from hashfleet_agent.errors import AgentError
from hashfleet_agent.link.stream import Client, Stream, StreamEnded, WelcomeOverdue
from hashfleet_proto.channels import Address
from hashfleet_proto.pacing import Backoff, jittered_s
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.agent_pb2 import ConnectResponse

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.2
LONGEST_RETRY_S = 5.0
REFUSED_RETRY_S = 30.0
FIRST_WELCOME_DEADLINE_S = 10.0
LONGEST_WELCOME_DEADLINE_S = 90.0
# A stream that ends sooner than this does not reset the back-off.
_STEADY_S = 5.0


class Reconnector:
    """Keeps one stream open to any of the coordinators, and retries with back-off when it ends."""

    def __init__(
        self,
        coordinators: Sequence[Address],
        token: Token,
        identity: Mapping[str, str],
        client: Client,
        on_end: Callable[[StreamEnded], None] = lambda _: None,
    ) -> None:
        self.is_connected = False
        self._coordinators = coordinators
        self._token = token
        self._identity = identity
        self._client = client
        self._on_end = on_end
        self._leaving = asyncio.Event()
        self._was_ever_welcomed = False
        self._connected_at = 0.0
        # The last failure logged for each coordinator, so that an outage is logged once.
        self._last_logged: dict[Address, str] = {}
        self._refusing: set[Address] = set()
        # The longer deadlines of the coordinators that have failed to welcome us in time.
        self._longer_deadlines_s: dict[Address, float] = {}

    def leave(self) -> None:
        """Make `run` send the last counts and shares, and return."""
        self._leaving.set()
        self._client.outbox.is_urgent.set()

    async def run(self) -> None:
        """Stay connected until `leave`. Raises AgentError if refused before any coordinator lets us in."""
        backoff = Backoff(FIRST_RETRY_S, LONGEST_RETRY_S)
        for address in islice(cycle(self._coordinators), random.randrange(len(self._coordinators)), None):
            try:
                await self._use(address)
            except StreamEnded as ended:
                if self._leaving.is_set():
                    return
                self._note_end(address, ended)
            if self.is_connected and time.monotonic() - self._connected_at > _STEADY_S:
                backoff.reset()
            self.is_connected = False
            delay_s = backoff.next_delay_s()
            wait_s = REFUSED_RETRY_S if self._refusing.issuperset(self._coordinators) else delay_s
            await asyncio.sleep(jittered_s(wait_s))

    async def _use(self, address: Address) -> None:
        async with Stream(address, self._token, self._identity, self._client) as stream:
            first = await self._greet(address, stream)
            log.info("connected to the coordinator at %s", address)
            self.is_connected = self._was_ever_welcomed = True
            self._connected_at = time.monotonic()
            self._last_logged.clear()
            await stream.exchange(first, self._leaving)

    async def _greet(self, address: Address, stream: Stream) -> ConnectResponse:
        deadline_s = self._longer_deadlines_s.get(address, FIRST_WELCOME_DEADLINE_S)
        try:
            first = await stream.greet(deadline_s)
        except WelcomeOverdue:
            # A whole fleet may be queueing at this coordinator. If every agent kept the short deadline,
            # their retries would lengthen the queue until no agent was served.
            self._longer_deadlines_s[address] = min(3 * deadline_s, LONGEST_WELCOME_DEADLINE_S)
            raise
        self._longer_deadlines_s.clear()
        return first

    def _note_end(self, address: Address, ended: StreamEnded) -> None:
        reason = str(ended)
        self._on_end(ended)
        if ended.is_refusal and not self._was_ever_welcomed:
            raise AgentError(reason)
        if ended.is_refusal:
            self._refusing.add(address)
        else:
            self._refusing.discard(address)
        if self._last_logged.get(address) != reason:
            self._last_logged[address] = reason
            log.warning("%s; the agent keeps trying", reason)
        self._client.lose_coordinator(reason)
