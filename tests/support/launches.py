"""Judging "no work is done twice" from the ranges that workers really launched."""

import json
from collections import defaultdict
from dataclasses import dataclass

from hashfleet_kernels.registry import ALGORITHMS


@dataclass(frozen=True)
class Launch:
    worker: str
    algorithm: str
    header: bytes
    offset: int
    size: int
    first: int
    count: int

    @property
    def space(self):
        """What is hashed besides the extranonce and the nonce."""
        return self.algorithm, self.header[: self.offset], self.header[self.offset + self.size :]

    @property
    def extranonce(self):
        return self.first // ALGORITHMS[self.algorithm].nonces_per_extranonce


def launches(folder):
    return [
        Launch(file.stem, line["algorithm"], bytes.fromhex(line["header"]), *line["extranonce"], *range_)
        for file in sorted(folder.glob("*.jsonl"))
        # The text after the last newline is a line still being written.
        for line in map(json.loads, file.read_text().split("\n")[:-1])
        for range_ in [(line["first"], line["count"])]
    ]


def workers_that_launched(folder):
    return {file.stem for file in folder.glob("*.jsonl") if file.stat().st_size}


def overlaps(folder):
    """Pairs of launches that searched a position of the same header."""
    by_space = defaultdict(list)
    for launch in launches(folder):
        by_space[launch.space].append(launch)
    found = []
    for group in by_space.values():
        furthest = None
        for launch in sorted(group, key=lambda each: each.first):
            if furthest and launch.first < furthest.first + furthest.count:
                found.append((furthest, launch))
            if not furthest or launch.first + launch.count > furthest.first + furthest.count:
                furthest = launch
    return found


def plant_overlap(folder):
    """Add a worker that searched again just the last position of a real launch."""
    real = [each for each in launches(folder) if each.count][-1]
    line = {"algorithm": real.algorithm, "header": real.header.hex(), "extranonce": [real.offset, real.size]}
    line |= {"first": real.first + real.count - 1, "count": 1}
    (folder / "planted.jsonl").write_text(json.dumps(line) + "\n")
