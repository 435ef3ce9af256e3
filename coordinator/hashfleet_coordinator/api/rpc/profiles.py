"""The gRPC service that steers the fleet: revisions, pauses and backups."""

import time
from collections.abc import AsyncIterator, Iterable
from datetime import UTC, datetime

from cachetools import TTLCache
from google.protobuf.duration_pb2 import Duration

from hashfleet_coordinator.api.rpc.guard import ServicerContext, caller_name
from hashfleet_coordinator.config import reports
from hashfleet_coordinator.config.applying import Application, Deletion
from hashfleet_coordinator.config.effects import Comparison
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.config.fleetfile.writing import Change, to_yaml
from hashfleet_coordinator.config.revising import RevisionResult, revision_statuses
from hashfleet_coordinator.config.selectors import Selector, name_of
from hashfleet_coordinator.config.steering import Steering
from hashfleet_coordinator.database.backup import backup_chunks
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.rollouts.canary import DEFAULT_WATCH_S, CanaryPlan
from hashfleet_proto.protocol import KNOB_PREFIX
from hashfleet_proto.v1 import profiles_pb2 as pb
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceServicer

_LONGEST_FILE_NAME = 200
_MOST_EXPLAINED = 64
_LONGEST_DURATION_S = 100 * 365 * 86400
_LATEST_PREVIEW = datetime(9000, 1, 1, tzinfo=UTC).timestamp()


class ProfileService(ProfileServiceServicer):
    def __init__(self, steering: Steering) -> None:
        self._steering = steering
        self._live = steering.live
        # `--wait` asks about the same two revisions twice a second.
        self._recent_revisions: TTLCache[int, Configuration] = TTLCache(maxsize=4, ttl=30)

    async def Apply(self, request: pb.ApplyRequest, context: ServicerContext) -> pb.ApplyResponse:
        name = "".join(filter(str.isprintable, request.file_name[-_LONGEST_FILE_NAME:])) or "the file"
        plan = _canary_plan(request.canary) if request.HasField("canary") else None
        file = await in_daemon_thread(
            lambda: receive_fleet_file(request.file, name, dict(request.attachments))
        )
        outcome = await self._steering.apply(
            Application(file, caller_name(), request.prune, request.dry_run, plan)
        )
        return await in_daemon_thread(
            lambda: pb.ApplyResponse(
                outcome=_outcome(outcome),
                device_changes=_changes(outcome.device_changes),
                canary_devices=outcome.canary_devices,
            )
        )

    async def Delete(self, request: pb.DeleteRequest, context: ServicerContext) -> pb.DeleteResponse:
        deletion = Deletion(request.section, request.name, caller_name(), request.dry_run)
        outcome = await self._steering.apply(deletion)
        return pb.DeleteResponse(outcome=_outcome(outcome), device_changes=_changes(outcome.device_changes))

    async def Backup(
        self, request: pb.BackupRequest, context: ServicerContext
    ) -> AsyncIterator[pb.BackupResponse]:
        async for chunk in backup_chunks(self._live.store.database):
            yield pb.BackupResponse(data=chunk)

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
        # Label the file with the live revision, so that applying an old revision on purpose is not a
        # conflict.
        file = await in_daemon_thread(lambda: to_yaml(configuration, live))
        return pb.GetConfigurationResponse(revision=live, file=file)

    async def ListRevisions(
        self, request: pb.ListRevisionsRequest, context: ServicerContext
    ) -> pb.ListRevisionsResponse:
        await self._live.refresh()
        state, response = self._live.snapshot.state, pb.ListRevisionsResponse()
        revisions = await self._live.store.revisions(request.limit or None)
        statuses = revision_statuses(state, revisions)
        for each in revisions:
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
        policy, views = self._live.policy_at(time.time()), await self._steering.list_devices()
        if not request.HasField("change"):
            return reports.progress(policy, views)
        touched = await self._touched_keys(request.change, views)
        progress = reports.progress(policy, [view for view in views if name_of(view) in touched])
        refusals = [each for each in progress.refusals if _is_touched(each.key, touched[each.device])]
        progress.ClearField("refusals")
        progress.refusals.extend(refusals)
        progress.untouched = len(views) - len(touched)
        return progress

    async def _touched_keys(self, change: pb.ChangeScope, views: list[DeviceView]) -> dict[str, set[str]]:
        before = (await self._configuration_at(change.previous_revision)).without(set(change.entries))
        after = await self._configuration_at(change.revision)
        return await in_daemon_thread(
            Comparison(before, after, views, self._live.practice, time.time()).touched_keys
        )

    async def _configuration_at(self, number: int) -> Configuration:
        if (configuration := self._recent_revisions.get(number)) is None:
            configuration = self._recent_revisions[number] = await self._live.store.configuration_at(number)
        return configuration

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


def _is_touched(refused_key: str, touched: set[str]) -> bool:
    # Another pool or backend can mean another kernel, which may take different knobs.
    return refused_key in touched or (
        refused_key.startswith(KNOB_PREFIX) and bool(touched & {"pools", "backend"})
    )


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


def _outcome(outcome: RevisionResult) -> pb.RevisionOutcome:
    return pb.RevisionOutcome(
        revision=outcome.revision,
        changes=_changes(outcome.changes),
        previous_revision=outcome.previous_revision,
        warnings=outcome.warnings,
        out_of_range=outcome.out_of_range,
    )
