"""A real coordinator in the test's own process, with no agent. test_browser.py has a fleet of processes."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
import pytest
from typer.testing import CliRunner

from hashfleet.ctl.main import app
from hashfleet_coordinator.config.startup import StartupConfiguration
from hashfleet_coordinator.coordinator import Coordinator, run_coordinator
from hashfleet_coordinator.options import CoordinatorOptions, WebOptions
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_proto.channels import Address
from tests.support.databases import database, database_url, postgres_server, postgres_url  # noqa: F401

ANY_PORT = Address("127.0.0.1", 0)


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
        words = ["--state-dir", self.options.state_dir, *words]
        return await in_daemon_thread(
            lambda: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        )

    async def ctl(self, *words):
        return (await self.try_ctl(*words)).stdout.strip()


@pytest.fixture
def serve(tmp_path):
    @asynccontextmanager
    async def start(name="hub", url_of_database=None, **web):
        web = WebOptions(**{"listen": ANY_PORT} | web)
        options = CoordinatorOptions(
            tmp_path / name, ANY_PORT, ANY_PORT, url_of_database, web=web, invite_listen=ANY_PORT
        )
        async with run_coordinator(options, StartupConfiguration()) as coordinator:
            yield Served(coordinator, options)

    return start
