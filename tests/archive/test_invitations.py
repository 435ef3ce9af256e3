"""Invitations. Their script installs a service, so only scripts/check-archive runs it whole."""

import hashlib
import os
import random
import re
import socket
import subprocess

import httpx
import pytest
from typer.testing import CliRunner

from hashfleet.ctl.main import app
from hashfleet_coordinator.archives.invitations import agent_flags, join_script, pasted_line
from hashfleet_coordinator.errors import BadInput
from hashfleet_proto.archives import PART_BYTES
from hashfleet_proto.channels import Address
from hashfleet_proto.tokens import Token
from hashfleet_proto.v1.archives_pb2 import ArchiveView, InviteRequest
from tests.support.archives import make_archive, member
from tests.support.fleet import free_port
from tests.support.waiting import wait_until

TOKEN = Token("1" * 16, "2" * 64, b"ca")
HUB = [Address("192.0.2.10", 7433)]


def shell(folder, script, **programs):
    """Run a script in which each of `programs` is a line of shell."""
    for name, line in programs.items():
        (program := folder / name.replace("_", "-")).write_text(f"#!/bin/sh\n{line}\n")
        program.chmod(0o755)
    environment = {"PATH": f"{folder}:{os.defpath}"}
    return subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True)


def definitions(kinds, flags=()):
    """The script's variables and functions, without the steps that use them."""
    archives = [ArchiveView(name="n", sha256="s", extra=kind.replace("plain", "")) for kind in kinds.split()]
    before, steps, _ = join_script("url", TOKEN, archives, flags).partition("\nread -r token_secret\n")
    assert steps
    return before


@pytest.mark.parametrize(
    ("driver", "cards", "offered", "chosen", "is_warned"),
    [
        ("580.65.06", "8.9 12.0", "plain cuda12 cuda", "cuda", False),
        ("580.65.06", "8.9 6.1", "plain cuda12 cuda", "cuda12", False),
        ("580.65.06", "8.9", "plain cuda12", "cuda12", False),
        ("550.120", "8.6", "plain cuda12 cuda", "cuda12", False),
        ("550.120", "8.6", "cuda", "cuda", True),
        ("580.65.06", "8.6", "plain", "plain", True),
        ("470.256.02", "Field-not-valid", "cuda12 plain", "plain", False),
        ("NVIDIA-SMI has failed", "", "cuda plain", "plain", False),
    ],
)
def test_a_rig_picks_the_archive_that_suits_its_driver(tmp_path, driver, cards, offered, chosen, is_warned):
    smi = f'case $1 in *driver*) echo "{driver}" ;; *) printf "%s\\n" {cards} ;; esac'
    said = shell(tmp_path, definitions(offered) + "choose_archive; echo $kind", nvidia_smi=smi).stdout
    assert (said.split()[-1], "OpenCL" in said) == (chosen, is_warned)


def test_a_rig_that_does_not_mine_shows_its_log_and_fails(tmp_path):
    script = definitions("plain") + "hashfleet=program; report"
    assert "has joined" in shell(tmp_path, script, program="true").stdout
    failed = shell(tmp_path, script, program="false", journalctl="echo the name is taken")
    assert (failed.returncode, failed.stderr.splitlines()[-1]) == (1, "the name is taken")


def test_a_label_reaches_the_agent_as_text(tmp_path):
    text = 'Ann\'s "$(echo garage)" `id` \\n'
    flags = agent_flags(InviteRequest(labels={"site": text}, devices="0,1", allow_tuning=True), HUB)
    assert shell(tmp_path, definitions("plain", flags) + 'printf "%s\\n" "$@"').stdout.splitlines() == [
        "--coordinator=192.0.2.10:7433",
        f"--label=site={text}",
        "--devices=0,1",
        "--allow-tuning",
    ]


@pytest.mark.parametrize(
    "fields", [{"name": "rig 1"}, {"labels": {"a": "x\ny"}}, {"labels": {"a": "x,b=y"}}, {"devices": "0;1"}]
)
def test_what_an_agent_would_refuse_is_refused_before_a_line_is_made(fields):
    with pytest.raises(BadInput):
        agent_flags(InviteRequest(**fields), HUB)


def test_the_line_runs_only_the_script_that_it_was_made_for(tmp_path):
    line = pasted_line("http://hub/join/key", "cat\n", TOKEN)
    assert shell(tmp_path, line, curl='echo cat >"$4"').stdout == f"{TOKEN.secret}\n"
    assert shell(tmp_path, line, curl="exit 127", wget='echo cat >"$2"').stdout == f"{TOKEN.secret}\n"
    changed = shell(tmp_path, line, curl='echo "echo changed" >"$4"')
    assert (changed.returncode, changed.stdout) == (1, "")
    assert "cannot reach http://hub\n" in changed.stderr


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_an_archive_given_to_one_coordinator_serves_invitations_and_upgrades_at_another(
    fleet, postgres_url, tmp_path
):
    ports = [free_port(), free_port()]
    flags = ("--algorithm", "decred", "--database", postgres_url)
    first, second = (
        fleet.coordinator(*flags, "--invite-listen", f"127.0.0.1:{port}", name=name)
        for name, port in zip("ab", ports, strict=True)
    )

    def ctl(coordinator, *words):
        result = CliRunner().invoke(app, ["--state-dir", str(coordinator.state_dir), *map(str, words)])
        return result.stdout + str(result.exception or "")

    missing = ctl(second, "agents", "invite")
    assert "archives add" in missing
    assert "--listen 0.0.0.0:" in missing
    filler = member("hashfleet/filler", content=random.Random(1).randbytes(PART_BYTES))
    file = make_archive(tmp_path / "a.tar.gz", filler)
    assert "added 0.2.0_abc123" in ctl(first, "archives", "add", file)
    wait_until(lambda: "abc123" in ctl(second, "archives"), "the coordinators to find each other")
    assert not any(map(is_open, ports))

    line = ctl(second, "agents", "invite", "--address", "127.0.0.1")
    url, sha256, secret = re.search(r"u=(\S+);.* grep -q (\w+);.* echo (\w+) \|", line).groups()
    wait_until(lambda: is_open(ports[0]), "the other coordinator to open its port")
    with httpx.Client(trust_env=False, timeout=60) as client:
        script = client.get(url.replace(str(ports[1]), str(ports[0]), 1)).text
        assert hashlib.sha256(script.encode()).hexdigest() == sha256
        assert secret not in script + url
        archive = hashlib.sha256(file.read_bytes()).hexdigest()
        assert b"".join(client.get(f"{url}/{archive}/{n}").content for n in (0, 1)) == file.read_bytes()
        for refused in (f"{url}0", f"{url}0/{archive}/0", f"{url}/{archive}/-1", f"{url}/{'0' * 64}/0"):
            assert client.get(refused).status_code == 404

    token = tmp_path / "token"
    token_id, ca = re.search(r"token_id=(\S+)\ntoken_ca=(\S+)", script).groups()
    token.write_text(f"hf1.{token_id}.{secret}.{ca}")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    fleet.agent("rig", second, "--allow-upgrades", token=token, env=environment)
    wait_until(lambda: first.agents(), "the rig to enrol")
    ctl(first, "tokens", "revoke", re.search(r"invite-\w+", ctl(first, "tokens", "list"))[0])
    wait_until(lambda: not any(map(is_open, ports)), "the ports to close")

    assert "rig: FAILED: it exited with status 3" in ctl(first, "agents", "upgrade", "all")
    second.wait_for_devices()
    assert "removed" in ctl(second, "archives", "remove", "0.2.0_abc123")
    assert "abc123" not in ctl(first, "archives")
