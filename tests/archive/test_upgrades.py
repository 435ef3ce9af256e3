"""The launcher, a new version's trial, and the waves."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hashfleet_agent.errors import AgentError
from hashfleet_agent.upgrades.folder import Stage, Upgrade, UpgradeFolder
from hashfleet_agent.upgrades.launcher import Launcher
from hashfleet_agent.upgrades.upgrader import STEADY_S, MiningRecord
from hashfleet_coordinator.archives import upgrades
from hashfleet_coordinator.archives.upgrades import News, Upgrades, chosen_build, in_waves
from hashfleet_coordinator.benchmarks.routing import TaskFailed
from hashfleet_coordinator.errors import NotFound
from hashfleet_proto.archives import unpack_archive
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.archives_pb2 import AgentBuild, ArchiveView, UpgradeAgentsRequest
from hashfleet_proto.v1.fleet_pb2 import AgentView
from hashfleet_proto.v1.tasks_pb2 import TaskUpdate
from tests.support.archives import make_archive


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "upgrades").mkdir(mode=0o700)
    return UpgradeFolder(tmp_path / "upgrades", "0.1.0_installed")


def stage(folder, name, program, within_s=60):
    """Stage a version that adds its name and arguments to the file `ran`, and then runs `program`."""
    script = f'cd {folder.path}; echo {name} "$@" >>ran; {program}'
    list(unpack_archive(make_archive(folder.path / "archive", program=script), folder.path / name))
    folder.stage(Upgrade(name, name, name, folder.installed, within_s, []))


def launch(folder):
    (folder.path / "ran").write_text("")
    status = Launcher(folder, ["agent"]).run()
    return status, (folder.path / "ran").read_text().splitlines()


def upgrade_to_good(folder):
    stage(folder, "good", "[ ! -e tried -o -e current ] || mv tried current; exit 7")
    assert launch(folder) == (7, ["good agent"])


def test_a_version_that_passes_is_kept_until_another_build_is_installed(folder):
    upgrade_to_good(folder)
    assert launch(folder) == (7, ["good agent"])
    reinstalled = replace(folder, installed="0.3.0_newer")
    assert launch(reinstalled) == (None, [])
    reinstalled.remove_unused()
    assert not (folder.path / "good").exists()


@pytest.mark.parametrize(
    ("program", "within_s", "cause"),
    [
        ("exit 3", 60, "exited with status 3"),
        ("exit 0", 60, "status 0"),
        ("exec sleep 60", 0.1, "not mining"),
    ],
)
def test_a_version_that_does_not_mine_gives_way_to_the_one_before(folder, program, within_s, cause):
    stage(folder, "first", program, within_s)
    assert launch(folder)[0] is None
    upgrade_to_good(folder)
    stage(folder, "bad", program, within_s)
    assert launch(folder)[1][-1] == "good agent"
    assert cause in folder.failure()
    folder.remove_unused()
    assert [each.name for each in folder.path.iterdir() if each.is_dir()] == ["good"]


def test_a_trial_that_a_power_cut_ended_is_not_repeated(folder):
    upgrade_to_good(folder)
    stage(folder, "cut", "exit 0")
    folder.advance(Stage.STAGED, Stage.TRIED)
    assert launch(folder) == (7, ["good agent"])
    assert "lost power" in folder.failure()


def test_a_damaged_record_or_a_deleted_version_leaves_the_installed_build(folder):
    upgrade_to_good(folder)
    (folder.path / "good/hashfleet/bin/hashfleet").unlink()
    (folder.path / Stage.STAGED).write_bytes(b"\0\xff")
    assert launch(folder) == (None, [])


def test_a_folder_that_others_can_write_to_is_refused(folder):
    folder.check_private()
    folder.path.chmod(0o777)
    with pytest.raises(AgentError, match="another user can write"):
        folder.check_private()


def test_a_trial_passes_only_when_every_card_that_mined_before_has_mined_steadily():
    record = MiningRecord()

    def report(now, **states):
        statuses = (device_pb2.DeviceStatus(address=a, state=f"DEVICE_STATE_{s}") for a, s in states.items())
        record.add(statuses, now)
        return record.is_steady(["a", "b"], now)

    assert not report(0, a="MINING", b="STARTING", broken_before="FAILED")
    assert not report(100, b="MINING")
    assert not report(105, b="FAILED")
    assert not report(110, b="MINING")
    assert not report(109 + STEADY_S, a="COOLING")
    assert report(110 + STEADY_S)
    assert not report(200, b="WAITING")


def test_a_rig_that_was_not_mining_passes_by_staying_connected():
    record = MiningRecord()
    assert not record.is_steady([], 1000)
    record.add([device_pb2.DeviceStatus(address="a", state="DEVICE_STATE_PAUSED")], 1000)
    assert not record.is_steady([], 999 + STEADY_S)
    assert record.is_steady([], 1000 + STEADY_S)


def test_waves_double_up_to_their_largest_size():
    assert [len(wave) for wave in in_waves(range(20), 5)] == [1, 2, 4, 5, 5, 3]


ARCHIVES = [
    ArchiveView(name="0.3.0_new_cuda", version="0.3.0", commit="new", extra="cuda", sha256="1"),
    ArchiveView(name="0.2.0_old", version="0.2.0", commit="old", sha256="2"),
    ArchiveView(name="0.3.0_new", version="0.3.0", commit="new", sha256="3"),
]


def test_a_build_is_named_by_archive_version_or_commit_and_includes_all_its_kinds():
    for wanted in ("", "0.3.0", "new", "0.3.0+new", "0.3.0_new"):
        assert chosen_build(ARCHIVES, wanted) == ARCHIVES[::2]
    assert chosen_build(ARCHIVES, "old") == [ARCHIVES[1]]
    with pytest.raises(NotFound, match=r"has 0\.3\.0_new_cuda"):
        chosen_build(ARCHIVES, "0.4")


class ModelFleet:
    """The store, queries and router of a fleet whose rigs upgrade at once, except the one named "full"."""

    def __init__(self, *rigs):
        self.rigs, self.sent = list(rigs), {}

    async def everywhere(self):
        return ARCHIVES

    async def packed(self, view):
        return view

    async def agents(self):
        return self.rigs

    async def devices(self):
        return []

    async def snapshot(self, _max_age_s):
        return SimpleNamespace(agents=self.rigs)

    async def ask_agent(self, rig, task, _tell):
        self.sent[rig.name] = task.upgrade.archive.name
        if rig.name == "full":
            raise TaskFailed("its disk is too full")
        rig.version, rig.build.commit = "0.3.0", "new"
        return TaskUpdate(id="1", restarting=True)


def rig(name, *, connected=True, mining=1, **build):
    build = AgentBuild(**{"commit": "old", "allows_upgrades": True} | build)
    return AgentView(name=name, connected=connected, version="0.2.0", devices_mining=mining, build=build)


async def test_an_upgrade_starts_with_a_mining_rig_and_stops_after_the_wave_that_fails(monkeypatch):
    monkeypatch.setattr(upgrades, "_POLL_S", 0)
    fleet = ModelFleet(
        *(rig("a-idle", mining=0), rig("b", extra="cuda"), rig("full"), rig("g"), rig("h")),
        *(rig("locked", allows_upgrades=False), rig("off", connected=False), rig("pascal", extra="cuda12")),
    )
    events = []
    service = Upgrades(fleet, fleet, fleet, events.append)

    async def last_steps(**request):
        news = service.run(UpgradeAgentsRequest(selector="all", **request), "admin")
        return {each.agent: each.step async for each in news}

    assert list((await last_steps(dry_run=True)).values()).count(News.STEP_PLANNED) == 5
    plan = service.run(UpgradeAgentsRequest(selector="all", dry_run=True), "admin")
    assert [each.agent async for each in plan if "is not mining" in each.message] == ["a-idle"]
    assert not fleet.sent
    assert await last_steps() == {
        **dict.fromkeys(["b", "g"], News.STEP_UPGRADED),
        "full": News.STEP_FAILED,
        **dict.fromkeys(["a-idle", "h", "locked", "off", "pascal"], News.STEP_SKIPPED),
    }
    assert fleet.sent == {"b": "0.3.0_new_cuda", "full": "0.3.0_new", "g": "0.3.0_new"}
    assert [event.kind for event in events] == ["upgraded", "upgrade-failed", "upgraded"]
