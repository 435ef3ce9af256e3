"""The --wait flag, which waits until every affected device has applied or refused a change."""

import sys
import time
from typing import Annotated

import typer

from hashfleet.ctl.connection import Connection
from hashfleet.display import duration, plain
from hashfleet.failures import CommandError
from hashfleet.options import seconds
from hashfleet_coordinator.errors import listed
from hashfleet_proto.v1.profiles_pb2 import ChangeScope, GetProgressRequest, GetProgressResponse
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub

_DEFAULT_TIMEOUT_S = 120
_POLL_INTERVAL_S = 0.5

WaitOption = Annotated[
    bool, typer.Option("--wait", help="Wait for the devices, and exit 1 if one refuses a setting.")
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        parser=seconds,
        metavar="TIME",
        help="How long --wait waits, not counting a canary.",
        show_default="2m",
    ),
]


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def wait_for_devices(connection: Connection, change: ChangeScope, timeout_s: float | None) -> None:
    revision = change.revision
    timeout_s = _DEFAULT_TIMEOUT_S if timeout_s is None else timeout_s
    method = ProfileServiceStub(connection.channel).GetProgress
    give_up, told = time.monotonic() + timeout_s, ""
    while True:
        try:
            progress = connection.call(method, GetProgressRequest(change=change))
        except CommandError:
            # Keep trying until the deadline, since the coordinator may be restarting.
            if time.monotonic() > give_up:
                raise
        else:
            rollout = progress.rollout if progress.rollout.revision == revision and revision else None
            if rollout and rollout.phase == "rolled-back":
                raise CommandError(rollout.message)
            if rollout and rollout.message != told:
                say(f"canary: {(told := rollout.message)}")
            if rollout and rollout.phase != "completed":
                give_up = time.monotonic() + timeout_s
            elif not progress.pending or time.monotonic() > give_up:
                return _conclude(progress, revision, timeout_s)
        time.sleep(_POLL_INTERVAL_S)


def _conclude(progress: GetProgressResponse, revision: int, timeout_s: float) -> None:
    if progress.revision != revision:
        say(f"revision {progress.revision} has since replaced revision {revision}")
    if progress.unreachable:
        say(f"offline or missing, to catch up on their return: {listed(list(progress.unreachable))}")
    failures = [f"{each.device} refused {each.key}: {each.reason}" for each in progress.refusals]
    failures += [f"{name} did not answer within {duration(timeout_s)}" for name in progress.pending]
    if failures:
        summary = f"revision {progress.revision} is not fully in force; see `coordinatorctl explain DEVICE`"
        raise CommandError("\n".join([summary, *failures]))
    if not progress.untouched:
        say(f"revision {progress.revision} is in force on every connected device ({progress.settled})")
    elif progress.settled:
        devices = f"every connected device that it changes ({progress.settled})"
        say(f"revision {progress.revision} is in force on {devices}")
    else:
        say(f"revision {revision} changes no connected device just now")
