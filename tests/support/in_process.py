"""A real coordinator and `coordinatorctl` in the test's own process. fleet.py starts them as processes."""

from contextlib import asynccontextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from io import StringIO
from typing import NamedTuple

import httpx
import pytest
from typer.main import get_command

from hashfleet.ctl.main import app
from hashfleet_coordinator.coordinator import Coordinator, run_coordinator
from hashfleet_coordinator.options import CoordinatorOptions, StartupConfiguration, WebOptions
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_proto.channels import Address

ANY_PORT = Address("127.0.0.1", 0)

# `CliRunner.invoke` builds every subcommand at each call, which takes longer than most of them run.
_command = cache(get_command)


class Result(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


def invoke_ctl(*words):
    """Run `coordinatorctl` in this thread. An error that it would print and exit with is raised instead."""
    output, errors = StringIO(), StringIO()
    with redirect_stdout(output), redirect_stderr(errors), pytest.raises(SystemExit) as ended:
        _command(app)(list(map(str, words)), prog_name="coordinatorctl")
    return Result(ended.value.code, output.getvalue(), errors.getvalue())


@dataclass
class Served:
    coordinator: Coordinator
    options: CoordinatorOptions

    @property
    def admin_token(self):
        return self.coordinator.credentials.admin_token.encode()

    def client(self, token=None, **options):
        """A program with a token or, without one, a browser on the coordinator's own pages."""
        url = self.coordinator.site.url
        headers = {"Authorization": f"Bearer {token}"} if token else {"Origin": url}
        options = {"base_url": url, "verify": False} | options
        return httpx.AsyncClient(headers=headers, trust_env=False, timeout=60, **options)

    async def try_ctl(self, *words):
        return await in_daemon_thread(lambda: invoke_ctl("--state-dir", self.options.state_dir, *words))

    async def ctl(self, *words):
        return (await self.try_ctl(*words)).stdout.strip()


@asynccontextmanager
async def serving(state_dir, url_of_database=None, **web):
    """Run a coordinator on free ports, with no agent. `web` holds fields of `WebOptions`."""
    web = WebOptions(**{"listen": ANY_PORT} | web)
    options = CoordinatorOptions(
        state_dir, ANY_PORT, ANY_PORT, url_of_database, web=web, invite_listen=ANY_PORT
    )
    async with run_coordinator(options, StartupConfiguration()) as coordinator:
        yield Served(coordinator, options)
