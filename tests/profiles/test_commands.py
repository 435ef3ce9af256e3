"""The commands, over TLS and through the guard, against modelled cards."""

import asyncio
import json
import logging
import sys
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from hashfleet.ctl.main import run
from hashfleet_coordinator.api.rpc.fleet import FleetService
from hashfleet_coordinator.api.rpc.profiles import ProfileService
from hashfleet_coordinator.api.rpc.server import create_server
from hashfleet_coordinator.auth.bootstrap import establish
from hashfleet_coordinator.auth.tokens import TokenStore
from hashfleet_coordinator.queries.diagnosis import diagnose
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.channels import Address
from hashfleet_proto.v1.fleet_pb2_grpc import add_FleetServiceServicer_to_server
from hashfleet_proto.v1.profiles_pb2_grpc import add_ProfileServiceServicer_to_server

DEVICE = "rig1/0000:01:00.0"
POOL = "pools: {p: {algorithm: decred, url: 'pool.example:1', user: u, password_file: secret}}\n"


@pytest.fixture
async def ctl(steering, sqlite, tmp_path, capsys, monkeypatch):
    credentials = await sqlite.run(lambda connection: establish(sqlite, connection, None))
    tokens = TokenStore(sqlite, credentials.authority)
    monkeypatch.chdir(tmp_path)
    # The command sets up logging, which must not outlast the test.
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    for name, role in (("alice", "admin"), ("viewer", "read-only")):
        (tmp_path / name).write_text((await tokens.create(name, role, None)).encode())
    server, address = create_server(Address("127.0.0.1", 0), credentials.authority, tokens)
    add_ProfileServiceServicer_to_server(ProfileService(steering), server)

    async def snapshot():
        return diagnose(FleetSnapshot(devices=await steering.list_devices()))

    add_FleetServiceServicer_to_server(FleetService(SimpleNamespace(snapshot=snapshot), None), server)
    await server.start()

    def call(arguments):
        with patch.object(sys, "argv", ["coordinatorctl", *arguments]), pytest.raises(SystemExit) as exited:
            run()
        return exited.value.code, *capsys.readouterr()

    async def command(*arguments, file=None, token="alice"):
        if file is not None:
            (tmp_path / "fleet.yaml").write_text(file)
            arguments = (*arguments, "-f", "fleet.yaml")
        return await asyncio.to_thread(
            call, ["--coordinator", str(address), "--token-file", token, *arguments]
        )

    yield command
    await server.stop(None)


async def test_apply_get_revisions_and_rollback(ctl, modelled, tmp_path):
    (tmp_path / "secret").write_text("hunter2\n")
    status, out, _ = await ctl("apply", "--dry-run", file=POOL + "profiles: {a: {launch_ms: 5}}")
    assert (status, modelled.events) == (0, [])
    assert [DEVICE, "launch_ms", "-", "5"] in map(str.split, out.splitlines())
    outputs = [out, *await ctl("apply", "--wait", file=POOL + "profiles: {a: {launch_ms: 5}}")]
    assert "in force on every connected device (4)" in outputs[-1]
    _, printed, _ = await ctl("get", token="viewer")
    assert await ctl("apply", file=printed) == (0, "", "no change from revision 1\n")
    assert modelled.pools["p"].password == "hunter2"
    assert "hunter2" not in str([outputs, printed, modelled.events])
    assert (await ctl("rollback", "0", "--wait"))[0] == 0
    rows = json.loads((await ctl("revisions", "--format", "json"))[1])
    assert [(row["revision"], row["status"], row["actor"]) for row in rows] == [
        (2, "live", "alice"),
        (1, "", "alice"),
    ]


async def test_wait_names_a_device_that_refused_and_explain_says_why(ctl, modelled):
    modelled.devices[DEVICE].card.is_tunable = False
    modelled.devices["rig0/0000:00:00.0"].is_online = False
    profiles = (
        "profiles:\n  a: {power_limit_w: 250}\n  b: {match: {when: {days: sat, zone: UTC}}, launch_ms: 50}"
    )
    status, _, err = await ctl("apply", "--wait", file=profiles)
    assert status == 1
    assert f"{DEVICE} refused power_limit_w: no permission" in err
    assert "their return: rig0/0000:00:00.0" in err
    _, out, _ = await ctl("explain", DEVICE, token="viewer")
    assert ["power_limit_w", "250", "profiles.a", "-", "no", "permission"] in map(str.split, out.splitlines())
    for day, is_saturday in (("02", True), ("03", False)):
        assert (
            "profiles.b" in (await ctl("explain", DEVICE, "--at", f"2027-01-{day}T12:00Z"))[1]
        ) is is_saturday


