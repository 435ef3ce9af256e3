"""An audit trail of the ranges that a worker launches."""

import json
import os
from pathlib import Path

from hashfleet_agent.worker.messages import Job


class LaunchLog:
    def __init__(self, path: Path) -> None:
        # Unbuffered, so that a line is out before its launch is and kill -9 loses none.
        self._file = path.open("xb", buffering=0)
        self._last_count = 0

    def append(self, job: Job, first: int, count: int) -> None:
        line = {
            "algorithm": job.algorithm,
            "header": job.work.header.hex(),
            "extranonce": job.work.extranonce,
            "first": first,
            "count": count,
        }
        self._file.write(json.dumps(line).encode() + b"\n")
        self._last_count = count

    def correct_count(self, count: int) -> None:
        """A searcher may take less than it was offered. The line keeps its length, so it is always whole."""
        if count != self._last_count:
            ending = f"{count:{len(str(self._last_count))}}}}\n".encode()
            self._file.seek(-len(ending), os.SEEK_CUR)
            self._file.write(ending)
