"""The types by which the coordinator's parts call one another without importing one another."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import grpc

from hashfleet_proto.v1.fleet_pb2 import DeviceView

ServicerContext = grpc.aio.ServicerContext[Any, Any]


class DeviceLister(Protocol):
    def __call__(self, *, agent: str = "", with_worker_log: bool = False) -> Awaitable[list[DeviceView]]:
        """List the whole fleet's devices afresh, as `FleetQueries.devices` does."""


# Tells whether this coordinator now leads. Only the leader runs rollouts, budgets and retention.
IsLeader = Callable[[], bool]
