"""--on-card-lost. The command here only writes to a file."""

import asyncio
import io
import json
import sys
import time

import pytest

from hashfleet.service.card_loss import serve_request
from hashfleet.service.layout import Service, ServiceRole
from hashfleet_agent.card_loss import SOCKET_VARIABLE, CardLossHandler

FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"
GRACE_S = 45


class Rig:
    def __init__(self, folder):
        self.folder, self.said = folder, []
        self.command = f'echo "$HASHFLEET_LOST_CARDS" >>"{folder}/runs"'
        (folder / "runs").touch()
        self.boot()

    def boot(self):
        self.handler = CardLossHandler(
            self.command, self.folder, GRACE_S, lambda _, text: self.said.append(text), notice_s=0
        )

    async def lose(self, *cards, for_s=GRACE_S):
        for now in (0, for_s):
            self.handler.review(cards, [], now)
        if self.handler.running:
            await self.handler.running

    def work(self, *cards):
        self.handler.review([], cards, 0)

    @property
    def runs(self):
        return (self.folder / "runs").read_text().splitlines()


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


async def test_a_brief_loss_runs_nothing_and_a_dead_card_runs_it_once(rig):
    await rig.lose(FIRST, for_s=GRACE_S - 1)
    rig.work(FIRST)
    assert not rig.runs
    for _ in range(3):
        await rig.lose(FIRST)
        rig.boot()
    assert rig.runs == [FIRST]
    assert "did not bring it back" in rig.said[-1]

    await rig.lose(FIRST, SECOND)
    assert rig.runs == [FIRST, f"{FIRST} {SECOND}"]


async def test_a_card_that_keeps_dropping_out_runs_it_three_times_a_day(rig, monkeypatch):
    for _ in range(5):
        rig.work(FIRST)
        await rig.lose(FIRST)
        rig.boot()
    assert len(rig.runs) == 3
    assert "3 times in 24 h" in rig.said[-1]

    today = time.time()
    for now, runs in ((0, 3), (today + 86401, 4)):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        await rig.lose(FIRST)
        assert len(rig.runs) == runs


async def test_it_never_runs_when_its_limit_cannot_be_read_or_stored(rig):
    (rig.folder / ".card-lost.json.new").mkdir()
    await rig.lose(FIRST)
    await rig.lose(FIRST)
    assert "cannot be stored" in rig.said[-1]
    (rig.folder / ".card-lost.json.new").rmdir()
    (rig.folder / "card-lost.json").write_text('{"runs": ')
    rig.boot()
    await rig.lose(FIRST)
    assert not rig.runs


async def test_a_failure_is_told_without_the_command(rig):
    rig.command = "exit 7 # hunter2"
    rig.boot()
    await rig.lose(FIRST)
    assert "failed with status 7" in rig.said[-1]
    assert "hunter2" not in str(rig.said)


async def test_a_service_names_only_the_cards_and_root_supplies_the_command(rig, monkeypatch, capsys):
    service = Service(ServiceRole.AGENT, rig.folder)
    service.settings_dir.mkdir(parents=True)
    service.flags_file.write_text(f"--name rig\n--on-card-lost '{rig.command}; exit 3'\n")

    async def as_systemd(reader, writer):
        request = b"$(id) " + await reader.readline()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(request)))
        serve_request(service, "")
        writer.write(capsys.readouterr().out.encode())
        writer.close()

    monkeypatch.chdir(rig.folder)
    monkeypatch.setenv(SOCKET_VARIABLE, "socket")
    rig.command = "false"
    rig.boot()
    async with await asyncio.start_unix_server(as_systemd, "socket"):
        await rig.lose(FIRST)
    assert rig.runs == [FIRST]
    assert "status 3" in rig.said[-1]
    assert json.loads((rig.folder / "card-lost.json").read_text())["tried"] == [FIRST]
