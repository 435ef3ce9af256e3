"""Reading a coordinator's metrics, directly or through a real Prometheus."""

import json
import subprocess
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from tests.support.fleet import free_port
from tests.support.requirements import REPOSITORY, require_program
from tests.support.waiting import DEADLINE_S, wait_until

GRAFANA = REPOSITORY / "grafana"


def fetch(url, data=None):
    with build_opener(ProxyHandler({})).open(url, data, timeout=DEADLINE_S) as response:
        return response.read().decode()


class Scrape:
    def __init__(self, text):
        self.text = text
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]

    @classmethod
    def of(cls, coordinator):
        return cls(fetch(f"http://{coordinator.metrics_address}/metrics"))

    def find(self, name, **labels):
        """`name` leaves out the prefix."""
        named = (sample for sample in self.samples if sample.name == f"hashfleet_{name}")
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def values(self, name, **labels):
        return [sample.value for sample in self.find(name, **labels)]


def check_metrics(text):
    result = subprocess.run(
        [require_program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@contextmanager
def serving(program, folder, *flags):
    """Run Prometheus or Alertmanager, and give its URL once it is ready."""
    address = f"127.0.0.1:{free_port()}"
    command = [require_program(program), f"--web.listen-address={address}", *flags]
    with (folder / f"{program}.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)

    def is_ready():
        assert process.poll() is None, (folder / f"{program}.log").read_text()
        with suppress(OSError):
            return fetch(f"http://{address}/-/ready")

    try:
        wait_until(is_ready, f"{program} to be ready")
        yield f"http://{address}"
    finally:
        process.kill()
        process.wait()


@contextmanager
def prometheus_scraping(folder, address):
    """Gives a function that calls its API. It has the shipped rules."""
    configuration = {
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(GRAFANA / "alerts.yml")],
        "scrape_configs": [{"job_name": "hashfleet", "static_configs": [{"targets": [address]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(configuration))
    flags = (f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'tsdb'}")
    with serving("prometheus", folder, *flags) as url:

        def ask(endpoint, **parameters):
            try:
                return json.loads(fetch(f"{url}/api/v1/{endpoint}?{urlencode(parameters)}"))["data"]
            except HTTPError as error:
                raise AssertionError(f"{parameters}: {error.read().decode()}") from None

        yield ask
