"""A connection for each login, driven through the core with no sockets."""

from time import time
from unittest.mock import Mock

import pytest

from hashfleet_coordinator.mining.connection_planner import FULL_POOL_RETRY_S, UNUSED_LOGIN_KEPT_S
from hashfleet_coordinator.mining.logins import LoginTemplate
from hashfleet_coordinator.mining.pool_terms import DisconnectCause, PoolState
from hashfleet_coordinator.mining.pools import OWN_LOGIN_WAIT_S
from hashfleet_coordinator.peers import Peers
from hashfleet_coordinator.queries.fleet import FleetQueries
from hashfleet_coordinator.queries.login_problems import login_problems, worker_name_collisions
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_coordinator.queries.views import LocalViews
from hashfleet_proto.v1.device_pb2 import DEVICE_STATE_WAITING
from hashfleet_proto.v1.fleet_pb2 import AgentView
from tests.support.simulation.bench import Bench, Rig
from tests.support.simulation.toy import toy_job

LABELS = {"site": "München Süd", "wallet": "W2", "odd": "W2.x", "city": "Київ"}


@pytest.mark.parametrize(
    ("template", "user", "wallet", "worker_name"),
    [
        ("W.rig", "W.rig", "W.rig", "rig"),
        ("W.{agent}", "W.rig-7-lan", "W", "rig-7-lan"),
        ("W/%WORKER_NAME%", "W/rig-7-lan", "W", "rig-7-lan"),
        ("W.{labels.site}", "W.Munchen-Sud", "W", "Munchen-Sud"),
        ("W.{labels.rack}_{agent}+500", "W.unlabelled_rig-7-lan+500", "W", "unlabelled_rig-7-lan+500"),
        ("{labels.wallet}.{agent}", "W2.rig-7-lan", "W2", "rig-7-lan"),
        ("solo.{labels.wallet}.{agent}", "solo.W2.rig-7-lan", "solo.W2", "W2.rig-7-lan"),
        ("{labels.wallet}.farm", "W2.farm", "W2.farm", "farm"),
        ("W_{agent}", "W_rig-7-lan", "W_rig-7-lan", ""),
    ],
)
def test_a_template_is_filled_with_safe_names(template, user, wallet, worker_name):
    login = LoginTemplate(template).fill("rig-7.lan", LABELS)
    assert (login.user, login.wallet, login.worker_name, login.error) == (user, wallet, worker_name, "")


def test_names_in_another_script_stay_apart():
    names = {LoginTemplate("W.{labels.c}").fill("rig", {"c": city}).worker_name for city in ("Київ", "Львів")}
    assert len(names) == 2
    assert all(name.isascii() and name.isalnum() for name in names)


@pytest.mark.parametrize("label", ["absent", "odd", "city"])
def test_a_wallet_is_never_guessed_or_altered(label):
    assert label in LoginTemplate(f"{{labels.{label}}}.{{agent}}").fill("rig", LABELS).error


@pytest.mark.parametrize(
    "text", ["%WAL%", "{agnet}", "{Agent}", "${WORKER}", "{labels.}", "<wallet>", "$WALLET", "{agent"]
)
def test_text_that_only_looks_like_a_placeholder_is_named(text):
    assert LoginTemplate(f"%WORKER_NAME%.{text}").warning().startswith(f"{text} in user")


@pytest.mark.parametrize("user", ["W.{agent}", "W$rig", "W.rig%25", "me@example.com.rig#code"])
def test_ordinary_logins_get_no_warning(user):
    assert not LoginTemplate(user).warning()


class Farm(Bench):
    """A core whose pools answer each connection half a second after it is opened."""

    def __init__(self, *pools, login="W.{agent}", max_connections=None, **terms):
        super().__init__(*pools, login=login, max_connections=max_connections)
        self.now, self.rigs, self.terms, self.attempts = 0, {}, terms, 0
        self.refused, self.down, self.admits = set(), set(), 1000

    def add(self, *names, **labels):
        self.rigs |= {name: Rig(self, name, now=self.now, labels=labels) for name in names}

    def run(self, seconds):
        for _ in range(int(2 * seconds)):
            self.now += 0.5
            for connection in list(self.connections):
                if connection in self.connections and not connection.job:
                    self.answer(connection)
            self.fleet.tick(self.now)

    def answer(self, connection):
        self.attempts += 1
        if connection.pool.name in self.down:
            self.fail(connection, DisconnectCause.UNREACHABLE)
        elif (connection.pool.name, connection.login.user) in self.refused:
            self.fail(connection, DisconnectCause.LOGIN_FAILED, PoolState.REFUSED)
        elif len(connection.pool.live_connections) >= self.admits:
            self.fail(connection, DisconnectCause.TURNED_AWAY)
        else:
            self.fleet.job_arrived(connection, toy_job(1, **self.terms), self.now)

    def fail(self, connection, cause, state=PoolState.DOWN):
        self.fleet.connection_changed(connection, state, cause.name, self.now, cause)

    def users(self, pool="main"):
        return sorted(each.login.user for each in self.connections if each.pool.name == pool)

    def problems(self):
        return {problem.kind: problem.message for problem in login_problems(self.fleet)}

    def paid(self):
        """The pool and the login that each rig's shares go to."""
        connections = {name: rig.device.connection for name, rig in self.rigs.items()}
        return {name: each and f"{each.pool.name}:{each.login.user}" for name, each in connections.items()}


