"""Checking, unpacking and keeping archives."""

import secrets
import tarfile
from types import SimpleNamespace

import pytest

from hashfleet_coordinator.archives.store import MOST_KEPT, ArchiveStore
from hashfleet_coordinator.errors import BadInput, Conflict, NotFound
from hashfleet_proto import archives
from hashfleet_proto.archives import ArchiveError, inspect_archive, unpack_archive
from hashfleet_proto.build import Archive
from hashfleet_proto.v1.archives_pb2 import AddArchiveRequest
from tests.support.archives import make_archive, member

NO_PEERS = SimpleNamespace(name="hub", alive={})


def upload(content, **changes):
    fields = {"upload_id": secrets.token_hex(16), "size_bytes": len(content), "data": content}
    return AddArchiveRequest(**fields | changes)


def test_unpacking_keeps_links_and_drops_special_modes(tmp_path):
    list(unpack_archive(make_archive(tmp_path / "a.tar.gz"), tmp_path / "out"))
    assert (tmp_path / "out/hashfleet/bin/coordinatorctl").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(
    "bad",
    [
        member("hashfleet/../../outside"),
        member("elsewhere/file"),
        member("hashfleet/up", tarfile.SYMTYPE, link=".."),
        member("hashfleet/away", tarfile.SYMTYPE, link="bin/../.."),
        member("hashfleet", tarfile.SYMTYPE, link="beside"),
        member("hashfleet/hard", tarfile.LNKTYPE, link="hashfleet/build.json"),
        member("hashfleet/pipe", tarfile.FIFOTYPE),
    ],
)
def test_a_member_that_is_not_a_plain_file_inside_the_folder_is_refused(tmp_path, bad):
    file = make_archive(tmp_path / "a.tar.gz", bad)
    with pytest.raises(ArchiveError):
        inspect_archive(file)
    with pytest.raises(ArchiveError):
        list(unpack_archive(file, tmp_path / "deep/out"))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.tar.gz", "deep"]


@pytest.mark.parametrize(
    "manifest", [{"version": "1 2"}, {"commit": "a/b"}, {"commit": 7}, {"extra": "rocm"}]
)
def test_a_manifest_must_hold_plain_words(tmp_path, manifest):
    with pytest.raises(ArchiveError, match="missing or damaged"):
        inspect_archive(make_archive(tmp_path / "a.tar.gz", **manifest))


def test_an_archive_that_unpacks_to_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ArchiveError, match="unpacks to more"):
        inspect_archive(make_archive(tmp_path / "a.tar.gz", member("hashfleet/big", content=bytes(1001))))


async def test_a_bad_upload_is_refused_and_leaves_nothing(tmp_path):
    store = ArchiveStore(tmp_path / "store", NO_PEERS, None)
    good = make_archive(tmp_path / "a.tar.gz").read_bytes()
    for part, cause in [
        (upload(good[:-5]), "cut short"),
        (upload(b""), "not a Hashfleet archive"),
        (upload(b"<html>Not found</html>"), "not a Hashfleet archive"),
        (upload(good, offset=1), "in order"),
        (upload(good, size_bytes=10**9 + 1), "larger than 1 GB"),
    ]:
        with pytest.raises(BadInput, match=cause):
            await store.add_part(part)
    assert not list((tmp_path / "store").iterdir())


async def test_the_store_keeps_the_newest_archives_and_one_of_each_name(tmp_path):
    store = ArchiveStore(tmp_path / "store", NO_PEERS, None)
    for number in [*range(MOST_KEPT + 1), 5]:
        file = make_archive(tmp_path / "a.tar.gz", commit=f"c{number}", program=secrets.token_hex())
        last = await store.add_part(upload(file.read_bytes()))
    assert [view.commit for view in store.local()] == [f"c{each}" for each in (5, 9, 8, 7, 6, 4, 3, 2, 1)]
    assert len(list((tmp_path / "store").iterdir())) == 2 * MOST_KEPT
    assert await store.read(last.sha256, 10) == file.read_bytes()[10:]
    await store.remove(last.name, own_only=True)
    with pytest.raises(NotFound):
        await store.read(last.sha256, 0)


async def test_a_coordinator_packs_its_own_archive_without_the_files_that_its_owner_added(tmp_path):
    list(unpack_archive(make_archive(tmp_path / "a.tar.gz", member("hashfleet/fleet.yaml")), tmp_path))
    store = ArchiveStore(tmp_path / "store", NO_PEERS, Archive.read(tmp_path / "hashfleet"))
    (listed,) = store.local()
    packed = await store.packed(listed)
    assert (packed.name, packed.added) == ("0.2.0_abc123", listed.added)
    assert store.local() == [packed]
    with tarfile.open(tmp_path / "store" / f"{packed.sha256}.tar.gz") as tar:
        assert "hashfleet/bin/hashfleet" in tar.getnames()
        assert "hashfleet/fleet.yaml" not in tar.getnames()
    with pytest.raises(Conflict, match="runs from"):
        await store.remove(packed.name)
