"""ArchiveService, for admins, and DownloadService, for agents and other coordinators."""

import time
from collections.abc import AsyncIterator, Callable

from hashfleet_coordinator.api.rpc.guard import (
    ServicerContext,
    caller_is_peer,
    caller_name,
    errors_as_status,
    metadata_text,
)
from hashfleet_coordinator.archives.invitations import Invitations
from hashfleet_coordinator.archives.store import ArchiveStore
from hashfleet_coordinator.archives.upgrades import Upgrades
from hashfleet_coordinator.auth.agent_registry import AgentRegistry
from hashfleet_coordinator.auth.tokens import Role, TokenStore
from hashfleet_coordinator.errors import Forbidden
from hashfleet_coordinator.mining.records import EventKind, EventRecord
from hashfleet_proto import protocol
from hashfleet_proto.v1 import archives_pb2 as pb
from hashfleet_proto.v1.archives_pb2_grpc import ArchiveServiceServicer, DownloadServiceServicer


class ArchiveService(ArchiveServiceServicer):
    def __init__(
        self,
        store: ArchiveStore,
        invitations: Invitations,
        upgrades: Upgrades,
        record: Callable[[EventRecord], None],
    ) -> None:
        self._store = store
        self._invitations = invitations
        self._upgrades = upgrades
        self._record = record

    async def AddArchive(
        self, request: pb.AddArchiveRequest, context: ServicerContext
    ) -> pb.AddArchiveResponse:
        if view := await self._store.add_part(request):
            self._record_change(f"archive {view.name} was added, with SHA-256 {view.sha256}")
        return pb.AddArchiveResponse(archive=view)

    async def ListArchives(
        self, request: pb.ListArchivesRequest, context: ServicerContext
    ) -> pb.ListArchivesResponse:
        if not caller_is_peer():
            return pb.ListArchivesResponse(archives=await self._store.everywhere())
        if request.pack_own:
            await self._store.pack_own()
        return pb.ListArchivesResponse(archives=self._store.local())

    async def RemoveArchive(
        self, request: pb.RemoveArchiveRequest, context: ServicerContext
    ) -> pb.RemoveArchiveResponse:
        copies = await self._store.remove(request.name, own_only=caller_is_peer())
        if not caller_is_peer():
            self._record_change(f"archive {request.name} was removed")
        return pb.RemoveArchiveResponse(copies=copies)

    async def Invite(self, request: pb.InviteRequest, context: ServicerContext) -> pb.InviteResponse:
        return await self._invitations.create(request, caller_name())

    async def UpgradeAgents(
        self, request: pb.UpgradeAgentsRequest, context: ServicerContext
    ) -> AsyncIterator[pb.UpgradeAgentsResponse]:
        async for news in self._upgrades.run(request, caller_name()):
            yield news

    def _record_change(self, message: str) -> None:
        self._record(EventRecord(time.time(), EventKind.ARCHIVE_CHANGED, message, actor=caller_name()))


class DownloadService(DownloadServiceServicer):
    """Checks its callers itself, because an agent has a key and no token."""

    def __init__(self, store: ArchiveStore, registry: AgentRegistry, tokens: TokenStore) -> None:
        self._store = store
        self._registry = registry
        self._tokens = tokens

    async def ReadArchive(
        self, request: pb.ReadArchiveRequest, context: ServicerContext
    ) -> pb.ReadArchiveResponse:
        async with errors_as_status(context):
            if agent := metadata_text(context, protocol.AGENT_NAME_KEY):
                # With no join token, this admits only an agent that is already enrolled.
                await self._registry.admit(agent, metadata_text(context, protocol.AGENT_SECRET_KEY), "")
            else:
                token = await self._tokens.authenticate(metadata_text(context, protocol.AUTHORIZATION_KEY))
                if token.role != Role.PEER:
                    raise Forbidden("only agents and coordinators download archives")
            data = await self._store.read(request.sha256, request.offset, own_only=not agent)
        return pb.ReadArchiveResponse(data=data)