def test_each_rig_submits_on_its_own_connection_and_a_backup_keeps_one():
    farm = Farm("main", "backup")
    assert not farm.connections, "a login with no rig's name would be a phantom worker"
    farm.add("a", "b", "c")
    farm.run(1)
    assert (farm.users(), farm.users("backup")) == (["W.a", "W.b", "W.c"], ["W.a"])
    for rig in farm.rigs.values():
        rig.receive()
        rig.send(rig.find(), now=farm.now)
    assert [connection.login.user for connection, *_ in farm.submissions] == ["W.a", "W.b", "W.c"]


def test_rigs_with_one_label_are_one_worker_and_a_departed_rigs_login_is_closed():
    farm = Farm("main", login="W.{labels.site}")
    farm.add("a", "b", site="barn")
    farm.add("c", site="shed")
    farm.run(1)
    assert farm.users() == ["W.barn", "W.shed"]
    farm.rigs["c"].disconnect(farm.now)
    farm.run(UNUSED_LOGIN_KEPT_S)
    assert (farm.users(), list(farm.fleet.pools["main"].logins)) == (["W.barn"], ["W.barn"])


def test_failover_opens_every_login_at_once_and_failback_leaves_one():
    farm = Farm("main", "backup")
    farm.add("a", "b")
    farm.run(1)
    farm.down.add("main")
    for connection in list(farm.fleet.pools["main"].connections):
        farm.fail(connection, DisconnectCause.HANG_UP)
    farm.run(0.5)
    assert (farm.paid(), len(farm.users())) == ({"a": "backup:W.a", "b": "backup:W.b"}, 1)
    farm.down.clear()
    for _ in range(2 * (62 + UNUSED_LOGIN_KEPT_S)):
        farm.run(0.5)
        assert all(paid.endswith(name) for name, paid in farm.paid().items()), "no rig idles or is misnamed"
    assert (farm.paid(), len(farm.users("backup"))) == ({"a": "main:W.a", "b": "main:W.b"}, 1)


@pytest.mark.parametrize("refused", ["a", "b"])
def test_a_refused_login_affects_only_its_rig(refused):
    farm = Farm("main", "backup")
    farm.refused.add(("main", f"W.{refused}"))
    farm.add("a", "b", "c")
    farm.run(3)
    assert farm.paid() == {name: f"{'backup' if name == refused else 'main'}:W.{name}" for name in "abc"}
    assert farm.problems() == {"login-failed": f"{refused}: no job from pool main: LOGIN_FAILED"}
    farm.refused.clear()
    farm.run(0.5)
    assert not farm.problems()
    assert farm.paid()[refused] == f"main:W.{refused}"


@pytest.mark.parametrize(
    ("pools", "expected"),
    [
        (["main"], {"login-failed": "critical"}),
        (["main", "backup"], {"login-failed": "warning"}),
        (["down", "main"], {"login-failed": "warning", "no-job": "critical"}),
    ],
)
async def test_a_rig_that_idles_for_its_login_is_one_problem(pools, expected, monkeypatch):
    farm = Farm(*pools)
    farm.refused.add(("main", "W.a"))
    farm.down.add("down")
    farm.add("a", "b")
    farm.run(3)
    if not farm.rigs["a"].pool:
        farm.rigs["a"].report(farm.now, state=DEVICE_STATE_WAITING)
    farm.run(15)
    monkeypatch.setattr(
        "hashfleet_coordinator.queries.fleet.time", Mock(monotonic=lambda: farm.now, time=time)
    )
    queries = FleetQueries(
        LocalViews(farm.fleet, "head", lambda _: False),
        Peers(None, "head", None, lambda: True),
        Mock(problem="", lag_s=0, dropped=0),
    )
    queries.add_problem_source(lambda: login_problems(farm.fleet))
    problems = (await queries.snapshot()).problems
    assert {each.kind: each.severity for each in problems if each.kind != "backup-pool"} == expected


