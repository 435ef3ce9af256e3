"""NotificationService: trying the notification targets over gRPC."""

from hashfleet_coordinator.api.rpc.guard import ServicerContext
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.notifications.controller import Notifier
from hashfleet_proto.v1 import notifications_pb2 as pb
from hashfleet_proto.v1.notifications_pb2_grpc import NotificationServiceServicer


class NotificationService(NotificationServiceServicer):
    def __init__(self, notifier: Notifier, live: LiveState) -> None:
        self._notifier = notifier
        self._live = live

    async def TestTargets(
        self, request: pb.TestTargetsRequest, context: ServicerContext
    ) -> pb.TestTargetsResponse:
        # The target may have been applied a moment ago, through another coordinator.
        await self._live.refresh()
        reports = await self._notifier.test(request.name)
        return pb.TestTargetsResponse(reports=(pb.TargetReport(**each._asdict()) for each in reports))
