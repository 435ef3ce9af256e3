"""The overview: whether the fleet earns, and which devices need attention."""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.models.common import BigValueTextMode
from grafana_foundation_sdk.models.dashboard import Dashboard

from grafana.generator.frame import any_of, dashboard, device_link
from grafana.generator.panels import (
    DEVICE_STATE_COLORS,
    VERDICT_COLORS,
    Query,
    figure,
    graph,
    listing,
    stacked,
)
from grafana.generator.queries import RATE_UNITS, by_unit, claimed_against_verified, rate, work_per_joule

_AGENTS = 'agent=~"$agent"'
_WORK = f'{_AGENTS}, algorithm=~"$algorithm"'
_ASSIGNED = f"hashfleet_device_assignment_info{{{_WORK}}}"
_ACTIVE = 'and on (agent, device) hashfleet_device_state{state=~"mining|cooling"}'

_PROBLEMS = {
    "$1": 'hashfleet_device_state{state=~"offline|missing|quarantined|failed|cooling|waiting"}',
    "wrong results": "increase(hashfleet_wrong_results_total[15m]) > 0",
    "worker restarted": "increase(hashfleet_device_restarts_total[15m]) > 0",
    "hot": (
        '(hashfleet_device_temperature_celsius{sensor="core"} >= 85'
        f" or hashfleet_device_temperature_celsius >= 99) {_ACTIVE}"
    ),
    "throttled": f'hashfleet_device_throttled{{cause!="power-cap"}} == 1 {_ACTIVE}',
    "refused a setting": "hashfleet_device_refused_settings > 0",
    "on a backup pool": f"hashfleet_device_on_backup_pool == 1 {_ACTIVE}",
    "slower than its past": 'ALERTS{alertname="HashfleetDeviceSlow"}',
}


def _chosen(expression: str) -> str:
    """Select each chosen device once, even while two coordinators both report it."""
    return f"max by (agent, device) ({expression} and on (agent, device) {_ASSIGNED})"


def _problems() -> str:
    """A series for each problem of each device, which the label `problem` names."""
    named = (
        f'label_replace({expression}, "problem", "{problem}", "state", "(.*)")'
        for problem, expression in _PROBLEMS.items()
    )
    return f"({' or '.join(named)}) and on (agent, device) {_ASSIGNED}"


_RATES = by_unit(rate(f"hashfleet_hashes_total{{{_WORK}}}", "algorithm"), "{{algorithm}}", RATE_UNITS)
_POWER = Query(f"sum({_chosen('hashfleet_device_power_watts')})", "power", "watt")


def _shares(verdicts: str = ".*") -> str:
    shares = f'hashfleet_device_shares_total{{{_AGENTS}, verdict=~"{verdicts}"}}'
    return f"rate({shares}[15m]) and on (agent, device) {_ASSIGNED}"


def _headlines() -> list[stat.Panel]:
    mining = _chosen('hashfleet_device_state{state="mining"}')
    paying = f'{_ASSIGNED} and on (pool) hashfleet_pool_info{{practice="false"}}'
    earning = Query(f"count({mining} and on (agent, device) ({paying})) or vector(0)")
    troubled = Query(f"count({_chosen(_problems())}) or vector(0)")
    good = _shares("accepted|submitted")
    accepted = Query(f"sum({good}) / (sum({_shares()}) > 0)", unit="percentunit")
    return [
        figure("Rate", *_RATES).span(8).text_mode(BigValueTextMode.VALUE_AND_NAME),
        figure("Devices earning", earning, steps={None: "red", 1: "green"}).description(
            "Devices that mine for a pool or a node. The practice pool earns nothing."
        ),
        figure("Need attention", troubled, steps={None: "green", 1: "red"}),
        figure("Shares accepted, 15 min", accepted, steps={None: "red", 0.95: "green"}).no_value("no shares"),
        figure("Power", _POWER).no_value("no meter"),
    ]


def _estimate(amount: str) -> Query:
    return Query(f"sum({_chosen(f'hashfleet_device_{amount}_per_day')})", amount)


def _earnings() -> list[stat.Panel | timeseries.Panel]:
    notice = (
        "An estimate in the fleet file's currency, not the pool's balance. It leaves out unknown amounts."
    )
    connected = _chosen('hashfleet_device_state{state!="offline"}')
    unknown = Query(
        f"count({connected} unless on (agent, device) hashfleet_device_profit_per_day) or vector(0)"
    )
    return [
        figure("Estimated profit a day", _estimate("profit"), steps={None: "red", 0: "green"})
        .height(8)
        .decimals(2)
        .no_value("unknown")
        .description(notice),
        figure("Devices whose profit is unknown", unknown, steps={None: "green", 1: "yellow"})
        .height(8)
        .description("`coordinatorctl profit` says which key of the fleet file is missing."),
        graph("Estimated revenue, cost and profit a day", *map(_estimate, ("revenue", "cost", "profit")))
        .span(16)
        .description(notice),
    ]


def build() -> Dashboard:
    to_row = device_link("${__data.fields.agent}", "${__data.fields.device}")
    to_series = device_link("${__field.labels.agent}", "${__field.labels.device}")
    state_of_each = "topk by (agent, device) (1, hashfleet_device_state)"
    states = f"count by (state) ({state_of_each} and on (agent, device) {_ASSIGNED})"
    hottest = _chosen('hashfleet_device_temperature_celsius{sensor="core"}')
    devices = f"group by (agent, device, algorithm, pool) ({_ASSIGNED})"
    return dashboard(
        "hashfleet-fleet",
        "fleet",
        [any_of("agent", "hashfleet_agent_connected"), any_of("algorithm", "hashfleet_hashes_total")],
        [
            *_headlines(),
            listing("Devices that need attention", _problems(), "agent", "device", "problem")
            .no_value("No device needs attention")
            .data_links([to_row]),
            graph("Rate by algorithm", *_RATES).span(12),
            *_earnings(),
            claimed_against_verified(_WORK, "algorithm", "{{algorithm}}"),
            graph("Power drawn", _POWER),
            graph("Efficiency", *work_per_joule(_AGENTS, "algorithm", "{{algorithm}}")),
            stacked(
                "Shares a minute",
                Query(f"60 * sum by (verdict) ({_shares()})", "{{verdict}}"),
                VERDICT_COLORS,
            ),
            stacked("Devices by state", Query(states, "{{state}}"), DEVICE_STATE_COLORS),
            graph(
                "The hottest devices", Query(f"topk(5, {hottest})", "{{agent}}/{{device}}", "celsius")
            ).data_links([to_series]),
            listing(
                "All devices",
                f"{devices} * on (agent, device) group_left (state) {state_of_each}",
                *("agent", "device", "state", "algorithm", "pool"),
            )
            .span(24)
            .data_links([to_row]),
        ],
    )
