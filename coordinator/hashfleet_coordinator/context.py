"""What the coordinator's services may ask of one another."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import grpc

from hashfleet_proto.v1.fleet_pb2 import DeviceView

ServicerContext = grpc.aio.ServicerContext[Any, Any]


class DeviceLister(Protocol):
    def __call__(self, *, agent: str = "", with_worker_log: bool = False) -> Awaitable[list[DeviceView]]:
        """The devices of the whole fleet, on every coordinator that shares the database."""


# Whether this coordinator is, just now, the one that runs rollouts and retention.
IsLeader = Callable[[], bool]
