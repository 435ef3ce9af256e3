"""The other coordinators that share the database."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import grpc
from sqlalchemy import Connection, Double, cast, delete, extract, func, select

from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import IsLeader
from hashfleet_coordinator.database.tables.fleet import coordinators
from hashfleet_proto.channels import Address, call_metadata, explain_failure, open_channel
from hashfleet_proto.tokens import Token

T = TypeVar("T")

GONE_AFTER_S = 10
_FORGOTTEN_AFTER_S = 3600
_ANSWER_TIMEOUT_S = 5


@dataclass(frozen=True, slots=True)
class Peer:
    name: str
    address: Address
    channel: grpc.aio.Channel
    metadata: tuple[tuple[str, str], ...]


class Peers:
    def __init__(self, database: Database, name: str, token: Token, is_leader: IsLeader) -> None:
        self.name = name
        self.alive: dict[str, Peer] = {}
        # Those that fell silent within the last hour without leaving, as after a crash.
        self.lost: list[str] = []
        self._database = database
        self._token = token
        self._is_leader = is_leader

    def answers_for(self, coordinator: str) -> bool:
        """Tell whether this coordinator lists another's agents. The leader does so for any that is gone."""
        return coordinator not in self.alive and self._is_leader()

    async def refresh(self, own_address: Address) -> None:
        """Say that this coordinator is alive, and learn which others are."""
        now = cast(extract("epoch", func.now()), Double)
        columns = {"address": str(own_address), "last_heard": now}
        upsert = self._database.insert(coordinators).values(name=self.name, **columns)

        def exchange(connection: Connection) -> tuple[dict[str, Address], list[str]]:
            connection.execute(upsert.on_conflict_do_update(index_elements=["name"], set_=columns))
            if self._is_leader():
                connection.execute(
                    delete(coordinators).where(coordinators.c.last_heard < now - _FORGOTTEN_AFTER_S)
                )
            is_alive = (coordinators.c.last_heard > now - GONE_AFTER_S).label("is_alive")
            others = select(coordinators, is_alive).where(
                coordinators.c.name != self.name, coordinators.c.last_heard > now - _FORGOTTEN_AFTER_S
            )
            rows = connection.execute(others).all()
            alive = {row.name: Address.parse(row.address) for row in rows if row.is_alive}
            return alive, [row.name for row in rows if not row.is_alive]

        addresses, self.lost = await self._database.run(exchange)
        for peer in [peer for peer in self.alive.values() if addresses.get(peer.name) != peer.address]:
            await self.alive.pop(peer.name).channel.close()
        for name in addresses.keys() - self.alive.keys():
            channel = open_channel(addresses[name], self._token)
            self.alive[name] = Peer(name, addresses[name], channel, call_metadata(self._token))

    async def ask(self, call: Callable[[Peer], Awaitable[T]]) -> tuple[list[T], dict[str, str]]:
        """Call every peer. Return the answers and, by peer name, the reason for each failure."""
        answers: list[T] = []
        problems: dict[str, str] = {}

        async def ask_one(peer: Peer) -> None:
            try:
                answers.append(await asyncio.wait_for(call(peer), _ANSWER_TIMEOUT_S))
            except grpc.aio.AioRpcError as error:
                problems[peer.name] = explain_failure(peer.address, error.code(), error.details())
            except TimeoutError:
                problems[peer.name] = explain_failure(peer.address, grpc.StatusCode.DEADLINE_EXCEEDED, None)

        # A refresh closes a departed peer's channel. That cancels its call, which counts as no answer.
        await asyncio.gather(*map(ask_one, self.alive.values()), return_exceptions=True)
        return answers, problems

    async def leave(self) -> None:
        while self.alive:
            await self.alive.popitem()[1].channel.close()
        if self._database.is_shared:
            farewell = delete(coordinators).where(coordinators.c.name == self.name)
            await self._database.run(lambda connection: connection.execute(farewell))
