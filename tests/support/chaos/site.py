"""Coordinators, agents, a pool and a database, with a proxy on every path between them."""

from contextlib import ExitStack, closing, suppress
from random import Random
from types import SimpleNamespace

from sqlalchemy import select

from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.history import events, shares
from hashfleet_kernels.work import Proof
from tests.support.chaos.surroundings import FakeClock, SmallDisk
from tests.support.databases import PostgresServer
from tests.support.launches import launches
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.mocks.proxies import FaultProxy
from tests.support.prometheus import Scrape
from tests.support.promises import Claim, Receipt, Record
from tests.support.waiting import wait_until

MAX_JOB_AGE_S = 5
_JOB_INTERVAL_S = 1
_FALLBACK_AFTER_S = 3
# The shares that a dead coordinator left pending are given up after a minute.
_SETTLING_S = 150


class RestlessPool(Dcrpool):
    """Every connection gets the same narrow space, and every job twice."""

    fixed_extranonce = bytes.fromhex("0badcafe")
    # After a stall, a proxy passes on at once what was sent at a lawful pace.
    requests_a_second = 1e6
    # Its jobs leave no quiet in which a coordinator without agents would ping.
    idle_limit_s = None

    async def listen(self):
        self._keep_sending()
        return await super().listen()

    def _keep_sending(self):
        self.push_job(clean=self.rng.random() < 0.3)
        self.loop.call_later(_JOB_INTERVAL_S / 2, self.repeat_job)
        self.loop.call_later(_JOB_INTERVAL_S, self._keep_sending)


