"""The files in grafana/, and their agreement with the code and the docs."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ruamel.yaml import YAML

from grafana.generator.rendering import FOLDER, render
from hashfleet_coordinator.api.metrics.catalog import Metric
from tests.support.fleet import run
from tests.support.prometheus import GRAFANA, serving
from tests.support.requirements import REPOSITORY, require_program
from tests.support.waiting import wait_until

PROCESS_METRICS = {"hashfleet_process_cpu_seconds_total", "hashfleet_process_resident_memory_bytes"}


def load(name):
    return YAML(typ="safe").load(GRAFANA / name)


def succeeds(program, *arguments, env=None):
    result = run(require_program(program), *arguments, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def alerts():
    return {rule["alert"]: rule for group in load("alerts.yml")["groups"] for rule in group["rules"]}


def test_the_committed_dashboards_are_the_generated_ones():
    committed = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert committed == render(), "run `python -m grafana.generator`"


@pytest.mark.parametrize("name", ["fleet", "device", "pools"])
def test_panels_fill_their_rows_and_links_lead_to_real_variables(name):
    dashboard, device = (json.loads((FOLDER / f"{each}.json").read_text()) for each in (name, "device"))
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    for y in {place["y"] for place in places}:
        assert sum(place["w"] for place in places if place["y"] == y) == 24
    tables = [panel for panel in dashboard["panels"] if panel["type"] == "table"]
    assert {panel["fieldConfig"]["defaults"]["unit"] for panel in tables} == {"string"}
    variables = {variable["name"] for variable in dashboard["templating"]["list"]}
    assert variables >= {"datasource", "agent", "algorithm"}

    links = [
        link for panel in dashboard["panels"] for link in panel["fieldConfig"]["defaults"].get("links", [])
    ]
    assert bool(links) == (name == "fleet")
    for link in links:
        assert link["url"].startswith(f"/d/{device['uid']}?")
        assert set(re.findall(r"var-(\w+)", link["url"])) < {
            each["name"] for each in device["templating"]["list"]
        }


def test_every_metric_that_is_named_is_exported():
    exported = {metric.exported_name for metric in Metric} | PROCESS_METRICS
    exported |= {f"{metric.exported_name}_bucket" for metric in Metric if metric.kind == "histogram"}
    pages = [REPOSITORY / "docs" / name for name in ("metrics.md", "alerts.md")]
    for path in [*FOLDER.iterdir(), *GRAFANA.glob("alerts*.yml"), *pages]:
        assert set(re.findall(r"hashfleet_\w*[a-z]\b", path.read_text())) <= exported, path


def test_every_metric_is_documented():
    page = (REPOSITORY / "docs" / "metrics.md").read_text()
    for metric in Metric:
        cells = (f"`{metric.exported_name}`", metric.kind, ", ".join(metric.labels), metric.description)
        assert f"| {' | '.join(cells)} |" in page
    assert all(name in page for name in PROCESS_METRICS)


def test_every_alert_links_to_its_own_section(alerts):
    headings = re.findall(
        r"^## (Hashfleet\w+)$", (REPOSITORY / "docs" / "alerts.md").read_text(), re.MULTILINE
    )
    assert sorted(headings) == sorted(alerts)
    for name, rule in alerts.items():
        assert rule["annotations"]["runbook_url"] == f"docs/alerts.md#{name.lower()}"


def test_promtool_passes_every_alert_firing_and_not(alerts):
    cases = [case for test in load("alerts.test.yml")["tests"] for case in test.get("alert_rule_test", [])]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(name, fires) for name in alerts for fires in (True, False)}
    succeeds("promtool", "test", "rules", GRAFANA / "alerts.test.yml")
    succeeds("promtool", "check", "config", GRAFANA / "prometheus.yml")


def test_the_attention_table_names_each_problem_and_no_intended_idling(tmp_path):
    sick = {
        **{
            state: (f'hashfleet_device_state{{state="{state}", ', "1x9")
            for state in ("offline", "missing", "quarantined", "failed", "cooling", "waiting")
        },
        "wrong results": ("hashfleet_wrong_results_total{", "0 1x8"),
        "worker restarted": ("hashfleet_device_restarts_total{", "0 1x8"),
        "hot": ('hashfleet_device_temperature_celsius{sensor="memory", ', "101x9"),
        "throttled": ('hashfleet_device_throttled{cause="hardware", ', "1x9"),
        "refused a setting": ("hashfleet_device_refused_settings{", "2x9"),
        "on a backup pool": ("hashfleet_device_on_backup_pool{", "1x9"),
        "slower than its past": ('ALERTS{alertname="HashfleetDeviceSlow", ', "1x9"),
    }
    idle = {state: (f'hashfleet_device_state{{state="{state}", ', "1x9") for state in ("paused", "yielding")}
    series = []
    for device, (start, values) in (sick | idle).items():
        starts = {"hashfleet_device_assignment_info{": "1x9", start: values}
        if "state=" not in start:
            starts['hashfleet_device_state{state="mining", '] = "1x9"
        series += [
            {"series": f'{each}agent="rig", device="{device}"}}', "values": starts[each]} for each in starts
        ]

    panels = json.loads((FOLDER / "fleet.json").read_text())["panels"]
    (table,) = [panel for panel in panels if panel["title"] == "Devices that need attention"]
    query = re.sub(r"\$(agent|algorithm)", ".*", table["targets"][0]["expr"])
    rows = [{"labels": f'{{agent="rig", device="{each}", problem="{each}"}}', "value": 1} for each in sick]
    test = {
        "input_series": series,
        "promql_expr_test": [{"expr": query, "eval_time": "5m", "exp_samples": rows}],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test | {"interval": "1m"}]}))
    succeeds("promtool", "test", "rules", tmp_path / "test.yml")


@pytest.mark.daemon
def test_alertmanager_posts_to_the_webhook(tmp_path):
    received = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.handle_request, daemon=True).start()
        configuration = load("alertmanager.yml")
        configuration["route"]["group_wait"] = "0s"
        configuration["receivers"][0]["webhook_configs"][0]["url"] = (
            f"http://127.0.0.1:{webhook.server_port}/"
        )
        (tmp_path / "am.yml").write_text(json.dumps(configuration))
        flags = (
            f"--config.file={tmp_path / 'am.yml'}",
            f"--storage.path={tmp_path}",
            "--cluster.listen-address=",
        )
        with serving("prometheus-alertmanager", tmp_path, *flags) as url:
            succeeds("amtool", f"--alertmanager.url={url}", "alert", "add", "HashfleetAgentDown", "agent=rig")
            wait_until(lambda: received, "the webhook")
    assert received[0]["commonLabels"] == {"alertname": "HashfleetAgentDown", "agent": "rig"}


def test_compose_mounts_real_files_and_its_services_find_each_other():
    environment = os.environ | {"GRAFANA_PASSWORD": "chosen"}
    arguments = ("-f", GRAFANA / "compose.yaml", "config", "--format", "json")
    services = json.loads(succeeds("docker-compose", *arguments, env=environment))["services"]
    mounts = {
        volume["target"]: volume["source"]
        for service in services.values()
        for volume in service["volumes"]
        if volume["type"] == "bind"
    }
    assert all((GRAFANA / source).exists() for source in mounts.values())
    assert mounts[load("provisioning/dashboards/hashfleet.yml")["providers"][0]["options"]["path"]] == str(
        FOLDER
    )

    source = load("provisioning/datasources/prometheus.yml")["datasources"][0]["url"].removeprefix("http://")
    (manager,) = load("prometheus.yml")["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"]
    assert f"--web.listen-address={source}" in services["prometheus"]["command"]
    assert f"--web.listen-address={manager}" in services["alertmanager"]["command"]
