"""Both commands on a pseudo-terminal."""

import json
import os
import pty
import re
import signal
import subprocess
import termios
from contextlib import contextmanager, suppress

import pytest

from tests.support.fleet import COORDINATORCTL, HASHFLEET, run
from tests.support.waiting import DEADLINE_S, wait_until

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class Terminal:
    def __init__(self, command):
        self.keyboard, far_end = pty.openpty()
        termios.tcsetwinsize(far_end, (24, 80))
        os.set_blocking(self.keyboard, False)
        env = os.environ | {"TERM": "xterm", "HASHFLEET_CPU_THREADS": "1"}
        self.process = subprocess.Popen(command, stdin=far_end, stdout=far_end, stderr=far_end, env=env)
        os.close(far_end)
        self._output = b""

    def read(self):
        with suppress(OSError):
            while more := os.read(self.keyboard, 65536):
                self._output += more
        return self._output.decode(errors="replace")

    def wait_for(self, text):
        wait_until(lambda: text in self.read(), f'"{text}" on the terminal')

    def end(self, how):
        """Returns all that it wrote."""
        self.process.send_signal(how)
        wait_until(lambda: self.read() and self.process.poll() is not None, "the command to end")
        assert self.process.returncode == 0
        assert "Traceback" not in self.read()
        return self.read()


@contextmanager
def on_terminal(*command):
    terminal = Terminal(command)
    try:
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait(DEADLINE_S)
        print(terminal.read())
        os.close(terminal.keyboard)


def up_command(folder):
    listeners = ("--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")
    return (*HASHFLEET, "up", *listeners, "--state-dir", folder, "--algorithm", "decred", "--devices", "cpu")


@pytest.mark.daemon
def test_up_and_top_draw_the_fleet_and_give_the_terminal_back(tmp_path):
    with on_terminal(*up_command(tmp_path)) as up:
        up.wait_for("1 of 1 mining")
        with on_terminal(*COORDINATORCTL, "--state-dir", tmp_path, "top") as top:
            top.wait_for("1 of 1 mining")
            outputs = [top.end(signal.SIGTERM)]
        outputs.append(up.end(signal.SIGINT))
    for output in outputs:
        assert "EARNS NOTHING" in output
        assert output.rindex(SHOW_CURSOR) > output.rindex(HIDE_CURSOR)
    assert "ready for decred" in outputs[1]


def test_top_says_that_it_needs_a_terminal(tmp_path):
    result = run(*COORDINATORCTL, "--state-dir", tmp_path, "top")
    assert result.returncode == 2
    assert "devices --watch" in result.stderr


@pytest.mark.daemon
def test_up_with_json_logs_writes_only_json_even_on_a_terminal(tmp_path):
    with on_terminal(*up_command(tmp_path), "--log-format", "json") as up:
        up.wait_for("joined")
        entries = [json.loads(line) for line in up.end(signal.SIGTERM).splitlines()]
    assert all(entry.keys() == {"time", "level", "logger", "message"} for entry in entries)
    assert any("earns nothing" in entry["message"] for entry in entries)


@pytest.mark.daemon
def test_up_writes_plain_lines_to_a_file(fleet):
    up = fleet.up("--algorithm", "decred", env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"})
    up.wait_for_log("joined")
    assert up.stop() == 0
    assert "pool practice is live" in up.log
    assert all(re.match(r"\d{4}-\d\d-\d\d [\d:]{8} [^\x1b]+$", line) for line in up.log.splitlines())
