"""The fast check's runner loses no result."""

import sys

import pytest

from tests.support.fleet import run
from tests.support.requirements import REPOSITORY

SOUND = """
import warnings, pytest
def test_passes():
    print("output of a sound test")
    warnings.warn("a warning")
def test_skips():
    pytest.skip()
"""


@pytest.fixture
def run_beside_sound_tests(tmp_path, monkeypatch):
    def run_with(body):
        (tmp_path / "test_sound.py").write_text(SOUND)
        (tmp_path / "test_faulty.py").write_text(f"import os\ndef test_it(): {body}")
        flags = ["--disable-plugin-autoload", "--basetemp=scratch", "-p", "tests.support.forking"]
        return run(sys.executable, "-m", "pytest", *flags, "--forks=2")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY), prepend=":")
    return run_with


def test_a_failure_fails_the_run_and_is_shown_once_with_its_own_output(run_beside_sound_tests):
    result = run_beside_sound_tests("os.system('echo sum $((2 + 3))'); assert 0")
    assert result.returncode == 1
    assert "1 failed, 1 passed, 1 skipped, 1 warning" in result.stdout
    assert result.stdout.count("sum 5") == 1
    assert "output of a sound test" not in result.stdout


def test_a_worker_that_dies_fails_the_run_and_names_its_test(run_beside_sound_tests):
    result = run_beside_sound_tests("os._exit(0)")
    assert result.returncode == 1
    assert "a worker crashed in test_faulty.py::test_it" in result.stdout


def test_a_worker_that_dies_after_its_last_test_fails_the_run(run_beside_sound_tests):
    result = run_beside_sound_tests("import atexit; atexit.register(os.kill, os.getpid(), 9)")
    assert result.returncode == 1
    assert "a worker crashed after its last test, with signal 9" in result.stdout
