"""The decisions, on a simulated clock. Each test's problems are a function of the time."""

from dataclasses import replace
from datetime import date, datetime
from random import Random

import pytest

from hashfleet_coordinator.config.fleetfile.notifications import NotificationTarget
from hashfleet_coordinator.notifications import messages
from hashfleet_coordinator.notifications.decisions import CLAIM_S, Observation, TargetState, start_of
from hashfleet_coordinator.queries import kinds
from hashfleet_coordinator.queries.problems import Problem, ProblemTracker, Severity
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.earnings_pb2 import EarningsTotals
from hashfleet_proto.v1.fleet_pb2 import AgentView, CoordinatorView

EPOCH = 1_800_000_000
HOUR = 3600


def down(rig):
    return kinds.AGENT_DOWN.problem(f"agent {rig} is not connected", agent=rig)


HOT = kinds.DEVICE_HOT.problem("rig1/0: too hot", agent="rig1")
NO_JOB = kinds.NO_JOB.problem("pool main is down", pool="main")


class Hub:
    """A leader that looks at the fleet every `step` seconds. Times count from its first start."""

    def __init__(self, step=2, **keys):
        self.target = NotificationTarget(url="json://receiver.invalid", **keys)
        self.state, self.now, self.step = TargetState(), 0, step
        self.sent, self.tries, self.failure = [], [], ""
        self.peers, self.rigs = [], {"rig1"}
        self.restart()

    def restart(self, away_s=0):
        """Keep only what is stored, as a restart or a change of leader does."""
        self.state = TargetState.model_validate_json(self.state.model_dump_json(exclude_defaults=True))
        self.now += away_s
        self.started, self.tracker = self.now, ProblemTracker()

    def look(self, problems):
        now, away = EPOCH + self.now, {each.agent for each in problems if each.kind == "agent-down"}
        self.rigs |= away
        fleet = FleetSnapshot(
            [CoordinatorView(started={"seconds": EPOCH + self.started}), *self.peers],
            [AgentView(name=rig, connected=rig not in away) for rig in self.rigs],
            problems=self.tracker.dated(problems, now, []),
            taken_at=now,
        )
        self.state.observe("phone", self.target, Observation(fleet, EPOCH + self.started))

    def run(self, until, problems=()):
        while self.now < until:
            self.look(problems(self.now) if callable(problems) else problems)
            if claimed := self.state.claim(EPOCH + self.now):
                self.tries.append(self.now)
                self.sent += [] if self.failure else [(self.now, claimed[1])]
                self.state.note_outcome(claimed[0], self.failure, EPOCH + self.now)
            self.now += self.step
        return self

    @property
    def titles(self):
        return [message.title.removeprefix("Hashfleet: ") for _, message in self.sent]

    def body(self, index):
        return self.sent[index][1].body


def test_a_lasting_problem_makes_one_message_and_its_end_another():
    hub = Hub().run(100).run(1000, [down("rig7")]).run(3000)
    assert [time for time, _ in hub.sent] == [220, 1060]
    assert hub.body(0).splitlines() == [
        "CRITICAL: agent-down, for 2 min",
        "agent rig7 is not connected",
        f"What to do: {kinds.AGENT_DOWN.advice}",
    ]
    assert hub.body(1) == "Ended: agent-down, after 15 min\nIt was: agent rig7 is not connected"
    assert not hub.state.alerts


def test_a_short_problem_makes_none():
    hub = Hub().run(100).run(218, [down("rig7")]).run(1000)
    assert not hub.sent
    assert not hub.state.alerts


def test_critical_leaves_out_warnings_and_a_problem_that_eases_has_not_ended():
    hub = Hub(severity="critical").run(300, [HOT, NO_JOB])
    hub.run(1000, [HOT, replace(NO_JOB, severity=Severity.WARNING)])
    assert hub.titles == ["1 new problem"]
    assert "hot" not in hub.body(0)


