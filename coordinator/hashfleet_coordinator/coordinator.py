"""Puts a coordinator together, runs it and stops it."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from random import SystemRandom

from grpc_health.v1 import health, health_pb2_grpc

from hashfleet_coordinator.api.downloads import serve_downloads
from hashfleet_coordinator.api.metrics.exporter import Exporter
from hashfleet_coordinator.api.metrics.members import earnings_series
from hashfleet_coordinator.api.metrics.server import serve_metrics
from hashfleet_coordinator.api.rpc.agents import STALL_TIMEOUT_S, AgentService, AgentStreams
from hashfleet_coordinator.api.rpc.archives import ArchiveService, DownloadService
from hashfleet_coordinator.api.rpc.earnings import EarningsService
from hashfleet_coordinator.api.rpc.fleet import FleetService
from hashfleet_coordinator.api.rpc.history import HistoryService
from hashfleet_coordinator.api.rpc.notifications import NotificationService
from hashfleet_coordinator.api.rpc.profiles import ProfileService
from hashfleet_coordinator.api.rpc.server import create_server, watch_open_files
from hashfleet_coordinator.api.rpc.tasks import TaskService
from hashfleet_coordinator.api.rpc.tokens import TokenService
from hashfleet_coordinator.api.share_hashing import ShareHasher
from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.site import Site, open_web_listener
from hashfleet_coordinator.archives.invitations import Invitations
from hashfleet_coordinator.archives.store import ArchiveStore
from hashfleet_coordinator.archives.upgrades import Upgrades
from hashfleet_coordinator.auth.agent_registry import AgentRegistry
from hashfleet_coordinator.auth.bootstrap import Credentials, open_fleet
from hashfleet_coordinator.auth.sign_ins import SignIns
from hashfleet_coordinator.auth.tokens import TokenStore
from hashfleet_coordinator.benchmarks.routing import Router
from hashfleet_coordinator.budgets.controller import budget_problems
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.steering import Steering
from hashfleet_coordinator.config.store import Store
from hashfleet_coordinator.database.database import Database
from hashfleet_coordinator.database.leadership import Leadership
from hashfleet_coordinator.database.lease_cursors import CursorStore
from hashfleet_coordinator.earnings.controller import ProfitController
from hashfleet_coordinator.earnings.valuation import Valuation, keep_stepping
from hashfleet_coordinator.errors import CoordinatorError, DatabaseUnavailable
from hashfleet_coordinator.history.recorder import Journal
from hashfleet_coordinator.history.retention import enforce_retention
from hashfleet_coordinator.listening import bind, is_loopback, seen_from_other_hosts, seen_from_this_host
from hashfleet_coordinator.mining.effects import Effects
from hashfleet_coordinator.mining.fleet import Fleet
from hashfleet_coordinator.mining.members import Agent
from hashfleet_coordinator.mining.policy import Policy
from hashfleet_coordinator.mining.records import EventKind
from hashfleet_coordinator.notifications.controller import Notifier
from hashfleet_coordinator.options import CoordinatorOptions, StartupConfiguration
from hashfleet_coordinator.peers import Peers
from hashfleet_coordinator.pools.clients import PoolClients
from hashfleet_coordinator.pools.config import PoolConfig
from hashfleet_coordinator.process import raise_open_files_limit
from hashfleet_coordinator.queries.earnings import EarningsQueries
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.history import HistoryQueries
from hashfleet_coordinator.queries.login_problems import login_problems, worker_name_collisions
from hashfleet_coordinator.queries.views import LocalViews
from hashfleet_coordinator.rollouts.controller import Trials
from hashfleet_coordinator.standby.controller import StandbyController
from hashfleet_coordinator.state_folder import StateFolder
from hashfleet_proto.build import own_archive
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.v1 import (
    archives_pb2_grpc,
    earnings_pb2_grpc,
    fleet_pb2_grpc,
    history_pb2_grpc,
    notifications_pb2_grpc,
    profiles_pb2_grpc,
    tasks_pb2_grpc,
    tokens_pb2_grpc,
)

log = logging.getLogger(__name__)

_TICK_S = 0.5
_SYNC_INTERVAL_S = 1
# The time limit for each step of stopping that waits on another party.
_GRACE_S = 0.5


class Coordinator:
    """All the parts of one coordinator, wired together. `run_coordinator` makes and runs it."""

    def __init__(
        self,
        options: CoordinatorOptions,
        startup: StartupConfiguration,
        database: Database,
        credentials: Credentials,
        metrics_listener: socket.socket,
        web_listener: socket.socket,
    ) -> None:
        self.credentials = credentials
        self._options = options
        self._folder = StateFolder(options.state_dir)
        self._database = database
        self._tokens = TokenStore(database, credentials.authority)
        self._sign_ins = SignIns(database, credentials.authority, self._tokens)
        self.site = Site(web_listener, options.web, self._folder, credentials.authority)
        self._server, self._bound = create_server(options.listen, credentials.authority, self._tokens)
        self.address = seen_from_this_host(self._bound)
        self._advertised = options.advertise or seen_from_other_hosts(self._bound)
        self._name = f"{socket.gethostname()}:{self._bound.port}"

        self._journal = Journal(database)
        self._streams, self._pool_clients = AgentStreams(), PoolClients()
        cursors = CursorStore(database, self._folder.cursor_witnesses)
        effects = Effects(
            self._streams, self._pool_clients, cursors, self._journal, time.time() - time.monotonic()
        )
        self._fleet = Fleet(effects, SystemRandom())
        self._hasher = ShareHasher(self._fleet.shares)

        self._leadership = Leadership(database)
        is_leader = self._leadership.is_leader
        self._peers = Peers(database, self._name, self._tokens.peer_token, is_leader)
        self._registry = AgentRegistry(
            database, self._tokens, self._fleet, self._name, self._peers.answers_for
        )
        self._router = Router(self._fleet, self._peers)
        self._live = LiveState(Store(database), startup.practice, self._journal.event, self._configure)
        self._valuation = Valuation(
            database,
            self._fleet,
            self._live,
            is_leader,
            lambda: self.queries.pools_of_peers(),
            lambda: self._journal.lag_s,
            options.retention.hours_s,
        )
        views = LocalViews(self._fleet, self._name, self._registry.is_revoked)
        self.queries: FleetQueries = FleetQueries(views, self._peers, self._journal, self._valuation)
        list_devices = self.queries.devices
        self._profit = ProfitController(database, self._live, list_devices, self._valuation.market, is_leader)
        self._steering = Steering(
            self._live, list_devices, is_leader, Trials(self._router, list_devices), self._profit.worth
        )
        self._standby = StandbyController(database, self._fleet, self._live)
        self.history = HistoryQueries(database, self._steering.prices)
        self.earnings = EarningsQueries(database, self.queries, self._valuation.market, self._steering.prices)
        self._archives = ArchiveStore(self._folder.archives, self._peers, own_archive())
        self.invitations = Invitations(
            options,
            self._bound,
            database,
            credentials.authority,
            self._tokens,
            self._archives,
            self._peers,
            self._journal.event,
        )
        self.notifier = Notifier(
            database,
            lambda: self._live.snapshot.configuration.notifications,
            lambda: self.queries.latest,
            self.history,
            self.earnings.totals,
            is_leader,
        )
        self._metrics_listener = metrics_listener
        self._exporter = Exporter(
            self._fleet,
            self._journal,
            lambda: self._live.snapshot.state.revision,
            lambda: self._hasher.dropped,
            lambda: self.queries.latest.problems,
            lambda: earnings_series(self.queries.latest, self._name),
        )
        self._add_problem_finders()
        self._add_services()

    def _add_problem_finders(self) -> None:
        """Give the read model each feature's own problems."""
        for source in (
            partial(login_problems, self._fleet),
            self._steering.problems,
            self._database.problems,
            self._standby.problems,
            self._valuation.problems,
            self._profit.problems,
            self.notifier.problems,
        ):
            self.queries.add_problem_source(source)
        for rule in (partial(worker_name_collisions, self._fleet), budget_problems):
            self.queries.add_problem_rule(rule)

    def _add_services(self) -> None:
        server = self._server
        AgentService(
            self._fleet,
            self._streams,
            self._registry,
            self._hasher,
            self._router,
            self._record_labels,
            self._standby,
        ).add_to(server)
        fleet_pb2_grpc.add_FleetServiceServicer_to_server(FleetService(self.queries, self._registry), server)
        tokens_pb2_grpc.add_TokenServiceServicer_to_server(
            TokenService(self._tokens, self._registry, self._journal, self._sign_ins, self.site), server
        )
        history_pb2_grpc.add_HistoryServiceServicer_to_server(HistoryService(self.history), server)
        earnings_pb2_grpc.add_EarningsServiceServicer_to_server(EarningsService(self.earnings), server)
        profiles_pb2_grpc.add_ProfileServiceServicer_to_server(ProfileService(self._steering), server)
        tasks_pb2_grpc.add_TaskServiceServicer_to_server(
            TaskService(
                self._router,
                self.queries,
                self._steering,
                self._database,
                self._journal.event,
                self._valuation.break_even_work_per_joule,
            ),
            server,
        )
        upgrades = Upgrades(self._archives, self.queries, self._router, self._journal.event)
        archives_pb2_grpc.add_ArchiveServiceServicer_to_server(
            ArchiveService(self._archives, self.invitations, upgrades, self._journal.event), server
        )
        archives_pb2_grpc.add_DownloadServiceServicer_to_server(
            DownloadService(self._archives, self._registry, self._tokens), server
        )
        notifications_pb2_grpc.add_NotificationServiceServicer_to_server(
            NotificationService(self.notifier, self._live), server
        )
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)

    def _web_backend(self) -> Backend:
        return Backend(
            queries=self.queries,
            history=self.history,
            earnings=self.earnings,
            steering=self._steering,
            tokens=self._tokens,
            sign_ins=self._sign_ins,
            router=self._router,
            invitations=self.invitations,
        )

    def _configure(self, pools: Mapping[str, PoolConfig], policy: Policy) -> None:
        changed = self._pool_clients.set_configs(pools)
        self._fleet.configure([pool.spec() for pool in pools.values()], changed, policy, time.monotonic())

    def _record_labels(self, agent: Agent) -> None:
        self._journal.labels(agent.name, dict(agent.hello.labels))

    def _chores(self) -> list[Coroutine[None, None, None]]:
        return [
            self._journal.run(),
            self._hasher.run(),
            self._leadership.run(),
            self._steering.run(),
            self._standby.run(),
            self.queries.run(),
            self._valuation.run(),
            self.notifier.run(),
            keep_stepping(self._profit.step),
            self._keep_ticking(),
            self._keep_in_step(),
            watch_open_files(),
            self.invitations.run(partial(serve_downloads, self.invitations, self._archives)),
            serve_metrics(self._metrics_listener, self._exporter.scrape),
            self.site.serve(self._web_backend()),
            enforce_retention(self._database, self._options.retention, self._leadership.is_leader),
        ]

    async def _start(self, startup: StartupConfiguration) -> None:
        self._folder.write(self._folder.join_token, self.credentials.join_token.encode())
        self._folder.write(self._folder.admin_token, self.credentials.admin_token.encode())
        await self._refresh()
        origin = f"{socket.gethostname()}:{self._folder.path.resolve()}" if self._database.is_shared else ""
        await self._steering.start(startup, origin)
        await self._valuation.feeds.load()
        await self._server.start()
        self._folder.publish_address(self.address)
        message = f"coordinator {self._name} (version {VERSION}) is listening on {self._bound}"
        self._fleet.effects.event(time.monotonic(), EventKind.COORDINATOR_STARTED, message)
        log.info("%s", self._joining_advice())
        log.info(
            "the fleet's pages are at %s (`coordinatorctl web` prints a link that signs you in)",
            self.site.url,
        )

    def _joining_advice(self) -> str:
        steps, address = f"copy {self._folder.join_token} there", self._advertised
        if is_loopback(address):
            steps = f"restart this with --listen 0.0.0.0:{address.port}, {steps}"
            address = address._replace(host=socket.gethostname())
        command = f"hashfleet agent --coordinator {address} --token-file join-token"
        return f"to add another host, use `coordinatorctl agents invite`, or {steps} and run: {command}"

    async def _refresh(self) -> None:
        await self._tokens.refresh()
        await self._sign_ins.refresh()
        if self._database.is_shared:
            await self._peers.refresh(self._advertised)
        await self._registry.refresh()

    async def _keep_in_step(self) -> None:
        while True:
            await asyncio.sleep(_SYNC_INTERVAL_S)
            # The recorder reports an outage; until it ends, the copies in memory serve.
            with suppress(DatabaseUnavailable):
                await self._registry.save()
                if self._database.is_shared:
                    await self._refresh()

    async def _keep_ticking(self) -> None:
        silent = CoordinatorError(f"its stream stalled for {STALL_TIMEOUT_S} s")
        while True:
            await asyncio.sleep(_TICK_S)
            now = time.monotonic()
            self._fleet.set_unix_offset(time.time() - now)
            self._fleet.tick(now)
            for agent in self._streams.stalled(now):
                self._fleet.end_stream(agent, silent, now)

    async def _stop(self) -> None:
        await self.notifier.finish()
        for agent in self._fleet.agents.values():
            self._fleet.end_stream(agent, CoordinatorError("the coordinator is stopping"), time.monotonic())
        await self._server.stop(_GRACE_S)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._hasher.finish(), _GRACE_S)
        await self._pool_clients.stop(_GRACE_S)
        farewells = (
            asyncio.wait_for(each, 4 * _GRACE_S) for each in (self._registry.save(), self._peers.leave())
        )
        # The journal has its own limit. Cut short from outside, it could not say what it has lost.
        await asyncio.gather(self._journal.flush(), *farewells, return_exceptions=True)

    @asynccontextmanager
    async def running(self, startup: StartupConfiguration) -> AsyncIterator[None]:
        """Run while the body does. A chore that fails cancels the body, so that the process ends."""
        body = asyncio.current_task()
        chores: list[asyncio.Task[None]] = []
        try:
            await self._start(startup)
            chores = [asyncio.create_task(chore) for chore in self._chores()]
            for chore in chores:
                chore.add_done_callback(lambda done: done.cancelled() or (body and body.cancel()))
            yield
        finally:
            await self._stop()
            failed = [chore for chore in chores if not chore.cancel()]
            # They must end before the listener and the database that they use are closed.
            await asyncio.gather(*chores, return_exceptions=True)
            for chore in failed:
                chore.result()


@asynccontextmanager
async def run_coordinator(
    options: CoordinatorOptions, startup: StartupConfiguration
) -> AsyncIterator[Coordinator]:
    """Serve for as long as the body runs."""
    raise_open_files_limit()
    folder = StateFolder(options.state_dir)
    given = Credentials.read(options.credentials_dir) if options.credentials_dir else None
    with (
        folder.locked(),
        bind(options.metrics_listen, "--metrics-listen") as metrics_listener,
        open_web_listener(options.web) as web_listener,
    ):
        async with open_fleet(folder, options.database, given) as (database, credentials):
            coordinator = Coordinator(options, startup, database, credentials, metrics_listener, web_listener)
            async with coordinator.running(startup):
                yield coordinator
