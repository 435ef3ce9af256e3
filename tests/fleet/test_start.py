"""What a new user meets first: `up`, and the mistakes that are easy to make."""

import os
import socket
import sqlite3
import stat
from contextlib import closing

import pytest

from hashfleet_agent.worker.__main__ import CPU_NICENESS
from hashfleet_proto.channels import call_metadata
from hashfleet_proto.v1.profiles_pb2 import ApplyRequest
from hashfleet_proto.v1.profiles_pb2_grpc import ProfileServiceStub
from tests.support.fleet import COORDINATORCTL, HASHFLEET, free_port, run
from tests.support.mocks.base import running
from tests.support.mocks.quantus import QuantusNode
from tests.support.waiting import DEADLINE_S, wait_until

ANY_PORT = ("--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")


def assert_one_message(result, status, *words):
    errors = [line for line in result.stderr.splitlines() if line.lower().startswith("error")]
    assert (result.returncode, len(errors), "Traceback" in result.stderr) == (status, 1, False), result.stderr
    assert all(word in errors[0] for word in words), errors


def test_up_mines_practice_work_and_keeps_its_history(fleet):
    host = fleet.up()
    wait_until(lambda: host.pools()[0]["shares"].get("accepted"), "a share")
    (device,) = host.listing("devices")
    assert (device["name"], device["algorithm"], device["power_w"]) == ("host/cpu", "quantus", None)
    assert [lease["agent"] for lease in host.listing("leases")] == ["host", "host"]
    assert host.workers()[0].nice() >= CPU_NICENESS
    assert host.stop() == 0
    assert "earns nothing" in host.log
    assert "hashfleet agent --coordinator" in host.log
    for token in (host.join_token, host.admin_token):
        assert stat.S_IMODE(token.stat().st_mode) == 0o600
        assert token.read_text().split(".")[2] not in host.log

    again = fleet.coordinator(name=host.state_dir.name)
    oldest = again.listing("shares")[-1]
    assert {
        "agent": "host",
        "device": "cpu",
        "pool": "practice",
        "verdict": "accepted",
    }.items() <= oldest.items()
    assert [(row["agent"], row["state"]) for row in again.listing("agents")] == [("host", "offline")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--algorithm", "quantum"), ("quantum", "did you mean quantus")),
        (("--pool", "ftp://127.0.0.1:1"), ("--pool", "ftp")),
        (("--config", "no-such-fleet.yaml"), ("no-such-fleet.yaml",)),
        (("--listen", "127.0.0.1:seven"), ("--listen", "HOST:PORT")),
        (("--database", "mysql://root:hunter2@127.0.0.1/x"), ("postgresql://",)),
        (("--name", "my rig"), ("--name", "my rig")),
        (("--label", "my site=garage"), ("--label", "my site")),
        (("--devices", "99"), ("--devices", "99")),
    ],
)
@pytest.mark.daemon
def test_bad_usage_gets_one_message(tmp_path, flags, words):
    result = run(*HASHFLEET, "up", "--state-dir", tmp_path / "state", *ANY_PORT, *flags)
    assert_one_message(result, 2, *words)
    assert "hunter2" not in result.stderr
    assert not (tmp_path / "state" / "history.db").exists()


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
@pytest.mark.daemon
def test_a_port_in_use_is_named(tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run(*HASHFLEET, "coordinator", "--state-dir", tmp_path, *ANY_PORT, flag, address)
    assert_one_message(result, 1, address, "in use", flag)


def test_a_second_process_on_one_state_folder_is_refused_and_harms_nothing(fleet):
    first = fleet.coordinator()
    second = run(*HASHFLEET, "coordinator", "--state-dir", first.state_dir, *ANY_PORT)
    assert_one_message(second, 1, str(first.state_dir), "--state-dir")
    assert first.listing("pools")[0]["state"] == "live"


def test_a_stop_that_cannot_write_the_history_says_so(fleet):
    coordinator = fleet.coordinator()
    with closing(sqlite3.connect(coordinator.state_dir / "history.db", timeout=DEADLINE_S)) as other_program:
        agent = fleet.agent("rig", coordinator)
        agent.wait_for_log("connected to")
        other_program.execute("BEGIN IMMEDIATE")
        assert coordinator.stop() == 0
    assert "history records are not written" in coordinator.log


ENDLESS_APPLY = """
from hashfleet_coordinator.config import steering

def plan(*_):
    print("planning for ever", flush=True)
    while True:
        pass

steering.plan = plan
"""


def test_a_stop_does_not_wait_for_a_very_large_apply(fleet, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(ENDLESS_APPLY)
    coordinator = fleet.coordinator(env=os.environ | {"PYTHONPATH": str(tmp_path)})
    connection = coordinator.connection()
    with connection.channel:
        request = ApplyRequest(file=b"profiles: {a: {launch_ms: 5}}")
        applying = ProfileServiceStub(connection.channel).Apply.future(
            request, metadata=call_metadata(connection.token)
        )
        coordinator.wait_for_log("planning for ever")
        assert coordinator.stop() == 0
        assert applying.exception()


def test_coordinatorctl_says_what_is_missing(fleet, tmp_path):
    assert_one_message(
        run(*COORDINATORCTL, "--state-dir", tmp_path, "status"), 1, "admin token", "--token-file"
    )
    coordinator = fleet.coordinator()
    nowhere = f"127.0.0.1:{free_port()}"
    assert_one_message(coordinator.try_ctl("--coordinator", nowhere, "status"), 1, "cannot reach", nowhere)
    cut = tmp_path / "cut-token"
    cut.write_text(coordinator.admin_token.read_text()[:-40])
    assert_one_message(coordinator.try_ctl("--token-file", cut, "status"), 2, str(cut), "cut short")


def test_a_wrong_pin_or_node_token_is_shown_and_no_secret_is(fleet):
    with running(QuantusNode()) as node:
        pools = {
            "pin": node.keys | {"cert_sha256": "ab" * 32},
            "token": node.keys | {"password": "not-the-one"},
        }
        coordinator = fleet.coordinator("--config", fleet.fleet_file(pools=pools))
        wait_until(lambda: {row["state"] for row in coordinator.pools()} == {"refused"}, "both refusals")
        reasons = {row["pool"]: row["reason"] for row in coordinator.pools()}
        shown = coordinator.log + coordinator.ctl("get") + coordinator.ctl("events")

    assert "cert_sha256" in reasons["pin"]
    assert "auth failed" in reasons["token"]
    assert node.logins == ["not-the-one"]
    assert node.token not in shown
    assert "not-the-one" not in shown
