"""The agent's part in an upgrade: it fetches and unpacks a new version, and proves its own when on trial."""

import asyncio
import logging
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import grpc

from hashfleet_agent.errors import AgentError
from hashfleet_agent.link.outbox import clipped
from hashfleet_agent.link.stream import Client
from hashfleet_agent.options import FleetAccess
from hashfleet_agent.upgrades.folder import Stage, Upgrade, UpgradeFolder
from hashfleet_proto import build
from hashfleet_proto.archives import ArchiveError, file_sha256, unpack_archive
from hashfleet_proto.channels import explain_failure, open_channel
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, Hello
from hashfleet_proto.v1.archives_pb2 import AgentBuild, ArchiveView, ReadArchiveRequest
from hashfleet_proto.v1.archives_pb2_grpc import DownloadServiceStub
from hashfleet_proto.v1.tasks_pb2 import Task, TaskFailure, TaskUpdate

log = logging.getLogger(__name__)

# A new version passes once every device that was mining before has mined for this long.
STEADY_S = 15.0
# An upgrade leaves this much of the disk free, for logs and compiled kernels.
SPARE_BYTES = 100 * 10**6
_PART_TIMEOUT_S = 60
# A device that has mined may pass through these states without anything being wrong with the program.
_RESTING = (
    device_pb2.DEVICE_STATE_WAITING,
    device_pb2.DEVICE_STATE_YIELDING,
    device_pb2.DEVICE_STATE_COOLING,
    device_pb2.DEVICE_STATE_PAUSED,
)


class MiningRecord:
    """Tracks how long the agent has been connected, and how long each device has mined with no failure."""

    def __init__(self) -> None:
        self.mining_now: set[str] = set()
        self._connected_since: float | None = None
        self._mining_since: dict[str, float] = {}

    def add(self, statuses: Iterable[device_pb2.DeviceStatus], now: float) -> None:
        if self._connected_since is None:
            self._connected_since = now
        for status in statuses:
            if status.state == device_pb2.DEVICE_STATE_MINING:
                self.mining_now.add(status.address)
                self._mining_since.setdefault(status.address, now)
            else:
                self.mining_now.discard(status.address)
                if status.state not in _RESTING:
                    self._mining_since.pop(status.address, None)

    def is_steady(self, addresses: Collection[str], now: float) -> bool:
        starts = (self._connected_since, *map(self._mining_since.get, addresses))
        is_any_mining = not addresses or not self.mining_now.isdisjoint(addresses)
        return is_any_mining and all(start is not None and now - start >= STEADY_S for start in starts)


