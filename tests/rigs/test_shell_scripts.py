"""Every shell script in the repository passes shellcheck."""

import re
import subprocess

from tests.support.requirements import REPOSITORY, require_program

FIRST_LINE = re.compile(rb"#!.*\b(ba)?sh\b|# shellcheck shell=")


def is_script(path):
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix == ".sh" or bool(FIRST_LINE.match(file.readline(200)))


def test_shellcheck_finds_nothing():
    names = subprocess.check_output([require_program("git"), "ls-files", "-z"], cwd=REPOSITORY, text=True)
    scripts = [name for name in names.split("\0") if is_script(REPOSITORY / name)]
    assert {"scripts/install", "archive/files/h-stats.sh", "archive/files/h-manifest.conf"} <= set(scripts)
    command = [require_program("shellcheck"), "--external-sources", *scripts]
    result = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