def test_a_dropped_connection_affects_only_its_rig():
    farm = Farm("main", "backup")
    farm.add("a", "b")
    farm.run(1)
    farm.rigs["a"].receive()
    farm.fail(farm.rigs["b"].device.connection, DisconnectCause.HANG_UP)
    assert farm.paid() == {"a": "main:W.a", "b": None}
    farm.run(0.5)
    assert farm.paid()["b"] == "main:W.b"
    assert not farm.rigs["a"].receive().ListFields()


def test_a_wrong_wallet_is_not_tried_under_every_rigs_name():
    farm = Farm("main")
    names = [f"rig{number}" for number in range(50)]
    farm.refused = {("main", f"W.{name}") for name in names}
    farm.add(*names)
    tried = set()
    for _ in range(120):
        farm.run(0.5)
        tried.update(farm.users())
    assert 4 < len(tried) <= 6


def test_max_connections_caps_the_pool_and_each_wallet_keeps_a_connection():
    farm = Farm("main", login="{labels.wallet}.{agent}", max_connections=3)
    farm.add("a", "b", "c", "d", wallet="X")
    farm.run(OWN_LOGIN_WAIT_S + 1)
    assert farm.paid() == {"a": "main:X.a", "b": "main:X.b", "c": "main:X.c", "d": "main:X.a"}
    farm.add("e", "f", wallet="Y")
    farm.run(OWN_LOGIN_WAIT_S + 1)
    assert [paid.partition(":")[2] for paid in farm.paid().values()] == [
        "X.a",
        "X.b",
        "X.a",
        "X.a",
        "Y.e",
        "Y.e",
    ]


def test_a_rig_with_no_room_for_its_wallet_idles_and_says_why():
    farm = Farm("main", login="{labels.wallet}.{agent}", max_connections=1)
    farm.add("a", wallet="X")
    farm.add("b", wallet="Y")
    farm.add("c")
    farm.run(OWN_LOGIN_WAIT_S + 1)
    assert farm.paid() == {"a": "main:X.a", "b": None, "c": None}
    assert "admits no more connections" in farm.rigs["b"].device.idle_reason
    assert farm.problems().keys() == {"connection-limit", "label-missing"}
    assert "label wallet" in farm.rigs["c"].device.idle_reason


def test_a_full_pool_is_left_alone_for_a_while_and_the_remaining_rigs_share():
    farm = Farm("main", "backup")
    farm.admits = 2
    farm.add(*"abcdefgh")
    farm.run(3)
    assert farm.paid() == {name: "main:W.b" if name == "b" else "main:W.a" for name in "abcdefgh"}
    assert farm.problems()["connection-limit"].startswith("c, d, e, f, g, h: pool main admits no more")
    farm.admits, attempts = 100, farm.attempts
    farm.run(FULL_POOL_RETRY_S - 5)
    assert farm.attempts == attempts
    farm.run(5)
    assert farm.paid() == {name: f"main:W.{name}" for name in "abcdefgh"}


def test_a_false_placeholder_and_a_missing_label_are_problems():
    farm = Farm("main", login="%WAL%.{labels.site}")
    farm.add("a")
    assert farm.problems() == {
        "not-a-placeholder": "pool main: %WAL% in user is not a placeholder, so the pool gets it as written",
        "label-missing": "a, at pool main: the label site is missing, so the worker name has unlabelled in"
        " its place",
    }


@pytest.mark.parametrize(
    ("login", "dropped", "colliding"),
    [("W.{agent}", "", ["r-1, r.1"]), ("W.{agent}", "-_", ["r-1, r.1, r1"]), ("W.{labels.site}", "", [])],
)
def test_names_that_collide_at_the_pool_are_a_problem_but_a_group_is_not(login, dropped, colliding):
    fleet = Bench("main", login=login, dropped_from_names=dropped).fleet
    agents = [
        AgentView(name=name, connected=True, labels={"site": "x"}) for name in ("r.1", "r-1", "r1", "r2")
    ]
    problems = worker_name_collisions(fleet, FleetSnapshot(agents=agents))
    assert [each.message.partition("show ")[2].partition(" as")[0] for each in problems] == colliding


def test_a_new_wallet_takes_a_place_at_a_full_pool():
    farm = Farm("main", login="{labels.wallet}.{agent}")
    farm.admits = 2
    farm.add("a", "b", wallet="X")
    farm.run(1)
    farm.add("c", wallet="Y")
    farm.run(5)
    assert farm.paid() == {"a": "main:X.a", "b": "main:X.a", "c": "main:Y.c"}


def test_rigs_that_share_are_spread_when_one_connection_cannot_carry_their_shares():
    farm = Farm("main", max_connections=2, share_work=4, submits_per_s=1)
    farm.add(*"abcdef")
    farm.run(10)
    assert [len(connection.devices) for connection in farm.connections] == [3, 3]
