"""The fleet's archives. Each coordinator keeps those that it was given, and reads the rest from its peers."""

import asyncio
import logging
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
from google.protobuf import json_format

from hashfleet_coordinator.errors import BadInput, Conflict, CoordinatorError, NotFound
from hashfleet_coordinator.peers import Peers
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_proto import archives
from hashfleet_proto.build import MANIFEST_NAME, Archive
from hashfleet_proto.channels import explain_failure
from hashfleet_proto.state_files import write_durably
from hashfleet_proto.v1 import archives_pb2 as pb
from hashfleet_proto.v1.archives_pb2_grpc import ArchiveServiceStub, DownloadServiceStub

log = logging.getLogger(__name__)

# A coordinator keeps this many archives, and deletes the oldest. That is three builds, of three kinds each.
MOST_KEPT = 9
NO_ARCHIVE = (
    "the coordinator has no archive for rigs to install. Make one with `scripts/build-archive cuda` (leave"
    " out `cuda` for rigs with no NVIDIA card), and then run `coordinatorctl archives add FILE`"
)
_ABANDONED_UPLOAD_S = 600
_PEER_TIMEOUT_S = 15
_PACKING_TIMEOUT_S = 600


def newest_first(views: Iterable[pb.ArchiveView]) -> list[pb.ArchiveView]:
    return sorted(views, key=lambda view: view.added.ToNanoseconds(), reverse=True)


