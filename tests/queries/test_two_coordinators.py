"""Real coordinators on PostgreSQL, with an agent whose card is a stand-in."""

import json
import signal
import subprocess

from typer.testing import CliRunner

from hashfleet.ctl.main import app
from tests.support.fleet import COORDINATORCTL
from tests.support.prometheus import Scrape
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import DEADLINE_S, wait_until


def ctl(coordinator, *words):
    return (
        CliRunner()
        .invoke(app, ["--state-dir", str(coordinator.state_dir), *words], catch_exceptions=False)
        .stdout
    )


def rows(coordinator, *words):
    return json.loads(ctl(coordinator, *words, "--format", "json"))


def test_every_view_on_every_coordinator_shows_the_same_problems(fleet, postgres_url):
    first, second = (
        fleet.coordinator("--algorithm", "decred", "--database", postgres_url, name=name) for name in "ab"
    )
    command = [*COORDINATORCTL, "--state-dir", second.state_dir, "events", "--follow", "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
        try:
            host = StandInHost(fleet.folder / "host")
            card = host.add_nvidia("cpu", throttle_reasons=0, temperature_c=86)
            fleet.agent("rig", first, env=host.environment)
            second.wait_for_devices(state="mining", temperature_c=86)

            problems = rows(second, "problems")
            assert [each["kind"] for each in problems] == ["device-hot", "fallback-backend", "practice-work"]
            wait_until(lambda: rows(first, "problems") == rows(second, "problems"), "the same starting times")
            [status], [explained] = rows(second, "status"), rows(second, "explain", "rig/0")
            assert (status["problems"], status["earning"]) == ([each["message"] for each in problems], False)
            assert [each["id"] for each in explained["problems"]] == [each["id"] for each in problems]
            assert problems[0]["advice"] in ctl(second, "explain", "rig/0")
            assert Scrape.of(second).values("problems", severity="warning") == [3]
            assert json.loads(ctl(second, "agents", "--format", "json", "rig"))[0]["temperature_c"] == 86

            card.set(temperature_c=60)
            assert ctl(first, "pause", "rig/0") == "rig/cpu paused\n"
            wait_until(lambda: not rows(second, "problems"), "the problems to end")
            # The history is written behind the action, so its event can appear after the problems have ended.
            pauses = ("events", "--kind", "paused", "--device")
            by_name = wait_until(lambda: rows(second, *pauses, "rig/cpu"), "the pause's event")
            assert rows(second, *pauses, "rig/0") == by_name
            listing = ("events", "--device")
            wait_until(
                lambda: rows(second, *listing, "rig/0") == rows(second, *listing, "rig/cpu"),
                "the same events of every kind, by number and by name",
            )

            stored, followed = {each["id"]: each for each in rows(second, "events")}, {}
            while stored.keys() - followed.keys():
                event = json.loads(following.stdout.readline())
                assert event["id"] not in followed
                followed[event["id"]] = event
            assert {key: followed[key] for key in stored} == stored
        finally:
            following.send_signal(signal.SIGINT)
        assert following.wait(DEADLINE_S) == 0
