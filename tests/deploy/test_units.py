"""The services' units and stored flags. scripts/check-archive runs them under a real systemd."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from hashfleet.failures import CommandError
from hashfleet.service.flags import (
    Flag,
    Settings,
    inherited_words,
    split_flags,
    stored_variables,
    stored_words,
)
from hashfleet.service.layout import Service, ServiceRole
from hashfleet.service.steps import install_steps, uninstall_steps
from hashfleet.service.unit import Program, card_lost_unit_texts, unit_text, users_text
from tests.support.fleet import HASHFLEET, run
from tests.support.requirements import require_program
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import wait_until

PROGRAM = Program(Path(sys.executable).parent)
# Each kind of unit, and the exposure in tenths that `systemd-analyze security` may give it.
UNITS = [
    (ServiceRole.COORDINATOR, False, 20),
    (ServiceRole.AGENT, False, 25),
    (ServiceRole.AGENT, True, 35),
    (ServiceRole.UP, False, 25),
    (ServiceRole.UP, True, 35),
]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def store(settings):
    for path, content in settings.files.items():
        write(path, content)


def analyze(*arguments):
    return run(require_program("systemd-analyze"), *arguments)


@pytest.mark.parametrize(("role", "is_tuning", "tenths"), UNITS)
def test_systemd_accepts_a_unit_and_finds_it_little_exposed(tmp_path, role, is_tuning, tenths):
    program = Program(PROGRAM.commands_dir, [Path("/home/a miner/100%")])
    unit = write(tmp_path / "x.service", unit_text(Service(role), program, is_tuning=is_tuning))
    result = analyze("verify", "--recursive-errors=no", unit)
    assert (result.returncode, result.stderr) == (0, "")
    result = analyze("security", "--offline=true", f"--threshold={tenths}", unit)
    assert result.returncode == 0, result.stdout


def test_the_units_that_run_on_card_lost_are_valid_and_go_with_the_flag(tmp_path_factory):
    # The path of a socket may have 107 bytes at most, so this folder has a short name.
    service = Service(ServiceRole.AGENT, tmp_path_factory.mktemp("r"))

    def steps(has_card_lost):
        return list(install_steps(Settings(service), PROGRAM, is_tuning=False, has_card_lost=has_card_lost))

    for path, text in zip(service.card_lost_units, card_lost_unit_texts(service, PROGRAM), strict=True):
        assert f"write {path}" in [step.description for step in steps(True)]
        write(path, text)
    write(service.unit_file, unit_text(service, PROGRAM, is_tuning=False, has_card_lost=True))
    result = analyze("verify", "--recursive-errors=no", service.unit_file, *service.card_lost_units)
    assert (result.returncode, result.stderr) == (0, "")
    for plan in (steps(False), uninstall_steps(service, purge=False)):
        assert {f"remove {path}" for path in service.card_lost_units} <= {step.description for step in plan}


def test_systemd_would_notice_a_misspelt_key(tmp_path):
    text = unit_text(Service(ServiceRole.AGENT), PROGRAM, is_tuning=False).replace("Tunables=", "Tunabels=")
    result = analyze("verify", "--recursive-errors=no", write(tmp_path / "x.service", text))
    assert result.returncode == 1
    assert "ProtectKernelTunabels" in result.stderr


@pytest.mark.parametrize("role", ServiceRole)
def test_the_units_user_is_made(tmp_path, role):
    users = write(tmp_path / "etc/users.conf", users_text(Service(role)))
    result = run(require_program("systemd-sysusers"), "--dry-run", "--root", tmp_path, users)
    unit = unit_text(Service(role), PROGRAM, is_tuning=False)
    assert re.findall(r"Creating user '([\w-]+)'", result.stderr) == re.findall(r"^User=(.*)", unit, re.M)


def test_stored_flags_keep_odd_values_and_name_copies_of_their_files(tmp_path):
    service = Service(ServiceRole.UP, tmp_path)
    first, second = write(tmp_path / "a", "one"), write(tmp_path / "b", "two")
    odd = 'it\'s #1 "$HOME" 100%'
    words = ["--user", odd, "--allow-tuning", f"--password-file={first}", "--password-file", str(second)]
    store(Settings.gather(service, split_flags(words, {"--allow-tuning"})))

    stored = split_flags(stored_words(service), {"--allow-tuning"})
    assert stored[:2] == [Flag("--user", odd), Flag("--allow-tuning")]
    assert [Path(flag.value).read_text() for flag in stored[2:]] == ["one", "two"]
    assert all(Path(flag.value).parent == service.settings_dir for flag in stored[2:])
    again = Settings.gather(service, stored)
    assert all(path.read_bytes() == content for path, content in again.files.items())


def test_a_fleet_file_brings_the_files_beside_it_and_refuses_those_out_of_reach(tmp_path):
    service = Service(ServiceRole.COORDINATOR, tmp_path)
    secret = write(tmp_path / "home/secrets/pool", "hunter2")
    pool = "pools: {main: {algorithm: decred, url: 'stratum+tcp://127.0.0.1:1', user: a, password_file: %s}}"
    config = write(tmp_path / "home/mine.yaml", pool % "secrets/pool")
    files = Settings.gather(service, [Flag("--config", str(config))]).files
    assert files[service.settings_dir / "config/secrets/pool"] == b"hunter2"

    write(config, pool % secret)
    with pytest.raises(CommandError, match="put that file beside the fleet file"):
        Settings.gather(service, [Flag("--config", str(config))])


def test_a_rig_that_was_set_up_by_hand_for_0_1_0_keeps_its_settings(tmp_path):
    service = Service(ServiceRole.AGENT, tmp_path)
    write(service.variables_file, 'HASHFLEET_COORDINATOR="hub:7433"\n#HASHFLEET_DEVICES=0\n')
    token = write(tmp_path / "etc/hashfleet/join-token", "")
    write(service.drop_ins_dir / "tuning.conf", "")
    variables = stored_variables(service)
    assert variables == {"HASHFLEET_COORDINATOR": "hub:7433"}
    assert inherited_words(service, [], variables) == ["--token-file", str(token), "--allow-tuning"]
    assert inherited_words(service, ["--name", "rig"], variables) == []


def test_up_cannot_be_installed_beside_another_service(tmp_path):
    write(Service(ServiceRole.AGENT, tmp_path).unit_file, "")
    with pytest.raises(CommandError, match="hashfleet service uninstall agent"):
        list(install_steps(Settings(Service(ServiceRole.UP, tmp_path)), PROGRAM, is_tuning=False))


def test_uninstalling_keeps_the_history_and_the_build_that_another_service_runs(tmp_path):
    coordinator, agent = Service(ServiceRole.COORDINATOR, tmp_path), Service(ServiceRole.AGENT, tmp_path)
    for service in (coordinator, agent):
        commands_dir = write(service.builds_dir / service.role / "bin/hashfleet", "").parent
        write(service.unit_file, unit_text(service, Program(commands_dir), is_tuning=False))
    write(coordinator.state_dir / "history.db", "")

    def removed(**options):
        steps = [step.description for step in uninstall_steps(coordinator, **options)]
        return {Path(step.removeprefix("remove ")) for step in steps if step.startswith("remove /")}

    assert removed(purge=False) == {coordinator.unit_file, coordinator.builds_dir / "coordinator"}
    assert removed(purge=True) - removed(purge=False) == {coordinator.state_dir}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["agent"], "--coordinator"),
        (["up", "--algorithm", "nonsense"], "nonsense"),
        (["up", "--duration", "5s"], "remove --duration"),
        (["coordinator", "--state-dir=x"], "/var/lib/hashfleet"),
    ],
)
def test_bad_flags_are_refused_before_any_step(words, cause):
    result = run(*HASHFLEET, "service", "install", "--dry-run", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.daemon
def test_the_units_stop_hook_undoes_a_crashed_agents_tuning(tmp_path):
    service, host = Service(ServiceRole.UP, tmp_path), StandInHost(tmp_path)
    card = host.add_nvidia("cpu")
    as_found, env = card["power_limit_mw"], {**os.environ, **host.environment}
    config = write(
        tmp_path / "fleet.yaml", "profiles: {default: {power_limit_w: 250, duty_cycle_percent: 5}}"
    )
    flags = ["--config", config, "--algorithm", "decred", "--devices", "cpu", "--allow-tuning"]
    flags += ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--state-dir", service.state_dir]
    with ExitStack() as stack:
        mining = stack.enter_context(subprocess.Popen([*HASHFLEET, "up", *flags], env=env))
        stack.callback(mining.kill)
        wait_until(lambda: card["power_limit_mw"] == 250_000, "the profile's power limit")

    [hook] = re.findall(r"^ExecStopPost=(.*)", unit_text(service, PROGRAM, is_tuning=True), re.M)
    assert run(*shlex.split(hook), env=env).returncode == 0
    assert card["power_limit_mw"] == as_found != 250_000
