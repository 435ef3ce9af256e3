"""A clock and a disk of one process's own. Neither touches the machine's."""

import os
import resource
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.requirements import missing


class FakeClock:
    """The wall clock of the processes that are started with `environment`."""

    def __init__(self, folder):
        libraries = sorted(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        folder.mkdir()
        self._offset_file = folder / "offset"
        # Workers go by the steady clock alone, and libfaketime 0.9.10 breaks their time.sleep.
        (folder / "sitecustomize.py").write_text("import os\nos.environ.pop('LD_PRELOAD', None)\n")
        self.environment = os.environ | {
            "LD_PRELOAD": str(libraries[0]) if libraries else missing("libfaketime is not installed"),
            "PYTHONPATH": str(folder),
            "FAKETIME_TIMESTAMP_FILE": str(self._offset_file),
            "FAKETIME_CACHE_DURATION": "1",
            # A real jump moves neither the steady clock nor the times of files.
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }
        self.set(0)

    def set(self, offset_s):
        draft = self._offset_file.with_suffix(".new")
        draft.write_text(f"{offset_s:+}\n")
        draft.replace(self._offset_file)


class SmallDisk:
    """A folder on a tmpfs or, where mounting is not allowed, a plain one and a limit on file size."""

    def __init__(self, folder):
        self._folder = folder

    def __enter__(self):
        self._folder.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", self._folder]
        subprocess.run(command, capture_output=True)
        return self

    def __exit__(self, *_):
        if self._folder.is_mount():
            subprocess.run(["umount", "--lazy", self._folder], check=True)

    def full(self, pid):
        return self._filled() if self._folder.is_mount() else _writing_nothing(pid)

    @contextmanager
    def _filled(self):
        filler = self._folder / "filler"
        with filler.open("wb", buffering=0) as output, suppress(OSError):
            while output.write(bytes(1 << 20)):
                pass
        yield
        filler.unlink()


@contextmanager
def _writing_nothing(pid):
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    # Room for the log, and none for the database's far larger files.
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (64 << 10, limits[1]))
    yield
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
