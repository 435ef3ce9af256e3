"""What a test may need from outside the checkout. Its absence is a skip, and in CI a failure."""

import json
import os
import shutil
from functools import cache
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
VECTORS = Path(os.environ.get("HASHFLEET_TEST_VECTORS", REPOSITORY.parent / "shared" / "vectors"))


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@cache
def load_vectors(algorithm):
    """Call this inside a test or a fixture, so that only that test is skipped."""
    path = VECTORS / f"{algorithm}.json"
    if not path.exists():
        missing(f"the known-answer file {path} is not there")
    return json.loads(path.read_text())


def require_program(name):
    """The path of a program on PATH or in .tools/bin, where .ci/run installs some."""
    search_path = os.pathsep.join([os.environ["PATH"], str(REPOSITORY / ".tools" / "bin")])
    return shutil.which(name, path=search_path) or missing(f"{name} is not installed; .ci/run installs it")
