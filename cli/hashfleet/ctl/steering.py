"""The `coordinatorctl pause`, `resume` and `restart` commands."""

from collections.abc import Iterable
from typing import Annotated

import typer

from hashfleet.application import examples
from hashfleet.ctl.connection import connection_of
from hashfleet.ctl.fleet import warn_of_unmatched
from hashfleet.display import duration, plain
from hashfleet.options import seconds
from hashfleet_proto.v1.profiles_pb2 import PauseRequest, RestartRequest, ResumeRequest
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

PAUSE_EXAMPLES = examples(
    "coordinatorctl pause rig7",
    "coordinatorctl pause rig7/1 --for 2h",
    "coordinatorctl pause 'model=*3060*,site=garage'",
)
RESUME_EXAMPLES = examples("coordinatorctl resume rig7", "coordinatorctl resume all")
RESTART_EXAMPLES = examples("coordinatorctl restart rig7/0000:01:00.0", "coordinatorctl restart site=garage")

SelectorArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="SELECTOR",
        help="all, AGENT, AGENT/DEVICE, AGENT/NUMBER, or match keys as K=V. Each takes globs.",
    ),
]


def pause(
    context: typer.Context,
    selector: SelectorArgument,
    length_s: Annotated[
        float | None, typer.Option("--for", parser=seconds, metavar="TIME", help="Resume after this long.")
    ] = None,
) -> None:
    """Stop devices mining. A pause outlasts apply, rollback and restarts."""
    request = PauseRequest(selector=",".join(selector))
    if length_s is not None:
        request.duration.FromMilliseconds(round(length_s * 1000))
    connection = connection_of(context)
    devices = connection.call(ProfileServiceStub(connection.channel).Pause, request).devices
    _print_each(devices, "paused" if length_s is None else f"paused for {duration(length_s)}")
    warn_of_unmatched(connection, request.selector)


def resume(context: typer.Context, selector: SelectorArgument) -> None:
    """End the pause of these devices."""
    connection, request = connection_of(context), ResumeRequest(selector=",".join(selector))
    _print_each(connection.call(ProfileServiceStub(connection.channel).Resume, request).devices, "resumed")
    warn_of_unmatched(connection, request.selector)


def restart(context: typer.Context, selector: SelectorArgument) -> None:
    """Replace the workers of these devices, which also ends a quarantine."""
    connection, request = connection_of(context), RestartRequest(selector=",".join(selector))
    _print_each(
        connection.call(ProfileServiceStub(connection.channel).Restart, request).devices, "restarting"
    )
    warn_of_unmatched(connection, request.selector)


def _print_each(devices: Iterable[str], outcome: str) -> None:
    for name in devices:
        print(plain(name), outcome)
