"""Today's code against the record of each release."""

import json
import shutil
import sqlite3
import subprocess
import tomllib
from contextlib import closing

import pytest

from hashfleet_proto.protocol import VERSION
from tests.released.python_api import broken
from tests.support.releases import BUF, RELEASES, STATE_FILES, live_keys, public_names, stored_listings
from tests.support.requirements import REPOSITORY

KEEP_EVERYTHING = [
    word for what in ("minutes", "hours", "shares", "events") for word in (f"--keep-{what}", "99y")
]


@pytest.fixture(params=sorted(RELEASES.glob("*.*.*/")), ids=lambda folder: folder.name)
def release(request):
    return request.param


def test_no_command_flag_key_route_metric_or_knob_is_gone(release):
    assert set((release / "names.txt").read_text().splitlines()) - public_names() == set()


@pytest.mark.parametrize(
    "record", sorted(RELEASES.glob("*/python-api.jsonl")), ids=lambda file: file.parent.name
)
def test_a_recorded_python_api_is_not_broken(record):
    released = dict(map(json.loads, record.read_text().splitlines()))
    assert len(released) > 100
    assert broken(released) == []


@pytest.mark.parametrize("record", sorted(RELEASES.glob("*/keys.json")), ids=lambda file: file.parent.name)
def test_no_recorded_key_of_a_live_listing_is_gone(fleet, record):
    host = fleet.up("--algorithm", "decred")
    host.wait_for_devices()
    today = live_keys(host)
    released = json.loads(record.read_text())
    assert [
        (command, key) for command in released for key in released[command] if key not in today[command]
    ] == []


def test_the_grpc_contract_is_not_broken(release):
    command = [BUF, "breaking", "--against", release / "grpc.binpb"]
    result = subprocess.run(command, cwd=REPOSITORY / "proto", capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_its_state_folder_opens_whole_and_its_credentials_work(fleet, release):
    (state := fleet.folder / "state").mkdir()
    with closing(sqlite3.connect(state / "history.db")) as database:
        database.executescript((release / "history.sql").read_text())
    for name in STATE_FILES:
        shutil.copyfile(release / name, state / name)
    coordinator = fleet.coordinator(*KEEP_EVERYTHING, name="state")

    today = stored_listings(coordinator)
    text = (release / "listings.json").read_text()
    # An hour's earnings are summed again once it has passed, which can change their last digit.
    nearly = json.loads(text, parse_float=lambda number: pytest.approx(float(number), rel=1e-12, abs=0))
    for command, exactly in json.loads(text).items():
        rows = nearly[command] if command.startswith("profit") else exactly
        assert rows
        assert [{key: new[key] for key in old} for old, new in zip(rows, today[command], strict=True)] == rows

    coordinator.ctl("--token-file", release / "admin-token", "tokens", "revoke", "join")
    (agent_state := fleet.folder / "agent").mkdir()
    shutil.copyfile(release / "agent-key", agent_state / "agent-key")
    fleet.agent("host", coordinator, token=release / "join-token", folder="agent").wait_for_log(
        "connected to"
    )


def test_the_committed_stubs_are_those_of_the_proto_files(tmp_path, monkeypatch):
    monkeypatch.setenv("STUBS_OUTPUT", str(tmp_path))
    subprocess.run([REPOSITORY / "scripts" / "generate-stubs"], check=True)
    fresh = list(tmp_path.rglob("*.py*"))
    assert fresh
    for stub in fresh:
        assert stub.read_text() == (REPOSITORY / "proto" / stub.relative_to(tmp_path)).read_text(), stub.name


def test_the_version_that_is_reported_is_the_packages():
    assert tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"] == VERSION
