"""A real coordinator's metrics port."""

import gzip
import re
import socket
from http.client import HTTPConnection

import pytest

from tests.support.fleet import HASHFLEET, Process, run
from tests.support.prometheus import Scrape, check_metrics
from tests.support.waiting import DEADLINE_S, wait_until

PRACTICE = ("--algorithm", "decred")


def request(address, path, method="GET", **headers):
    connection = HTTPConnection(address, timeout=DEADLINE_S)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def send_raw(address, data):
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), DEADLINE_S) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def test_port_zero_is_logged_and_answers_what_is_asked(fleet):
    arguments = ("coordinator", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")
    coordinator = Process(fleet.folder / "coordinator", arguments, None)
    fleet.processes.append(coordinator)
    address = wait_until(lambda: re.search(r"http://(\S+)/metrics", coordinator.log), "the address")[1]

    assert request(address, "/healthz") == (200, b"ok\n")
    assert request(address, "/metrics", "HEAD") == (200, b"")
    assert request(address, "/metrics", "POST")[0] == 405
    assert request(address, "/")[0] == request(address, "/docs")[0] == 404
    assert send_raw(address, b"\x16\x03\x01 not HTTP\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert b"hashfleet_build_info" in send_raw(address, b"GET /metrics/?x=1 HTTP/1.0\r\n\r\n")

    _, body = request(address, "/metrics", **{"Accept-Encoding": "gzip"})
    scrape = Scrape(gzip.decompress(body).decode())
    check_metrics(scrape.text)
    assert all(sample.name.startswith("hashfleet_") for sample in scrape.samples)
    assert scrape.values("shares_total", pool="practice") == [0] * 8

    host, port = address.split(":")
    with socket.create_connection((host, int(port))):
        assert request(address, "/healthz")[0] == 200
        assert coordinator.stop() == 0
    assert not re.search(" (warning|error) ", coordinator.log)


@pytest.mark.daemon
def test_a_port_in_use_is_refused_before_anything_is_stored(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        listeners = ("--listen", "127.0.0.1:0", "--metrics-listen", address)
        result = run(*HASHFLEET, "coordinator", *listeners, "--state-dir", tmp_path)
    assert result.returncode == 1
    (message,) = result.stderr.splitlines()
    assert f"{address}: the port is in use" in message
    assert "--metrics-listen" in message
    assert not (tmp_path / "history.db").exists()


def test_an_agent_that_moves_is_counted_once_until_it_is_forgotten(fleet, postgres_url):
    first = fleet.coordinator(*PRACTICE, "--database", postgres_url, name="first")
    second = fleet.coordinator(*PRACTICE, "--database", postgres_url, name="second")

    def work(coordinator):
        return sum(Scrape.of(coordinator).values("hashes_total", agent="rig"))

    def everywhere(name, **labels):
        return [value for each in (first, second) for value in Scrape.of(each).values(name, **labels)]

    agent = fleet.agent("rig", first)
    wait_until(lambda: work(first), "work")
    agent.kill()
    wait_until(lambda: everywhere("device_state", state="offline") == [1], "the agent to be offline")
    work_before = work(first)
    assert work_before > 0

    agent = fleet.agent("rig", second)
    wait_until(lambda: work(second) and everywhere("agent_connected") == [1], "the agent to move")
    assert everywhere("device_state") == everywhere("device_info") == [1]
    assert sum(everywhere("agents")) == 1
    assert work(first) == work_before

    agent.kill()
    second.ctl("agents", "forget", "rig")
    wait_until(lambda: not any('"rig"' in Scrape.of(each).text for each in (first, second)), "no series")
