"""What holds for every subcommand of both commands."""

import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest

from hashfleet.application import build_command
from hashfleet.ctl.main import app as coordinatorctl
from hashfleet.main import app as hashfleet
from tests.support.fleet import COORDINATORCTL, run
from tests.support.requirements import require_program

ROOTS = {"hashfleet": build_command(hashfleet), "coordinatorctl": build_command(coordinatorctl)}
WITHOUT_VARIABLE = {"--version", "--install-completion", "--show-completion"}
OWN_VARIABLES = {
    **{
        (f"coordinatorctl {name}", "--pool"): "HASHFLEET_POOL_NAME"
        for name in ("shares", "events", "history")
    },
    ("coordinatorctl tokens revoke", "--agent"): "HASHFLEET_REVOKE_AGENT",
    ("hashfleet import", "--agent"): "HASHFLEET_IMPORT_AGENT",
}


def walk(path, command):
    yield path, command
    for name, below in getattr(command, "commands", {}).items():
        yield from walk(f"{path} {name}", below)


COMMANDS = dict(each for name, root in ROOTS.items() for each in walk(name, root))


def parse(words):
    """The subcommand that a command line reaches. It refuses unknown flags and missing values."""
    line = words = words[words[0] == "sudo" :]
    path = words.pop(0)
    while True:
        command = COMMANDS[path]
        _, words, _ = command.make_parser(
            command.context_class(command, **command.context_settings)
        ).parse_args(words)
        if path == "hashfleet service install":
            role = next(word for word in line if word in ("agent", "coordinator", "up"))
            assert parse(["hashfleet", role, *words]) == f"hashfleet {role}"
            return path
        if not (words and hasattr(command, "commands")):
            assert not words
            return path
        path += f" {words.pop(0)}"


@pytest.mark.parametrize("path", COMMANDS)
def test_help_describes_it_and_gives_examples_that_parse(path, capsys):
    name, *words = path.split()
    ROOTS[name]([*words, "--help"], prog_name=name, standalone_mode=False)
    _usage, description, *_, last = capsys.readouterr().out.split("\n\n")
    assert description.endswith(".")
    heading, *examples = last.replace("\\\n", "").strip().splitlines()
    assert heading == "Examples:"
    assert examples
    for example in examples:
        assert parse(shlex.split(re.split(" [>|] ", example)[0], comments=True)).startswith(path)
    assert all(parameter.help for parameter in COMMANDS[path].params)


@pytest.mark.parametrize("path", COMMANDS)
def test_every_flag_has_its_variable(path):
    inherited = {parameter.envvar for parameter in ROOTS[path.split()[0]].params}
    for parameter in COMMANDS[path].params:
        flag = max(parameter.opts, key=len)
        usual = "HASHFLEET_" + flag[2:].upper().replace("-", "_")
        if flag.startswith("--log-"):
            assert usual in inherited
        elif flag.startswith("--") and flag not in WITHOUT_VARIABLE:
            assert parameter.envvar == OWN_VARIABLES.get((path, flag), usual)


def test_a_logging_flag_anywhere_outranks_its_variable(tmp_path):
    def failure(*words):
        env = os.environ | {"HASHFLEET_LOG_FORMAT": "json", "HASHFLEET_STATE_DIR": str(tmp_path)}
        return run(*COORDINATORCTL, *words, env=env).stderr

    entry = json.loads(failure("pools"))
    assert entry["level"] == "error"
    assert str(tmp_path) in entry["message"]
    as_text = f"error: {entry['message']}\n"
    assert failure("--log-format", "text", "pools") == failure("pools", "--log-format", "text") == as_text


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("hashfleet up --allow", ["--allow-tuning"]),
        ("coordinatorctl to", ["tokens", "top"]),
        ("coordinatorctl devices --format j", ["json"]),
    ],
)
def test_bash_completes(typed, offered):
    name = typed.split()[0]
    script = f"""
        eval "$({name} --show-completion)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        $(complete -p {name} | grep -o '_[a-z]*_completion') {name}
        echo "${{COMPREPLY[@]}}"
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = run(require_program("bash"), "-c", script, env=env)
    assert sorted(result.stdout.split()) == offered, result.stderr


def test_coordinatorctl_starts_without_numpy():
    loaded = run(sys.executable, "-c", "import sys, hashfleet.ctl.main; print(*sys.modules)").stdout.split()
    assert "hashfleet.ctl.top" in loaded
    assert "numpy" not in loaded


def test_a_coordinators_flags_are_read_without_loading_the_database():
    script = "import sys, hashfleet.commands.up; print(*sys.modules)"
    loaded = run(sys.executable, "-c", script).stdout.split()
    assert "hashfleet.pool_flags" in loaded
    assert "sqlalchemy" not in loaded


@pytest.mark.parametrize("module", ["hashfleet", "hashfleet.ctl"])
def test_ctrl_c_while_a_command_loads_prints_no_traceback_but_a_fault_does(module, tmp_path):
    def start_with(stand_in_for_typer):
        (tmp_path / "typer.py").write_text(stand_in_for_typer)
        return run(
            sys.executable, "-B", "-m", module, "--help", env=os.environ | {"PYTHONPATH": str(tmp_path)}
        )

    interrupted = start_with("raise KeyboardInterrupt")
    assert (interrupted.returncode, interrupted.stderr) == (-signal.SIGINT, "")
    assert "Traceback" in start_with("raise RuntimeError").stderr
