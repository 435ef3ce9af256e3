"""A fleet of real processes on loopback. The `fleet` fixture gives one and ends all that it started."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count

import psutil

from benchmarks.loopback import free_address
from hashfleet.ctl.connection import Connection
from hashfleet.ctl.fleet import list_agents, list_devices, list_pools
from hashfleet.failures import CommandError
from hashfleet_coordinator.queries.rows import agent_row, device_row, pool_row
from tests.support.waiting import DEADLINE_S, wait_until

HASHFLEET = (sys.executable, "-m", "hashfleet")
COORDINATORCTL = (sys.executable, "-m", "hashfleet.ctl")


def free_port():
    return free_address().port


def run(*command, env=None):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=DEADLINE_S, env=env
    )


class Process:
    """A `hashfleet` command that can be stopped, killed and started again."""

    def __init__(self, state_dir, arguments, env):
        self.state_dir, self.env = state_dir, env
        self.arguments = [*map(str, arguments), "--state-dir", str(state_dir)]
        self._log_file = state_dir.with_suffix(".log")
        self.start()

    def start(self):
        with self._log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*HASHFLEET, *self.arguments], stdout=log, stderr=log, env=self.env
            )

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log, f'"{text}" in {self._log_file}')

    def wait(self):
        return self.process.wait(DEADLINE_S)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def workers(self):
        return self.children("hashfleet_agent.worker")

    def children(self, module):
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [child] if module in child.cmdline() else []
        return found


class Coordinator(Process):
    """`agents`, `devices` and `pools` give the rows of `coordinatorctl`, without the cost of a process."""

    def __init__(self, command, state_dir, flags, env):
        self.address, self.metrics_address = (f"127.0.0.1:{free_port()}" for _ in range(2))
        listeners = ("--listen", self.address, "--metrics-listen", self.metrics_address)
        self.join_token, self.admin_token = state_dir / "join-token", state_dir / "admin-token"
        super().__init__(state_dir, (command, *listeners, *flags), env)

    def wait_until_serving(self):
        def is_serving():
            assert self.process.poll() is None, self.log
            return self.pools()

        wait_until(is_serving, "the coordinator to serve")
        return self

    def connection(self):
        return Connection(None, None, self.state_dir)

    def _rows(self, fetch, row):
        """Empty while the coordinator is away."""
        connection = self.connection()
        if not (self.state_dir / "coordinator-address").exists():
            return []
        with suppress(CommandError), connection.channel:
            return [row(view) for view in fetch(connection)]
        return []

    def agents(self):
        return self._rows(list_agents, agent_row)

    def devices(self):
        return self._rows(list_devices, device_row)

    def pools(self):
        return self._rows(list_pools, pool_row)

    def wait_for_devices(self, number=1, **wanted):
        """Wait until that many devices' rows have these values; by default, until they mine."""
        wanted = wanted or {"state": "mining"}

        def matching():
            found = [row for row in self.devices() if wanted.items() <= row.items()]
            return len(found) >= number and found

        return wait_until(matching, f"{number} devices with {wanted}")

    def try_ctl(self, *arguments):
        return run(*COORDINATORCTL, "--state-dir", self.state_dir, *arguments)

    def ctl(self, *arguments):
        result = self.try_ctl(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def listing(self, *arguments):
        return json.loads(self.ctl(*arguments, "--format", "json"))


class Fleet:
    def __init__(self, folder):
        self.folder = folder
        self.launch_log = folder / "launches"
        self.processes = []
        self._numbers = count(1)

    def fleet_file(self, **sections):
        """Write a fleet file; JSON is YAML."""
        path = self.folder / f"fleet-{next(self._numbers)}.yaml"
        path.write_text(json.dumps(sections))
        return path

    def coordinator(self, *flags, name="coordinator", env=None):
        return self._keep(Coordinator("coordinator", self.folder / name, flags, env)).wait_until_serving()

    def up(self, *flags, devices="cpu", env=None):
        flags = ("--name", "host", "--devices", devices, "--launch-log", self.launch_log, *flags)
        return self._keep(Coordinator("up", self.folder / "up", flags, _gentle(env))).wait_until_serving()

    def agent(
        self, name, coordinator, *flags, address=None, token=None, folder=None, devices="cpu", env=None
    ):
        arguments = ("agent", "--name", name, "--devices", devices, "--launch-log", self.launch_log, *flags)
        joining = (
            "--coordinator",
            address or coordinator.address,
            "--token-file",
            token or coordinator.join_token,
        )
        return self._keep(Process(self.folder / (folder or name), (*arguments, *joining), _gentle(env)))

    def _keep(self, process):
        self.processes.append(process)
        return process

    def close(self):
        """Returns the logs."""
        for each in self.processes:
            each.kill()
        return {each.state_dir.name: each.log for each in self.processes}


def _gentle(env):
    """One thread a worker, so that a test's miners leave the rest of it some CPU."""
    return {"HASHFLEET_CPU_THREADS": "1", **(env or os.environ)}
