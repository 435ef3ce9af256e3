"""The `coordinatorctl tokens` commands, which create, list and revoke tokens."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import connection_of
from hashfleet.failures import CommandError
from hashfleet.listing import Column, Format, FormatOption, Row, WatchOption, show
from hashfleet.options import seconds
from hashfleet_coordinator.queries.rows import moment, optional
from hashfleet_proto.v1 import tokens_pb2 as pb
from hashfleet_proto.v1.tokens_pb2_grpc import TokenServiceStub

tokens_app = typer.Typer(
    help="Create, list and revoke tokens.",
    epilog=examples(
        "coordinatorctl tokens create garage --role join --expires 7d > join-token",
        "coordinatorctl tokens list",
    ),
    no_args_is_help=True,
    rich_markup_mode=None,
)

_COLUMNS = tuple(map(Column, ("name", "role", "state", "created", "expires", "id")))


class RoleChoice(StrEnum):
    JOIN = "join"
    ADMIN = "admin"
    READ_ONLY = "read-only"


def _row(token: pb.TokenView) -> Row:
    has_expired = token.HasField("expires") and moment(token.expires) <= datetime.now(UTC)
    return {
        "name": token.name,
        "role": token.role,
        "state": "revoked" if token.revoked else "expired" if has_expired else "valid",
        "created": moment(token.created),
        "expires": optional(token, "expires", moment),
        "id": token.id,
    }


@tokens_app.command(
    epilog=examples(
        "coordinatorctl tokens create garage --expires 7d > join-token",
        "coordinatorctl tokens create viewer --role read-only > viewer-token",
    )
)
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Shown beside each change that the token makes.")],
    role: Annotated[RoleChoice, typer.Option(help="What the token may do.")] = RoleChoice.JOIN,
    expires: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="TIME", help="Its lifetime.", show_default="no expiry"),
    ] = None,
) -> None:
    """Print a new token. It cannot be shown again."""
    connection = connection_of(context)
    request = pb.CreateTokenRequest(name=name, role=role, lifetime_s=expires)
    print(connection.call(TokenServiceStub(connection.channel).CreateToken, request).token)


@tokens_app.command("list", epilog=examples("coordinatorctl tokens list"))
def list_tokens(
    context: typer.Context, output_format: FormatOption = Format.TABLE, watch: WatchOption = False
) -> None:
    """List the tokens, without their secrets."""
    connection = connection_of(context)

    def fetch() -> list[Row]:
        answer = connection.call(TokenServiceStub(connection.channel).ListTokens, pb.ListTokensRequest())
        return list(map(_row, answer.tokens))

    show(fetch, _COLUMNS, output_format, watch)


@tokens_app.command(
    epilog=examples("coordinatorctl tokens revoke garage", "coordinatorctl tokens revoke --agent rig-7")
)
def revoke(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="The token's name.")] = None,
    # This flag has its own variable, so that HASHFLEET_AGENT, a filter for listings, never revokes an agent.
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            envvar="HASHFLEET_REVOKE_AGENT",
            help="Revoke this agent's own key, and end its stream.",
        ),
    ] = None,
) -> None:
    """Revoke a token or one agent. Agents that a join token enrolled keep their own keys."""
    if bool(name) == bool(agent):
        raise CommandError("name either a token or, with --agent, an agent", status=2)
    connection = connection_of(context)
    service = TokenServiceStub(connection.channel)
    if name:
        connection.call(service.RevokeToken, pb.RevokeTokenRequest(name=name))
        print(f"revoked token {name}")
    elif agent:
        connection.call(service.RevokeAgent, pb.RevokeAgentRequest(name=agent))
        print(f"revoked agent {agent}")