class ArchiveStore:
    """Keeps each archive as SHA256.tar.gz, beside a description in SHA256.json that is written last."""

    def __init__(self, folder: Path, peers: Peers, own: Archive | None) -> None:
        """`own` is the archive that this coordinator runs from."""
        self._folder = folder
        self._peers = peers
        self._own = own
        self._packing: asyncio.Task[pb.ArchiveView] | None = None

    def local(self) -> list[pb.ArchiveView]:
        views = self._stored()
        if self._own and not any(view.name == self._own.build_name for view in views):
            views.append(self._describe_own(self._own))
        for view in views:
            view.coordinator = self._peers.name
        return newest_first(views)

    async def everywhere(self) -> list[pb.ArchiveView]:
        request = pb.ListArchivesRequest()
        answers, _ = await self._peers.ask(
            lambda peer: ArchiveServiceStub(peer.channel).ListArchives(request, metadata=peer.metadata)
        )
        return newest_first([*self.local(), *(view for answer in answers for view in answer.archives)])

    async def packed(self, view: pb.ArchiveView) -> pb.ArchiveView:
        """Return a listed archive with its SHA-256.

        The coordinator's own archive must first be packed, once.
        """
        if view.sha256:
            return view
        if peer := self._peers.alive.get(view.coordinator):
            try:
                answer = await ArchiveServiceStub(peer.channel).ListArchives(
                    pb.ListArchivesRequest(pack_own=True), metadata=peer.metadata, timeout=_PACKING_TIMEOUT_S
                )
            except grpc.aio.AioRpcError as error:
                raise CoordinatorError(explain_failure(peer.address, error.code(), error.details())) from None
            listed = list(answer.archives)
        else:
            await self.pack_own()
            listed = self.local()
        for each in listed:
            if each.name == view.name and each.sha256:
                return each
        raise CoordinatorError(f"coordinator {view.coordinator} no longer has {view.name}; try again")

    async def pack_own(self) -> None:
        if self._own and not all(view.sha256 for view in self.local()):
            if not self._packing or self._packing.done():
                self._packing = asyncio.create_task(self._pack(self._own))
            # Packing goes on if the caller gives up, so that its next try is quick.
            await asyncio.shield(self._packing)

    async def add_part(self, part: pb.AddArchiveRequest) -> pb.ArchiveView | None:
        """Take the next part of an upload. Return the archive after the last one."""
        if not re.fullmatch("[0-9a-f]{32}", part.upload_id):
            raise BadInput("an upload's id is 32 hex digits")
        if part.size_bytes > archives.MAX_ARCHIVE_BYTES:
            raise BadInput(f"it is larger than {archives.MAX_ARCHIVE_BYTES // 10**9} GB, which no archive is")
        draft = self._folder / f"{part.upload_id}.draft"
        with self._writing(draft):
            if not await asyncio.to_thread(_append, draft, part):
                return None
            view = await in_daemon_thread(lambda: _inspect_and_flush(draft))
            view.added.FromNanoseconds(time.time_ns())
            return self._keep(draft, view)

    async def read(self, sha256: str, offset: int, *, own_only: bool = False) -> bytes:
        """Return one part of an archive, from whichever coordinator has it."""
        if not re.fullmatch("[0-9a-f]{64}", sha256) or not 0 <= offset <= archives.MAX_ARCHIVE_BYTES:
            raise BadInput("an archive is named by its SHA-256, and read at an offset within it")
        with suppress(OSError):
            return await asyncio.to_thread(_read_part, self._file(sha256), offset)
        request = pb.ReadArchiveRequest(sha256=sha256, offset=offset)
        for peer in [] if own_only else list(self._peers.alive.values()):
            with suppress(grpc.aio.AioRpcError):
                read = DownloadServiceStub(peer.channel).ReadArchive
                return (await read(request, metadata=peer.metadata, timeout=_PEER_TIMEOUT_S)).data
        raise NotFound(
            "no running coordinator has that archive any more; `coordinatorctl archives` lists them"
        )

    async def remove(self, name: str, *, own_only: bool = False) -> int:
        """Delete every copy of an archive, and return how many there were."""
        if self._own and name == self._own.build_name:
            raise Conflict(f"coordinator {self._peers.name} runs from {name}, so it always has that archive")
        held = [view for view in self._stored() if view.name == name]
        self._delete(held)
        if own_only:
            return len(held)
        request = pb.RemoveArchiveRequest(name=name)
        answers, failures = await self._peers.ask(
            lambda peer: ArchiveServiceStub(peer.channel).RemoveArchive(request, metadata=peer.metadata)
        )
        if failures:
            raise Conflict("; ".join(failures.values()))
        if copies := len(held) + sum(answer.copies for answer in answers):
            return copies
        raise NotFound(f'there is no archive named "{name}"; `coordinatorctl archives` lists them')

    def _file(self, sha256: str) -> Path:
        return self._folder / f"{sha256}.tar.gz"

    def _stored(self) -> list[pb.ArchiveView]:
        views = []
        for description in self._folder.glob("*.json"):
            with suppress(OSError, ValueError, json_format.ParseError):
                view = json_format.Parse(
                    description.read_text(), pb.ArchiveView(), ignore_unknown_fields=True
                )
                if self._file(view.sha256).exists():
                    views.append(view)
        return views

    def _describe_own(self, own: Archive) -> pb.ArchiveView:
        view = archives.describe(own)
        # It counts as added when it was installed, so that it is newer than the archives given before that.
        with suppress(OSError):
            view.added.FromNanoseconds((own.folder / MANIFEST_NAME).stat().st_ctime_ns)
        return view

    async def _pack(self, own: Archive) -> pb.ArchiveView:
        log.info("packing this coordinator's own archive for its rigs, which is done once")
        draft = self._folder / "own.draft"
        with self._writing(draft):
            await in_daemon_thread(lambda: archives.pack_archive(own, draft))
            view = await in_daemon_thread(lambda: _inspect_and_flush(draft))
            view.added.CopyFrom(self._describe_own(own).added)
            return self._keep(draft, view)

    @contextmanager
    def _writing(self, draft: Path) -> Iterator[None]:
        """Guard the writing of a draft.

        On failure, delete the draft and raise an error that names the cause.
        """
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for earlier in self._folder.glob("*.draft"):
                if time.time() - earlier.stat().st_mtime > _ABANDONED_UPLOAD_S:
                    earlier.unlink()
            yield
        except (OSError, archives.ArchiveError) as error:
            with suppress(OSError):
                draft.unlink()
            if isinstance(error, OSError):
                raise Conflict(f"cannot store an archive in {self._folder}: {error.strerror}") from None
            raise BadInput(str(error)) from None

    def _keep(self, draft: Path, view: pb.ArchiveView) -> pb.ArchiveView:
        others = newest_first(each for each in self._stored() if each.sha256 != view.sha256)
        draft.replace(self._file(view.sha256))
        write_durably(self._folder / f"{view.sha256}.json", json_format.MessageToJson(view, indent=None))
        self._delete(each for each in others if each.name == view.name)
        self._delete([each for each in others if each.name != view.name][MOST_KEPT - 1 :])
        view.coordinator = self._peers.name
        return view

    def _delete(self, views: Iterable[pb.ArchiveView]) -> None:
        for view in views:
            self._file(view.sha256).unlink(missing_ok=True)
            (self._folder / f"{view.sha256}.json").unlink(missing_ok=True)


def _append(draft: Path, part: pb.AddArchiveRequest) -> bool:
    """Add a part to a draft. Return whether the draft is now complete."""
    with draft.open("ab") as output:
        if output.tell() != part.offset or part.offset + len(part.data) > part.size_bytes:
            raise archives.ArchiveError("its parts did not arrive in order at one coordinator; add it again")
        output.write(part.data)
        return output.tell() == part.size_bytes


def _inspect_and_flush(draft: Path) -> pb.ArchiveView:
    view = archives.inspect_archive(draft)
    with draft.open("ab") as file:
        os.fsync(file)
    return view


def _read_part(file: Path, offset: int) -> bytes:
    with file.open("rb") as content:
        content.seek(offset)
        return content.read(archives.PART_BYTES)