async def test_wait_follows_a_canary_to_its_verdict(ctl):
    options = ("apply", "--canary", "25%", "--canary-watch", "10ms", "--wait")
    status, _, err = await ctl(*options, file="profiles: {a: {core_offset_mhz: 240}}")
    assert status == 1
    assert "revision 1 was rolled back: rig0/0000:00:00.0 gave wrong results" in err
    status, _, err = await ctl(*options, file="profiles: {a: {core_offset_mhz: 120}}")
    assert (status, "revision 3 passed its canary" in err) == (0, True)


async def test_pause_resume_and_restart(ctl, modelled):
    assert await ctl("pause", DEVICE, "--for", "2h") == (0, f"{DEVICE} paused for 2 h\n", "")
    assert modelled.paused() == {DEVICE}
    assert (await ctl("resume", "rig1"))[0] == (await ctl("restart", DEVICE))[0] == 0
    assert (modelled.paused(), modelled.devices[DEVICE].taken.restart_count) == (set(), 1)


async def test_failures_have_their_exit_status_and_change_nothing(ctl, modelled):
    for arguments, options, status, words in [
        (("pause", "rig-1"), {}, 1, "did you mean rig1?"),
        (("pause", "all", "--for", "0"), {}, 2, "longer than 0"),
        (("pause", "all"), {"token": "viewer"}, 1, "read-only"),
        (("apply",), {"file": "profiles: {a: {}}", "token": "viewer"}, 1, "read-only"),
        (("apply",), {"file": "profiles:\n a: {pools: [x]}"}, 2, "fleet.yaml:2:"),
        (("apply", "--canary", "0"), {"file": "profiles: {a: {}}"}, 2, "from 1 up"),
        (("apply", "-f", "absent.yaml"), {}, 2, "cannot read absent.yaml"),
        (("rollback",), {}, 1, "no earlier revision"),
        (("explain", "rig1", "--at", "soon"), {}, 2, "not a time"),
    ]:
        code, out, err = await ctl(*arguments, **options)
        assert (code, out, words in err) == (status, "", True), err
    assert modelled.events == []


async def test_apply_warns_of_what_will_not_take_effect(ctl):
    async def said(profiles, *flags):
        status, _, err = await ctl("apply", *flags, file=f"profiles: {{{profiles}}}")
        return status, err

    for _ in range(2):
        status, err = await said("a: {match: {model: RTX}, launch_ms: 5}", "--wait")
        assert (status, "in force" in err) == (0, False)
        assert "warning: profiles.a fits no device" in err
        assert 'write "*RTX*"' in err
    layered = "low: {launch_ms: 6}, high: {match: {agent: rig1}, priority: 9, launch_ms: 7}"
    night = "night: {match: {when: {hours: 0-1, days: sun, zone: UTC}}, duty_cycle_percent: 50}"
    assert await said(f"{layered}, {night}") == (0, "made revision 2\n")
    _, err = await said("low: {launch_ms: 8}", "--wait")
    assert "profiles.low.launch_ms is overridden by profiles.high on rig1/0000:00:00.0, rig1/" in err
    assert "that it changes (2)" in err
    status, err = await said("b: {match: {agent: rig0}, core_offset_mhz: 900}", "--dry-run")
    assert (status, "profiles.b.core_offset_mhz: 900 is outside the card's range" in err) == (1, True)


async def test_wait_judges_only_the_devices_and_keys_that_the_change_touches(ctl):
    refused = "profiles: {a: {match: {agent: rig1}, core_offset_mhz: 900}}"
    assert (await ctl("apply", "--wait", file=refused))[0] == 1
    assert (await ctl("apply", "--wait", file="profiles: {b: {launch_ms: 5}}"))[0] == 0
    assert (await ctl("apply", "--wait", file=refused))[0] == 1


async def test_delete(ctl, modelled, tmp_path):
    (tmp_path / "secret").write_text("x")
    await ctl("apply", file=POOL + "profiles: {a: {pools: [p]}}")
    for arguments, status, words in [
        (("pools", "p"), 1, "used by profiles.a"),
        (("pools", "pp"), 1, "did you mean p?"),
        (("rigs", "p"), 2, "not a section"),
        (("profile", "a", "--wait"), 0, "made revision 2"),
        (("pools", "p", "--dry-run"), 0, "removes the last pool"),
        (("pools", "p"), 0, "removes the last pool"),
    ]:
        code, _, err = await ctl("delete", *arguments)
        assert (code, words in err) == (status, True), err
    assert list(modelled.pools) == ["practice"]


async def test_a_backup_is_private_and_replaces_only_a_backup(ctl, tmp_path):
    await ctl("apply", file="profiles: {a: {launch_ms: 5}}")
    assert (await ctl("backup", "copy.db", token="viewer"))[0] == 1
    statuses = [
        (await ctl("backup", name))[0] for name in ("copy.db", "copy.db", "history.db", "alice", "no/x")
    ]
    assert statuses == [0, 0, 2, 2, 1]
    assert ((tmp_path / "copy.db").stat().st_mode & 0o777, list(tmp_path.glob(".backup*"))) == (0o600, [])
