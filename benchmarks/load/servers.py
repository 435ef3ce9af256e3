"""The processes under test."""

import asyncio
import gzip
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.request import ProxyHandler, Request, build_opener

import grpc
import psutil

from benchmarks.load.figures import Memory
from benchmarks.load.pacing import PATIENCE_S, RunFailed, ticks, wait_until
from benchmarks.load.workload import Workload
from benchmarks.loopback import LOOPBACK, free_address
from hashfleet_coordinator.state_folder import StateFolder
from hashfleet_proto.channels import Address, call_metadata, open_channel
from hashfleet_proto.tokens import read_token
from hashfleet_proto.v1.fleet_pb2 import ForgetAgentRequest, ListAgentsRequest
from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceStub

if TYPE_CHECKING:
    from hashfleet_proto.v1.fleet_pb2_grpc import FleetServiceAsyncStub

_REPOSITORY = Path(__file__).parents[2]
_MB = 1e6
_COMPLAINTS = 10
_LOG_TAIL_CHARACTERS = 2000


class Server:
    """A process that leaves its address and a join token in its state folder."""

    address: Address

    def __init__(self, folder: Path, module: str, *arguments: object) -> None:
        folder.mkdir()
        self.folder = StateFolder(folder)
        self._command = [sys.executable, "-m", module, *map(str, arguments)]
        self._log_file = folder / "log"
        self._restarting = asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._start()
        try:
            await wait_until(self._has_started, "the server to start")
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._keep_watching())
                yield
                watching.cancel()
        except Exception:
            # Whatever call failed, a dead server is the cause.
            self._live_process()
            raise
        finally:
            self._process.kill()
            self._process.wait()

    async def restart(self) -> None:
        async with self._restarting:
            self._process.terminate()
            await asyncio.to_thread(self._process.wait, PATIENCE_S)
            self._start()

    @property
    def cpu_s(self) -> float:
        times = self._live_process().cpu_times()
        return times.user + times.system

    @property
    def memory(self) -> Memory:
        usage = self._live_process().memory_info()
        return Memory(usage.rss / _MB, (usage.rss - usage.shared) / _MB)

    @property
    def open_files(self) -> int:
        return self._live_process().num_fds()

    def complaints(self) -> list[str]:
        """The first log lines that are more than information."""
        return [line for line in self._log_file.read_text().splitlines() if " info " not in line][
            :_COMPLAINTS
        ]

    def _start(self) -> None:
        with self._log_file.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=_REPOSITORY)

    def _live_process(self) -> psutil.Process:
        if (status := self._process.poll()) is not None:
            tail = self._log_file.read_text()[-_LOG_TAIL_CHARACTERS:]
            raise RunFailed(f"the server ended with status {status}; the end of its log:\n{tail}")
        return psutil.Process(self._process.pid)

    async def _keep_watching(self) -> None:
        async for _ in ticks(1):
            async with self._restarting:
                self._live_process()

    async def _has_started(self) -> bool:
        self._live_process()
        if address := self.folder.address():
            self.address = address
        return address is not None


def bare_server(folder: Path, source_port: int, workload: Workload) -> Server:
    return Server(folder, "benchmarks.load.bare_server", folder, source_port, int(workload.worker_names))


class Coordinator(Server):
    def __init__(self, folder: Path, source_port: int, workload: Workload) -> None:
        self._metrics_address, self.web_address = free_address(), free_address()
        super().__init__(
            folder,
            "hashfleet",
            "coordinator",
            *("--state-dir", folder, "--listen", free_address(), "--metrics-listen", self._metrics_address),
            *("--web-listen", self.web_address),
            *(
                "--algorithm",
                "quantus",
                "--pool",
                f"stratum+tcp://{LOOPBACK}:{source_port}",
                "--user",
                "load.{agent}" if workload.worker_names else "load",
            ),
            *(("--database", workload.database) if workload.database else ()),
        )

    async def scrape(self) -> bytes:
        """Gzipped, as Prometheus asks for it."""

        def fetch() -> bytes:
            request = Request(f"http://{self._metrics_address}/metrics", headers={"Accept-Encoding": "gzip"})
            with build_opener(ProxyHandler({})).open(request, timeout=PATIENCE_S) as response:
                return bytes(response.read())

        return await asyncio.to_thread(fetch)

    async def totals(self, *metrics: str, having: str = "") -> list[float]:
        """Return each metric's sum over its series, or over those whose labels include `having`."""

        def add_up(scrape: bytes) -> list[float]:
            lines = gzip.decompress(scrape).decode().splitlines()
            lines = [line for line in lines if having in line] if having else lines
            return [
                sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(metric))
                for metric in metrics
            ]

        return await asyncio.to_thread(add_up, await self.scrape())

    async def devices_mining(self) -> int:
        """0 while it is away."""
        try:
            async with self._as_admin() as (stub, metadata):
                listing = await stub.ListAgents(ListAgentsRequest(), metadata=metadata, timeout=PATIENCE_S)
        except grpc.aio.AioRpcError:
            return 0
        return sum(agent.devices_mining for agent in listing.agents)

    async def forget(self, name: str) -> None:
        async with self._as_admin() as (stub, metadata):
            await stub.ForgetAgent(ForgetAgentRequest(name=name), metadata=metadata, timeout=PATIENCE_S)

    @asynccontextmanager
    async def _as_admin(self) -> AsyncIterator[tuple["FleetServiceAsyncStub", tuple[tuple[str, str], ...]]]:
        token = read_token(self.folder.admin_token)
        async with open_channel(self.address, token) as channel:
            yield FleetServiceStub(channel), call_metadata(token)