class Upgrader:
    """Stands between a host and its stream to a coordinator, and takes the upgrade orders out of that stream.

    It sees only what goes to a coordinator, so a new version cannot pass its trial by mining alone.
    """

    def __init__(
        self, host: Client, folder: UpgradeFolder | None, access: FleetAccess, identity: Mapping[str, str]
    ) -> None:
        """With no `folder`, the host has not allowed upgrades, and every order is refused."""
        self.outbox = host.outbox
        self._host = host
        self._folder = folder
        self._access = access
        self._identity = identity
        self._sent_hello = Hello()
        self._record = MiningRecord()
        self._orders: asyncio.Queue[Task] = asyncio.Queue()
        self._order_id = ""
        self._is_cancelled = threading.Event()
        self._has_passed = asyncio.Event()
        self._trial: Upgrade | None = None
        self._build = AgentBuild(commit=build.commit(), allows_upgrades=folder is not None)
        if not folder:
            return
        self._build.extra = _own_extra()
        if (tried := folder.read(Stage.TRIED)) and folder.running is Stage.TRIED:
            self._trial, self._build.on_trial = tried, True
        elif tried:
            self._build.failed_upgrade_id, self._build.upgrade_failure = tried.id, clipped(folder.failure())
            log.warning("the upgrade to %s was undone: %s", tried.version, self._build.upgrade_failure)

    def introduce(self) -> ConnectRequest:
        return self._with_build(self._host.introduce())

    def receive(self, response: ConnectResponse) -> None:
        for index in reversed([index for index, task in enumerate(response.tasks) if self._take(task)]):
            del response.tasks[index]
        self._host.receive(response)

    def report(self, *, everything: bool) -> ConnectRequest:
        request, now = self._host.report(everything=everything), time.monotonic()
        self._record.add(request.statuses, now)
        if self._trial and self._record.is_steady(self._trial.devices, now):
            self._has_passed.set()
        return self._with_build(request)

    def lose_coordinator(self, reason: str) -> None:
        self._record = MiningRecord()
        self._is_cancelled.set()
        self._host.lose_coordinator(reason)

    async def run(self) -> None:
        """Return once a new version is staged. The agent should then stop, so that it can be started."""
        try:
            if self._folder:
                await self._finish_trial(self._folder)
                await asyncio.to_thread(self._folder.remove_unused)
            while not await self._carry_out(await self._orders.get()):
                self._order_id = ""
        finally:
            self._is_cancelled.set()

    def _with_build(self, request: ConnectRequest) -> ConnectRequest:
        """Describe the build in each hello, and repeat the last hello when that description has changed."""
        if not request.HasField("hello") and self._sent_hello.build != self._build:
            request.hello.CopyFrom(self._sent_hello)
        if request.HasField("hello"):
            request.hello.build.CopyFrom(self._build)
            self._sent_hello.CopyFrom(request.hello)
        return request

    def _take(self, task: Task) -> bool:
        """Take a task if it concerns an upgrade. Return whether it did."""
        if task.cancel and task.id == self._order_id:
            self._is_cancelled.set()
        elif not task.HasField("upgrade"):
            return False
        elif not self._folder:
            self._fail(task, "its agent was not started with --allow-upgrades")
        elif self._order_id or self._trial:
            self._fail(task, "another upgrade is under way on it")
        else:
            self._order_id = task.id
            self._is_cancelled.clear()
            self._orders.put_nowait(Task(id=task.id, upgrade=task.upgrade))
        return True

    async def _finish_trial(self, folder: UpgradeFolder) -> None:
        if not self._trial:
            return
        await self._has_passed.wait()
        try:
            await asyncio.to_thread(folder.advance, Stage.TRIED, Stage.CURRENT)
        except OSError as error:
            raise AgentError(f"cannot record the upgrade in {folder.path}: {error.strerror}") from None
        log.info("version %s is mining, so the upgrade is kept", self._trial.version)
        self._trial, self._build.on_trial = None, False
        self.outbox.is_urgent.set()

    async def _carry_out(self, task: Task) -> bool:
        assert self._folder
        try:
            await self._stage(self._folder, task)
        except (AgentError, ArchiveError) as error:
            reason = str(error)
        except OSError as error:
            reason = f"it cannot write to {self._folder.path}: {error.strerror}"
        else:
            self.outbox.add_task_update(TaskUpdate(id=task.id, restarting=True))
            return True
        await asyncio.to_thread(self._folder.remove_unused)
        self._fail(task, reason)
        return False

    async def _stage(self, folder: UpgradeFolder, task: Task) -> None:
        order, archive = task.upgrade, task.upgrade.archive
        version = build.full_version(archive.version, archive.commit)
        log.info("the coordinator has ordered an upgrade to %s", version)
        folder.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.path.mkdir(mode=0o700, exist_ok=True)
        folder.check_private()
        _check_room(folder.path, archive)
        home = Path(tempfile.mkdtemp(dir=folder.path))
        file = home / "archive.tar.gz"
        self._report(task, f"fetching {archive.size_bytes / 1e6:.0f} MB")
        await self._download(archive, file)
        self._report(task, "unpacking")
        await asyncio.to_thread(self._unpack, archive, file)
        self._check_wanted()
        devices = sorted(self._record.mining_now)
        folder.stage(Upgrade(task.id, version, home.name, folder.installed, order.within_s, devices))

    async def _download(self, archive: ArchiveView, file: Path) -> None:
        """Fetch from the first coordinator that answers. If it fails midway, the next one carries on."""
        failure, identity = "", tuple(self._identity.items())
        with file.open("wb") as output:
            for address in self._access.coordinators:
                async with open_channel(address, self._access.token) as channel:
                    read = DownloadServiceStub(channel).ReadArchive
                    try:
                        while output.tell() < archive.size_bytes:
                            self._check_wanted()
                            request = ReadArchiveRequest(sha256=archive.sha256, offset=output.tell())
                            part = await read(request, metadata=identity, timeout=_PART_TIMEOUT_S)
                            if not await asyncio.to_thread(output.write, part.data):
                                break
                        return
                    except grpc.aio.AioRpcError as error:
                        failure = explain_failure(address, error.code(), error.details())
        raise AgentError(f"it could not fetch the archive: {failure}")

    def _unpack(self, archive: ArchiveView, file: Path) -> None:
        if file_sha256(file) != archive.sha256:
            raise AgentError(
                "the archive that it fetched is damaged; give the coordinator that archive again"
            )
        for _ in unpack_archive(file, file.parent):
            self._check_wanted()
        file.unlink()
        # The record that names these files must not reach the disk before they do.
        os.sync()

    def _check_wanted(self) -> None:
        if self._is_cancelled.is_set():
            raise AgentError("the order was withdrawn, or the connection was lost")

    def _report(self, task: Task, progress: str) -> None:
        self.outbox.add_task_update(TaskUpdate(id=task.id, progress=progress))

    def _fail(self, task: Task, reason: str) -> None:
        log.warning("the agent was not upgraded: %s", reason)
        self.outbox.add_task_update(TaskUpdate(id=task.id, failure=TaskFailure(reason=clipped(reason))))


def _check_room(folder: Path, archive: ArchiveView) -> None:
    needed = archive.size_bytes + archive.unpacked_bytes + SPARE_BYTES
    if (free := shutil.disk_usage(folder).free) < needed:
        raise AgentError(
            f"its disk is too full: {folder} has {free / 1e6:.0f} MB free, and needs {needed / 1e6:.0f} MB"
        )


def _own_extra() -> str:
    """Return the kind of archive that this agent runs from, or that would replace its pip install."""
    if archive := build.own_archive():
        return archive.extra
    for extra, package in (("cuda", "cupy-cuda13x"), ("cuda12", "cupy-cuda12x")):
        with suppress(metadata.PackageNotFoundError):
            metadata.distribution(package)
            return extra
    return ""
