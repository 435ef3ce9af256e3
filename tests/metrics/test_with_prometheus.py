"""A real Prometheus scrapes a real fleet, and is asked all that Grafana would ask."""

import json
import math
import re
import time
from contextlib import ExitStack

from hashfleet_coordinator.api.metrics.catalog import Metric
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.mocks.equihash import EquihashPool
from tests.support.prometheus import GRAFANA, Scrape, check_metrics, prometheus_scraping
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import DEADLINE_S, wait_until

DASHBOARDS = {path.stem: json.loads(path.read_text()) for path in (GRAFANA / "dashboards").glob("*.json")}
# The sick card's agent mines hashes, and the other solutions.
AGENTS = ("sick", "well")


class Viewer:
    """Fills in a dashboard's variables as Grafana does, with "All" wherever that is offered."""

    def __init__(self, ask, dashboard, agent, since):
        self._ask, self._since = ask, since
        self._values = {"__rate_interval": "1m", "__interval": "2s"}
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            choices = ask(f"label/{label}/values", **{"match[]": self._filled(series)})
            assert choices, variable["query"]
            assert variable["includeAll"] or agent in choices
            everything = variable.get("allValue") or f"({'|'.join(choices)})"
            self._values[variable["name"]] = everything if variable["includeAll"] else agent

    def _filled(self, text):
        return re.sub(r"\$([a-z_]+)", lambda match: self._values[match[1]], text)

    def result(self, target):
        """The series that have a number to show. A fallback to 0 must not pass for data."""
        query = self._filled(target["expr"].removesuffix(" or vector(0)"))
        if target.get("instant"):
            answer = self._ask("query", query=query)
        else:
            answer = self._ask("query_range", query=query, start=self._since, end=time.time(), step=1)
        return [
            series
            for series in answer["result"]
            if any(math.isfinite(float(value)) for _, value in series.get("values") or [series["value"]])
        ]


def targets(dashboard):
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            yield f"{panel['title']} {target['refId']}", target
    for annotation in dashboard["annotations"]["list"]:
        yield annotation["name"], annotation


def start_fleet(fleet, pool, solver_pool):
    pools = {"hashes": pool.keys, "solutions": solver_pool.keys}
    profiles = {
        "hashing": {"match": {"agent": "sick"}, "pools": ["hashes"], "duty_cycle_percent": 20},
        "solving": {"match": {"agent": "well"}, "pools": ["solutions"], "duty_cycle_percent": 20},
    }
    coordinator = fleet.coordinator(
        "--config",
        fleet.fleet_file(
            pools=pools, profiles=profiles, coins={"decred": {"price": 15}}, prices={"flat": {"per_kwh": 0.2}}
        ),
    )
    cards = {}
    for name in AGENTS:
        host = StandInHost(fleet.folder / f"{name}-host")
        cards[name] = host.add_nvidia("cpu", throttle_reasons=0)
        fleet.agent(name, coordinator, env=host.environment)
    return coordinator, cards


def test_every_dashboard_query_returns_data(fleet, tmp_path):
    since = int(time.time())
    with ExitStack() as stack:
        pool = stack.enter_context(running(Dcrpool(2**20)))
        solver_pool = stack.enter_context(running(EquihashPool(100)))
        coordinator, cards = start_fleet(fleet, pool, solver_pool)
        ask = stack.enter_context(prometheus_scraping(tmp_path, coordinator.metrics_address))
        coordinator.wait_for_devices(2)
        wait_until(lambda: len(ask("query", query="hashfleet_hashes_total > 0")["result"]) == 2, "work")

        # Without --allow-tuning, the card refuses this.
        capped = {"capped": {"match": {"agent": "sick"}, "power_limit_w": 250}}
        coordinator.ctl("apply", "-f", fleet.fleet_file(profiles=capped))
        cards["sick"].set(temperature_c=86)

        viewers = {
            name: [Viewer(ask, dashboard, agent, since) for agent in AGENTS]
            for name, dashboard in DASHBOARDS.items()
        }
        queries = {
            (name, title): target for name, each in DASHBOARDS.items() for title, target in targets(each)
        }
        assert len(queries) > 70
        empty, give_up = list(queries), time.monotonic() + DEADLINE_S
        while empty:
            assert time.monotonic() < give_up, f"no data for {empty}"
            for each in (pool, solver_pool):
                each.push_job(clean=False)
            for card in cards.values():
                card.set(energy_mj=card["energy_mj"] + 300_000)
            empty = [key for key in empty if not any(each.result(queries[key]) for each in viewers[key[0]])]
            wait_for_next_scrape(ask)

        def shown(title, *labels):
            found = viewers["fleet"][0].result(queries["fleet", title])
            return {tuple(series["metric"][label] for label in labels) for series in found}

        assert shown("Rate A", "algorithm") == shown("Efficiency A", "algorithm") == {("decred",)}
        assert shown("Rate B", "algorithm") == shown("Efficiency B", "algorithm") == {("equihash-48-5",)}
        problems = {("sick", "hot"), ("sick", "refused a setting")}
        wait_until(lambda: shown("Devices that need attention A", "agent", "problem") == problems, problems)
        for title, expected in {"Power": "600", "Devices earning": "2", "Need attention": "1"}.items():
            (figure,) = viewers["fleet"][0].result(queries["fleet", f"{title} A"])
            assert figure["value"][1] == expected

        for group in ask("rules")["groups"]:
            for rule in group["rules"]:
                ask("query", query=rule["query"])
        scrape = Scrape.of(coordinator)

    check_metrics(scrape.text)
    for metric in Metric:
        name = metric.name.lower() + ("_count" if metric.kind == "histogram" else "")
        assert {frozenset(sample.labels) for sample in scrape.find(name)} == {frozenset(metric.labels)}, name


def wait_for_next_scrape(ask):
    def scraped_at():
        return ask("query", query="timestamp(up)")["result"][0]["value"][1]

    last = scraped_at()
    wait_until(lambda: scraped_at() != last, "another scrape")
