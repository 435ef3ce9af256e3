"""Archive files: checking, unpacking and packing the tarballs that scripts/build-archive makes."""

import gzip
import hashlib
import json
import re
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from hashfleet_proto.build import MANIFEST_NAME, Archive
from hashfleet_proto.v1.archives_pb2 import ArchiveView

# Archives travel in parts of this size.
PART_BYTES = 1 << 20
MAX_ARCHIVE_BYTES = 10**9
MAX_UNPACKED_BYTES = 3 * 10**9
MAX_FILES = 100_000
EXTRAS = ("cuda", "cuda12", "")

TOP_FOLDER = "hashfleet"
PROGRAM = f"{TOP_FOLDER}/bin/hashfleet"
_MANIFEST = f"{TOP_FOLDER}/{MANIFEST_NAME}"
# An owner may keep private files beside these, so nothing else is packed.
_PACKED = (MANIFEST_NAME, "bin", "licenses", "python")
_DISK_BLOCK_BYTES = 4096
_NOT_OURS = "it is not a Hashfleet archive, or is cut short; give a .tar.gz that scripts/build-archive made"


class ArchiveError(ValueError):
    """A file is not an archive that can be used."""


def describe(archive: Archive) -> ArchiveView:
    return ArchiveView(
        name=archive.build_name, version=archive.version, commit=archive.commit, extra=archive.extra
    )


def file_sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def inspect_archive(file: Path) -> ArchiveView:
    """Read a whole archive and describe it. Raises ArchiveError for one that a rig would refuse."""
    manifest, has_program, unpacked_bytes = b"", False, 0
    with _opened(file) as tar:
        for member in _checked_members(tar):
            unpacked_bytes += member.size + _DISK_BLOCK_BYTES
            has_program |= member.name == PROGRAM
            if member.name == _MANIFEST and member.isfile() and (content := tar.extractfile(member)):
                manifest = content.read(_DISK_BLOCK_BYTES)
    if not has_program:
        raise ArchiveError(_NOT_OURS)
    view = describe(_parse_manifest(manifest))
    view.sha256, view.size_bytes, view.unpacked_bytes = file_sha256(file), file.stat().st_size, unpacked_bytes
    return view


def unpack_archive(file: Path, folder: Path) -> Iterator[None]:
    """Unpack into an empty folder, yielding after each file so that the caller can give up.

    Owners and special mode bits are not taken from the archive.
    """
    with _opened(file) as tar:
        for member in _checked_members(tar):
            path = folder / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := tar.extractfile(member):
                with path.open("xb") as copy:
                    shutil.copyfileobj(content, copy)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
            yield


def pack_archive(archive: Archive, file: Path) -> None:
    """Make an archive file again from its unpacked folder."""

    def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    # Use fast compression, since someone is waiting and the rigs are usually on the same network.
    with tarfile.open(file, "w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as tar:
        tar.add(archive.folder, TOP_FOLDER, recursive=False, filter=owned_by_root)
        for name in _PACKED:
            tar.add(archive.folder / name, f"{TOP_FOLDER}/{name}", filter=owned_by_root)


@contextmanager
def _opened(file: Path) -> Iterator[tarfile.TarFile]:
    try:
        with gzip.open(file) as plain, tarfile.open(fileobj=plain, mode="r:") as tar:
            yield tar
            # Gzip tests its checksum only at the end of the file, after tar's padding.
            if len(plain.read(PART_BYTES)) == PART_BYTES:
                raise ArchiveError(_NOT_OURS)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError):
        raise ArchiveError(_NOT_OURS) from None


def _checked_members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yield the members, and refuse any that could reach outside the archive's own folder.

    Python 3.11.2 has no extraction filters. A link may only name a file beside it, so no chain of links can
    lead upwards.
    """
    total_bytes = 0
    for count, member in enumerate(tar, 1):
        parts = PurePosixPath(member.name).parts
        if parts[:1] != (TOP_FOLDER,):
            raise ArchiveError(_NOT_OURS)
        is_safe_link = member.issym() and len(parts) > 1 and re.fullmatch(r"\w[\w.+-]*", member.linkname)
        if ".." in parts or not (member.isfile() or member.isdir() or is_safe_link):
            raise ArchiveError(f"it holds {member.name[:200]}, which is not a plain file inside its folder")
        total_bytes += member.size
        if count > MAX_FILES or total_bytes > MAX_UNPACKED_BYTES:
            raise ArchiveError(
                f"it unpacks to more than {MAX_FILES:,} files or {MAX_UNPACKED_BYTES // 10**9} GB"
            )
        yield member


def _parse_manifest(text: bytes) -> Archive:
    """Validate a build's description.

    Only plain words are accepted, since they go into file names and a shell script.
    """
    try:
        manifest = json.loads(text)
        archive = Archive(Path(), manifest["version"], manifest["commit"], manifest["extra"])
        if archive.extra in EXTRAS and re.fullmatch(
            r"[0-9][0-9a-z.]{0,30} [0-9a-z.]{0,50}", " ".join((archive.version, archive.commit))
        ):
            return archive
    except (ValueError, KeyError, TypeError):
        pass
    raise ArchiveError(
        f"its {MANIFEST_NAME} is missing or damaged; build it again with scripts/build-archive"
    )
