"""ProfileService."""

import asyncio
import time
from collections.abc import Iterable
from datetime import UTC, datetime

from google.protobuf.duration_pb2 import Duration

from hashfleet_coordinator.api.rpc.guard import caller_name
from hashfleet_coordinator.config import reports
from hashfleet_coordinator.config.applying import Application, Outcome
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.config.fleetfile.writing import Change, to_yaml
from hashfleet_coordinator.config.selectors import Selector, name_of
from hashfleet_coordinator.config.steering import Steering
from hashfleet_coordinator.context import ServicerContext
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.rollouts.canary import DEFAULT_WATCH_S, CanaryPlan
from hashfleet_proto.v1 import profiles_pb2 as pb
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceServicer

_LONGEST_FILE_NAME = 200
_MOST_EXPLAINED = 64
_LONGEST_DURATION_S = 100 * 365 * 86400
_LATEST_PREVIEW = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


class ProfileService(ProfileServiceServicer):
    def __init__(self, steering: Steering) -> None:
        self._steering = steering
        self._live = steering.live

    async def Apply(self, request: pb.ApplyRequest, context: ServicerContext) -> pb.ApplyResponse:
        name = "".join(filter(str.isprintable, request.file_name[-_LONGEST_FILE_NAME:])) or "the file"
        plan = _canary_plan(request.canary) if request.HasField("canary") else None
        file = await asyncio.to_thread(receive_fleet_file, request.file, name, dict(request.attachments))
        outcome = await self._steering.apply(
            Application(file, caller_name(), request.prune, request.dry_run, plan)
        )
        return pb.ApplyResponse(
            outcome=_outcome(outcome),
            device_changes=_changes(outcome.device_changes),
            canary_devices=outcome.canary_devices,
        )

    async def Rollback(self, request: pb.RollbackRequest, context: ServicerContext) -> pb.RollbackResponse:
        revision = request.revision if request.HasField("revision") else None
        return pb.RollbackResponse(outcome=_outcome(await self._steering.rollback(revision, caller_name())))

    async def SetDeviceKeys(
        self, request: pb.SetDeviceKeysRequest, context: ServicerContext
    ) -> pb.SetDeviceKeysResponse:
        view = Selector.parse(request.device).select_one(await self._steering.list_devices())
        outcome = await self._steering.set_device_keys(
            name_of(view), dict(request.keys), caller_name(), "set"
        )
        return pb.SetDeviceKeysResponse(outcome=_outcome(outcome))

    async def Pause(self, request: pb.PauseRequest, context: ServicerContext) -> pb.PauseResponse:
        duration_s = _seconds(request.duration, "a pause") if request.HasField("duration") else None
        selector = Selector.parse(request.selector)
        return pb.PauseResponse(devices=await self._steering.pause(selector, duration_s, caller_name()))

    async def Resume(self, request: pb.ResumeRequest, context: ServicerContext) -> pb.ResumeResponse:
        selector = Selector.parse(request.selector)
        return pb.ResumeResponse(devices=await self._steering.resume(selector, caller_name()))

    async def Restart(self, request: pb.RestartRequest, context: ServicerContext) -> pb.RestartResponse:
        selector = Selector.parse(request.selector)
        return pb.RestartResponse(devices=await self._steering.restart(selector, caller_name()))

    async def GetConfiguration(
        self, request: pb.GetConfigurationRequest, context: ServicerContext
    ) -> pb.GetConfigurationResponse:
        await self._live.refresh()
        live, configuration = self._live.snapshot.state.revision, self._live.snapshot.configuration
        if request.HasField("revision"):
            configuration = await self._live.store.configuration_at(request.revision)
        # Whoever asks for an old revision by number knows that newer ones exist.
        file = await asyncio.to_thread(to_yaml, configuration, live)
        return pb.GetConfigurationResponse(revision=live, file=file)

    async def ListRevisions(
        self, request: pb.ListRevisionsRequest, context: ServicerContext
    ) -> pb.ListRevisionsResponse:
        await self._live.refresh()
        state, response = self._live.snapshot.state, pb.ListRevisionsResponse()
        statuses = {state.revision: "live"}
        if rollout := state.running_rollout:
            statuses = {rollout.base_revision: "live", rollout.revision: "canary"}
        for each in await self._live.store.revisions(request.limit or None):
            view = response.revisions.add(
                revision=each.number,
                actor=each.actor,
                source=each.source,
                changed=each.changed,
                status=statuses.get(each.number, ""),
            )
            view.time.FromMilliseconds(int(each.time * 1000))
        return response

    async def GetProgress(
        self, request: pb.GetProgressRequest, context: ServicerContext
    ) -> pb.GetProgressResponse:
        await self._live.refresh()
        policy = self._live.policy_at(time.time())
        return reports.progress(policy, await self._steering.list_devices())

    async def Explain(self, request: pb.ExplainRequest, context: ServicerContext) -> pb.ExplainResponse:
        selector, is_preview = Selector.parse(request.selector), request.HasField("at")
        if not 0 <= request.at.seconds <= _LATEST_PREVIEW:
            raise BadInput("that time is out of range; give one from 1970 on")
        chosen = selector.select(await self._steering.list_devices())
        if len(chosen) > _MOST_EXPLAINED:
            raise BadInput(f'"{selector.text}" matches {len(chosen)} devices; name at most {_MOST_EXPLAINED}')
        policy = self._live.policy_at(request.at.seconds if is_preview else time.time())
        response = pb.ExplainResponse()
        for agent in dict.fromkeys(view.agent for view in chosen):
            views = await self._steering.list_devices(agent=agent, with_worker_log=True)
            for view in sorted(filter(selector.fits, views), key=name_of):
                response.devices.append(reports.explain(policy, view, is_preview=is_preview))
        return response


def _seconds(duration: Duration, what: str) -> float:
    seconds = duration.seconds + duration.nanos / 1e9
    if not 0 < seconds <= _LONGEST_DURATION_S:
        raise BadInput(f"{what} must last longer than 0 s, and at most 100 years")
    return seconds


def _canary_plan(plan: pb.CanaryPlan) -> CanaryPlan:
    if not (plan.devices or 0 < plan.percent <= 100):
        raise BadInput("a canary needs a number of devices from 1 up, or a percentage up to 100%")
    watch_s = _seconds(plan.watch, "a canary's watch") if plan.HasField("watch") else DEFAULT_WATCH_S
    return CanaryPlan(plan.devices, plan.percent, watch_s)


def _changes(changes: Iterable[Change]) -> list[pb.KeyChange]:
    return [
        pb.KeyChange(subject=each.entry, key=each.key, before=each.before, after=each.after)
        for each in changes
    ]


def _outcome(outcome: Outcome) -> pb.RevisionOutcome:
    return pb.RevisionOutcome(revision=outcome.revision, changes=_changes(outcome.changes))
