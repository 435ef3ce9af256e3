import io
import os
import subprocess
import tarfile

import pytest

from tests.support.requirements import REPOSITORY, missing

FIRST_RELEASE = "da206c79f97231401ac3c7a21e94b0ddf59119fa"
SOURCE_FOLDERS = ("agent", "cli", "coordinator", "kernels", "proto")


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """An environment in which Python imports the packages of 0.1.0, taken from the repository's history."""
    command = ["git", "archive", FIRST_RELEASE, *SOURCE_FOLDERS]
    exported = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if exported.returncode:
        missing("this copy of the repository lacks the commit of release 0.1.0")
    folder = tmp_path_factory.mktemp("0.1.0")
    with tarfile.open(fileobj=io.BytesIO(exported.stdout)) as archive:
        archive.extractall(folder)
    return {"PYTHONPATH": os.pathsep.join(str(folder / each) for each in SOURCE_FOLDERS)}