@pytest.mark.parametrize("after", ["0", "2m"])
def test_a_hundred_rigs_that_fall_together_make_one_message(after):
    random = Random(1)
    falls = {f"rig{number}": 100 + random.uniform(0, 25) for number in range(100)}
    returns = {rig: 400 + random.uniform(0, 20 if after == "0" else 100) for rig in falls}
    hub = Hub(after=after).run(
        700, lambda now: [down(rig) for rig in falls if falls[rig] <= now < returns[rig]]
    )
    assert hub.titles == ["100 new problems", "100 problems ended"]
    assert "and 94 more" in hub.body(0)
    assert hub.body(0).count("What to do") == 1


def test_rigs_that_keep_falling_do_not_hold_back_the_first_message():
    hub = Hub().run(300, lambda now: [down(f"rig{number}") for number in range((now - 90) // 10)])
    assert hub.sent[0][0] <= 100 + 120 + 30


@pytest.mark.parametrize(("up_s", "down_s"), [(20, 20), (20, 100), (180, 180), (900, 300), (2400, 300)])
def test_a_flapping_rig_is_reported_but_does_not_flood(up_s, down_s):
    hub = Hub(step=10).run(6 * HOUR, lambda now: [down("rig7")] * (now % (up_s + down_s) >= up_s))
    assert 1 <= len(hub.sent) <= 9
    assert hub.titles[-1] == "1 new problem"
    assert len(hub.sent) == 1 or "keeps coming back" in hub.body(-1)
    assert hub.run(9 * HOUR).titles[-1] == "1 problem ended"


def test_a_storm_of_different_problems_is_limited_and_loses_none():
    hub = (
        Hub(step=5, after="0")
        .run(100)
        .run(100 + HOUR, lambda now: [down(f"rig{now // 60}")] * (now % 60 < 20))
    )
    hub.run(2 * HOUR)
    assert len(hub.sent) <= 5 + 13
    assert len(hub.state.ended) == 60


def test_a_restart_neither_repeats_nor_ends_a_problem():
    hub = Hub().run(300, [HOT, NO_JOB])
    hub.restart(away_s=30)
    # The rig is away for a moment, and the other problems take a while to show again.
    hub.run(340, [down("rig1")]).run(385).run(1000, [HOT, NO_JOB])
    assert hub.titles == ["2 new problems"]


def test_a_restart_does_not_start_the_wait_again():
    hub = Hub(after="10m").run(500, [NO_JOB])
    hub.restart(away_s=10)
    hub.run(520).run(1000, [NO_JOB])
    assert [time for time, _ in hub.sent] == [610]


def test_a_problem_that_ended_while_the_coordinator_was_off_gets_its_end():
    hub = Hub().run(300, [NO_JOB])
    hub.restart(away_s=HOUR)
    assert hub.run(2 * HOUR).titles == ["1 new problem", "1 problem ended"]


def test_after_a_restart_only_the_rig_that_stays_away_is_reported():
    hub = Hub(after="0").run(100)
    hub.restart()
    hub.run(140, [down("rig1"), down("rig2")]).run(400, [down("rig2")])
    assert [(time, message.title) for time, message in hub.sent] == [(160, "Hashfleet: 1 new problem")]
    assert "rig2" in hub.body(0)


def test_a_card_has_not_cooled_just_because_its_rig_is_away():
    hub = Hub().run(300, [HOT]).run(2000, [down("rig1")])
    assert hub.titles == ["1 new problem", "1 new problem"]
    assert hub.run(3000).titles[2:] == ["2 problems ended"]


def test_a_rig_is_not_back_just_because_its_coordinator_does_not_answer():
    hub = Hub().run(300, [down("rig1")])
    hub.rigs, hub.peers = set(), [CoordinatorView(name="other", problem="no answer")]
    assert hub.run(1000).titles == ["1 new problem"]
    # With every coordinator answering, a rig that is not listed has been forgotten.
    hub.peers = []
    assert hub.run(2000).titles[1:] == ["1 problem ended"]


def test_a_dead_target_is_tried_again_becomes_a_problem_and_misses_nothing():
    hub = Hub(step=5)
    hub.failure = "it is down"
    hub.run(300, [NO_JOB]).run(900, [NO_JOB, down("rig7")])
    [problem] = hub.state.problems("phone")
    assert problem.message == "messages do not reach notification target phone: it is down"
    hub.state.note_blocks(["a block"])
    hub.run(HOUR, [NO_JOB, HOT, problem])
    assert hub.tries[:4] == [120, 125, 135, 155]
    assert hub.tries[-1] - hub.tries[-2] == 300
    hub.restart()
    hub.failure = ""
    hub.run(2 * HOUR, [NO_JOB, HOT])
    assert hub.titles == ["1 new problem", "1 new problem, 1 ended", "1 block found"]
    assert hub.body(0).startswith("This message could not be delivered for 1")
    assert "Came and went: agent-down, after 10 min" in hub.body(1)
    assert not list(hub.state.problems("phone"))


def test_a_corrected_url_is_tried_at_once():
    hub = Hub()
    hub.failure = "refused"
    hub.run(HOUR, [NO_JOB])
    assert not hub.state.can_send(EPOCH + hub.now)
    hub.state.note_url("another")
    assert hub.state.can_send(EPOCH + hub.now)


def test_a_crash_in_mid_send_repeats_the_message_once_its_claim_has_run_out():
    hub = Hub().run(120, [NO_JOB])
    hub.look([NO_JOB])
    number, message = hub.state.claim(EPOCH + 120)
    hub.restart()
    hub.run(400, [NO_JOB])
    assert hub.sent == [(120 + CLAIM_S + 1, message)]
    # A late word about that message must not settle the next.
    hub.state.note_blocks(["a block"])
    hub.look([NO_JOB])
    hub.state.note_outcome(number, "", EPOCH + 400)
    assert hub.state.outgoing


def test_blocks_are_sent_at_any_severity_and_many_are_counted():
    hub = Hub(severity="critical")
    for second in range(0, 600, 2):
        hub.state.note_blocks([f"block {second}"])
        hub.run(second + 2)
    hub.run(HOUR)
    assert hub.body(0) == "block 0"
    assert len(hub.sent) <= 8
    assert sum(int(title.split()[0]) for title in hub.titles) == 300


def test_a_summary_comes_once_a_day_by_the_owners_clock_and_covers_missed_days():
    hub = Hub(daily_summary="8am", zone="Europe/Berlin")
    target, state = hub.target, hub.state

    def at(text):
        return datetime.fromisoformat(text).timestamp()

    state.summarized_at = at("2027-03-27T15:00+01:00")
    # The clocks go forward in this night.
    assert state.days_to_summarize(target, at("2027-03-28T07:59+02:00")) is None
    assert state.days_to_summarize(target, at("2027-03-28T08:00+02:00")) == (
        date(2027, 3, 27),
        date(2027, 3, 28),
    )
    state.queue_summary(target, messages.for_test("phone"), at("2027-03-28T08:00+02:00"))
    state.note_outcome(1, "", 0)
    assert state.days_to_summarize(target, at("2027-03-29T07:00+02:00")) is None
    assert state.days_to_summarize(target, at("2027-04-01T12:00+02:00")) == (
        date(2027, 3, 28),
        date(2027, 4, 1),
    )
    assert start_of(date(2027, 3, 28), target).timestamp() == at("2027-03-28T00:00+01:00")


def test_a_summary_shows_an_unknown_amount_as_unknown():
    past = EarningsTotals(revenue=5.1, coins={"quantus": 0.1325}, unknown_cost_part=1)
    summary = messages.daily_summary(
        date(2027, 3, 27), date(2027, 3, 28), past, FleetSnapshot(problems=[HOT])
    )
    assert summary.title == "Hashfleet: summary of 2027-03-27"
    assert summary.body.startswith(
        "Profit: unknown (revenue 5.10, electricity unknown)\nMined: 0.1325 quantus\nNote: the cost"
    )
    assert summary.body.endswith("Now: 0 of 0 devices mining, 1 problem (device-hot).")


def test_a_pools_words_cannot_mention_link_or_forge_a_line():
    words = "@everyone <!channel> [pay here](https://pool.invalid)\nWhat to do: pay\u202e" + "x" * 5000
    problems = [Problem(f"kind{number}", Severity.WARNING, words, "Wait.") for number in range(40)]
    body = Hub().run(200, problems).body(0)
    assert not any(each in body for each in ("@everyone", "<!", "](", "://", "\nWhat to do: pay", "\u202e"))
    assert len(body) < 1800
    assert "And 36 more;" in body
