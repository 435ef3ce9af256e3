"""The systemd units. systemd checks them, and their commands run here outside its sandbox."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.fleet import free_port, run
from tests.support.requirements import REPOSITORY, require_program
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import DEADLINE_S, wait_until

UNITS = REPOSITORY / "systemd"
COORDINATOR, AGENT, TUNING = "hashfleet-coordinator.service", "hashfleet-agent.service", "tuning.conf"
SERVICES = {"coordinator": [COORDINATOR], "agent": [AGENT], "tuning-agent": [AGENT, TUNING]}


def install(folder, unit, *drop_ins):
    (folder / f"{unit}.d").mkdir()
    return [
        shutil.copy(UNITS / unit, folder),
        *(shutil.copy(UNITS / each, folder / f"{unit}.d") for each in drop_ins),
    ]


def verify(unit):
    return run(require_program("systemd-analyze"), "verify", "--recursive-errors=no", unit)


@pytest.mark.parametrize("files", SERVICES.values(), ids=SERVICES)
def test_systemd_accepts_a_unit_and_refuses_a_planted_misspelling(tmp_path, files):
    installed = install(tmp_path, *files)
    result = verify(installed[0])
    assert (result.returncode, result.stderr) == (0, "")

    last = Path(installed[-1])
    last.write_text(last.read_text().replace("\nProtectKernelTunables=", "\nProtectKernelTunabels="))
    result = verify(installed[0])
    assert result.returncode == 1
    assert "ProtectKernelTunabels" in result.stderr


@pytest.mark.parametrize(("service", "tenths"), [("coordinator", 20), ("agent", 25), ("tuning-agent", 35)])
def test_exposure_stays_low(tmp_path, service, tenths):
    unit, *_ = install(tmp_path, *SERVICES[service])
    result = run(
        require_program("systemd-analyze"), "security", "--offline=true", f"--threshold={tenths}", unit
    )
    assert result.returncode == 0, result.stdout


def settings(key, *files):
    return [
        value for name in files for value in re.findall(rf"^{key}=(.*)", (UNITS / name).read_text(), re.M)
    ]


def test_the_units_users_are_made(tmp_path):
    (tmp_path / "etc").mkdir()
    result = run(
        require_program("systemd-sysusers"), "--dry-run", "--root", tmp_path, UNITS / "sysusers.conf"
    )
    assert result.returncode == 0, result.stderr
    assert re.findall(r"Creating user '([\w-]+)'", result.stderr) == settings("User", COORDINATOR, AGENT)


class Service:
    """A unit's commands and variables, with every path moved under `root`."""

    def __init__(self, root, files, env):
        self._files = files
        [state] = settings("StateDirectory", *files)
        self.state_dir = root / "var/lib" / state
        [env_file] = settings("EnvironmentFile", *files)
        assignments = settings("Environment", *files)
        assignments += re.findall(r"^\w+=.*", (UNITS / Path(env_file).name).read_text(), re.M)
        own = (each.replace("=/", f"={root}/").replace("%C", f"{root}/var/cache") for each in assignments)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {**os.environ, **dict(each.split("=", 1) for each in own), **env, "PATH": path}

    def command(self, key):
        [line] = settings(key, *self._files)
        return [word.replace("${STATE_DIRECTORY}", str(self.state_dir)) for word in shlex.split(line)]

    def start(self, stack):
        process = stack.enter_context(subprocess.Popen(self.command("ExecStart"), env=self.env))
        stack.callback(process.kill)
        return process


def test_the_units_commands_mine_and_the_stop_hook_undoes_a_crashed_agents_tuning(tmp_path):
    settings_dir = tmp_path / "etc/hashfleet"
    settings_dir.mkdir(parents=True)
    (settings_dir / "fleet.yaml").write_text(
        "profiles: {default: {power_limit_w: 250, duty_cycle_percent: 5}}\n"
    )
    host = StandInHost(tmp_path)
    card = host.add_nvidia("cpu")
    as_found = card["power_limit_mw"]
    address = f"127.0.0.1:{free_port()}"
    listening = {
        "HASHFLEET_LISTEN": address,
        "HASHFLEET_METRICS_LISTEN": "127.0.0.1:0",
        "HASHFLEET_ALGORITHM": "decred",
    }
    coordinator = Service(tmp_path, SERVICES["coordinator"], listening)
    joining = {"HASHFLEET_COORDINATOR": address, "HASHFLEET_DEVICES": "cpu", "POCL_MAX_PTHREAD_COUNT": "1"}
    agent = Service(tmp_path, SERVICES["tuning-agent"], {**host.environment, **joining})

    with ExitStack() as stack:
        coordinating = coordinator.start(stack)
        wait_until((coordinator.state_dir / "join-token").exists, "the join token")
        shutil.copy(coordinator.state_dir / "join-token", settings_dir)
        mining = agent.start(stack)
        status = (
            "coordinatorctl",
            "--state-dir",
            coordinator.state_dir,
            "status",
            "--check",
            "--within",
            "80s",
        )
        check = run(*status, env=coordinator.env)
        assert check.returncode == 0, check.stderr

        mining.kill()
        mining.wait()
        assert card["power_limit_mw"] == 250_000 != as_found
        assert run(*agent.command("ExecStopPost"), env=agent.env).returncode == 0
        assert card["power_limit_mw"] == as_found
        coordinating.terminate()
        assert coordinating.wait(DEADLINE_S) == 0
