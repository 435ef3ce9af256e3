"""The gRPC service that creates, lists and revokes tokens."""

import time

from google.protobuf.timestamp_pb2 import Timestamp

from hashfleet_coordinator.api.rpc.guard import ServicerContext, caller_name, metadata_text
from hashfleet_coordinator.api.web.site import Site
from hashfleet_coordinator.auth.agent_registry import AgentRegistry
from hashfleet_coordinator.auth.sign_ins import LINK_LIFETIME_S, SignIns
from hashfleet_coordinator.auth.tokens import StoredToken, TokenStore
from hashfleet_coordinator.mining.effects import History
from hashfleet_coordinator.mining.records import EventKind, EventRecord
from hashfleet_proto.protocol import AUTHORIZATION_KEY
from hashfleet_proto.v1 import tokens_pb2 as pb
from hashfleet_proto.v1.tokens_pb2_grpc import TokenServiceServicer


def _view(token: StoredToken) -> pb.TokenView:
    return pb.TokenView(
        id=token.id,
        name=token.name,
        role=token.role,
        created=Timestamp(seconds=int(token.created)),
        expires=None if token.expires is None else Timestamp(seconds=int(token.expires)),
        revoked=token.revoked,
    )


class TokenService(TokenServiceServicer):
    def __init__(
        self, tokens: TokenStore, registry: AgentRegistry, history: History, sign_ins: SignIns, site: Site
    ) -> None:
        self._sign_ins = sign_ins
        self._site = site
        self._tokens = tokens
        self._registry = registry
        self._history = history

    async def CreateToken(
        self, request: pb.CreateTokenRequest, context: ServicerContext
    ) -> pb.CreateTokenResponse:
        lifetime_s = request.lifetime_s if request.HasField("lifetime_s") else None
        token = await self._tokens.create(request.name, request.role, lifetime_s)
        self._record(EventKind.TOKEN_CREATED, f"{request.role} token {request.name} was created")
        return pb.CreateTokenResponse(token=token.encode())

    async def ListTokens(
        self, request: pb.ListTokensRequest, context: ServicerContext
    ) -> pb.ListTokensResponse:
        return pb.ListTokensResponse(tokens=map(_view, await self._tokens.refresh()))

    async def RevokeToken(
        self, request: pb.RevokeTokenRequest, context: ServicerContext
    ) -> pb.RevokeTokenResponse:
        await self._tokens.revoke(request.name)
        self._record(EventKind.REVOKED, f"token {request.name} was revoked")
        return pb.RevokeTokenResponse()

    async def RevokeAgent(
        self, request: pb.RevokeAgentRequest, context: ServicerContext
    ) -> pb.RevokeAgentResponse:
        await self._registry.revoke(request.name, caller_name())
        return pb.RevokeAgentResponse()

    async def GetSignInLink(
        self, request: pb.GetSignInLinkRequest, context: ServicerContext
    ) -> pb.GetSignInLinkResponse:
        site, token = self._site, await self._tokens.authenticate(metadata_text(context, AUTHORIZATION_KEY))
        return pb.GetSignInLinkResponse(
            url=f"{site.url}/sign-in?code={self._sign_ins.link_code(token)}",
            lifetime_s=LINK_LIFETIME_S,
            certificate_sha256=site.certificate.sha256
            if site.certificate and site.has_fleet_certificate
            else b"",
        )

    def _record(self, kind: EventKind, message: str) -> None:
        self._history.event(EventRecord(time.time(), kind, message, actor=caller_name()))