class Site(ExitStack):
    """Two coordinators on PostgreSQL when `shared`, otherwise one on SQLite. Enter it to start them.

    With `direct_fallback`, each rig is its own worker, and mines alone after a short wait.
    """

    def __init__(self, fleet, seed, *, shared, direct_fallback=False):
        super().__init__()
        self.fleet, self.rng, self.is_shared = fleet, Random(seed), shared
        self.has_direct_fallback = direct_fallback
        self.pool = RestlessPool(share_work=2**21, seed=seed)
        self.clocks = {role: FakeClock(fleet.folder / f"{role}-clock") for role in ("coordinator", "agent")}

    def __enter__(self):
        try:
            self._start_coordinators()
            self._start_agents()
        except BaseException:
            self.close()
            raise
        return self

    def _proxy(self, upstream):
        return self.enter_context(running(FaultProxy(upstream)))

    def _start_coordinators(self):
        self.pool_path = self._proxy(self.enter_context(running(self.pool)))
        pool = self.pool_path.keys | {"max_job_age": f"{MAX_JOB_AGE_S}s"}
        if self.has_direct_fallback:
            pool |= {"user": "address.{agent}", "direct_fallback": True}
        gentle = {"default": {"duty_cycle_percent": 20}}
        flags = ["--config", self.fleet.fleet_file(pools={"pool": pool}, profiles=gentle)]
        if self.is_shared:
            self.postgres = self.enter_context(PostgresServer())
            self.database_path = self._proxy(self.postgres)
            location = self.postgres.create_database()
            flags += [
                "--database",
                location.replace(f":{self.postgres.port}/", f":{self.database_path.port}/"),
            ]
        else:
            self.disk = self.enter_context(SmallDisk(self.fleet.folder / "coordinator-0"))
            location = self.fleet.folder / "coordinator-0" / "history.db"
        self.coordinators = [
            self.fleet.coordinator(
                *flags, name=f"coordinator-{n}", env=self.clocks["coordinator"].environment
            )
            for n in range(1 + self.is_shared)
        ]
        self.database = self.enter_context(closing(open_database(location)))
        self.callback(self.fleet.close)

    def _start_agents(self):
        """Each has a path of its own to every coordinator."""
        self.agents, self.paths = {}, {}
        for name in ("rig-0", "rig-1"):
            ports = (int(each.address.rpartition(":")[2]) for each in self.coordinators)
            self.paths[name] = [self._proxy(SimpleNamespace(port=port)) for port in ports]
            address = ",".join(f"127.0.0.1:{path.port}" for path in self.paths[name])
            environment = self.clocks["agent"].environment
            flags = ("--direct-fallback-after", _FALLBACK_AFTER_S)
            self.agents[name] = self.fleet.agent(
                name, self.coordinators[0], *flags, address=address, env=environment
            )

    def read(self, query):
        with self.database.transaction(read_only=True) as connection:
            return connection.execute(query).all()

    def receipts(self):
        """A share of a job that the pool has forgotten has no header, and so no hash."""
        algorithm = self.pool.algorithm
        return [
            Receipt(algorithm.to_bytes(algorithm.pow_hash(Proof(share.header))), share.outcome)
            for share in self.pool.shares[:]
            if share.header
        ]

    def mining_for(self, coordinator):
        """The agents that hash for it, by its own metrics: a listing would wait for a frozen peer."""
        mining = Scrape.of(coordinator).find("device_state", state="mining")
        return {sample.labels["agent"] for sample in mining}

    def coordinator_of(self, agent):
        return next((each for each in self.coordinators if agent in self.mining_for(each)), None)

    def standbys(self, agent):
        return self.agents[agent].children("hashfleet.standby")

    def wait_until_alone(self, agent):
        """Until the agent has a standby, and the pool has since accepted a share from every agent."""
        wait_until(lambda: self.standbys(agent), f"{agent} to start its standby")
        earlier = len(self.pool.accepted)

        def earners():
            return {share.user.partition(".")[2] for share in self.pool.accepted[earlier:]}

        wait_until(lambda: earners() == self.agents.keys(), "every agent to earn during the partition")

    def wait_for_shares(self, number=2):
        """Until the pool has accepted that many more."""
        wanted = len(self.pool.accepted) + number
        wait_until(lambda: len(self.pool.accepted) >= wanted, "the pool to accept shares")

    def wait_until_recovered(self):
        """Until the history has caught up, and every agent has had a new share accepted."""
        earlier = {receipt.hash for receipt in self.receipts()}

        def is_recovered():
            rows = self.read(select(shares.c.hash, shares.c.agent, shares.c.verdict))
            earners = {row.agent for row in rows if row.verdict == "accepted" and row.hash not in earlier}
            return earners == self.agents.keys() and earlier <= {row.hash for row in rows}

        wait_until(lambda: not any(map(self.standbys, self.agents)), "every agent to hand back")
        wait_until(is_recovered, "every agent to earn again and the history to catch up")

    def finish(self):
        """Stop the agents, and let the history settle. What it still lacks then is for the checker."""
        wait_until(lambda: not list(self.fleet.folder.glob("*/backlog-*")), "the backlogs to be stored")
        for agent in self.agents.values():
            assert agent.stop() == 0

        def is_settled():
            rows = dict(self.read(select(shares.c.hash, shares.c.verdict)))
            return "pending" not in rows.values() and all(each.hash in rows for each in self.receipts())

        with suppress(AssertionError):
            wait_until(is_settled, "the history to settle", _SETTLING_S)

    def record(self):
        receipts = self.receipts()
        unreadable = [*self.pool.violations, *(each.outcome for each in self.pool.shares if not each.header)]
        return Record(
            searches=[
                Claim(launch.space, launch.first, launch.first + launch.count, launch.worker)
                for launch in launches(self.fleet.launch_log)
            ],
            receipts=receipts + [Receipt(b"", outcome) for outcome in unreadable if outcome != "stale"],
            rows=dict(self.read(select(shares.c.hash, shares.c.verdict))),
            owed={receipt.hash for receipt in receipts},
            cut_off=self.events("agent-cut-off"),
        )

    def events(self, kind):
        return [row.message for row in self.read(select(events.c.message).where(events.c.kind == kind))]
