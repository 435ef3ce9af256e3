"""What a release promises to keep. `python -m tests.support.releases` records this version's.

The recorded state folder comes from a throwaway fleet: its CA key and tokens guard nothing.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from hashfleet import main as hashfleet
from hashfleet.application import build_command
from hashfleet.ctl import main as coordinatorctl
from hashfleet_coordinator.api.metrics.catalog import Metric
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import VERSION
from tests.support.fleet import Fleet
from tests.support.requirements import REPOSITORY
from tests.support.waiting import wait_until

RELEASES = REPOSITORY / "tests" / "released"
BUF = Path(sys.executable).with_name("buf")
STATE_FILES = ("join-token", "admin-token", "agent-key")
STORED_LISTINGS = (("shares",), ("revisions",), ("tokens", "list"), ("history", "--since", "2026-01-01"))
# These are spread over the time until now.
CHANGING_WITH_TIME = ("claimed_rate", "verified_rate", "uptime")


def _flags(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in parameter.opts if flag.startswith("-"))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _flags(subcommand, f"{path} {name}")


def _keys(model, seen):
    """Walks annotations, since entries nest inside mappings and unions."""
    for inner in getattr(model, "__args__", ()):
        yield from _keys(inner, seen)
    if model not in seen and hasattr(model, "model_fields"):
        seen.append(model)
        for name, field in model.model_fields.items():
            yield f"key {model.__name__.removesuffix('Entry').lower()}.{field.alias or name}"
            yield from _keys(field.annotation, seen)


def public_names():
    return {
        *_flags(build_command(hashfleet.app), "hashfleet"),
        *_flags(build_command(coordinatorctl.app), "coordinatorctl"),
        *_keys(Configuration, []),
        *(f"{metric.kind} {metric.exported_name} {' '.join(metric.labels)}".strip() for metric in Metric),
        *(f"knob {name} {knob.name}" for name, algorithm in ALGORITHMS.items() for knob in algorithm.knobs),
    }


def stored_listings(coordinator):
    return {
        " ".join(command): [
            {key: value for key, value in row.items() if key not in CHANGING_WITH_TIME}
            for row in coordinator.listing(*command)
        ]
        for command in STORED_LISTINGS
    }


def _record_state(fleet, folder):
    config = fleet.fleet_file(profiles={"default": {"launch_ms": 10}})
    host = fleet.up("--algorithm", "decred", "--config", config)
    wait_until(lambda: host.pools()[0]["shares"].get("accepted", 0) >= 2, "two shares")
    host.ctl("tokens", "create", "dashboard", "--role", "read-only")
    host.stop()
    listings = stored_listings(coordinator := fleet.coordinator(name=host.state_dir.name))
    coordinator.stop()
    with closing(sqlite3.connect(host.state_dir / "history.db")) as database:
        dump = "\n".join(database.iterdump())
    # The scratch folder's name is no part of the format.
    for name, text in (("history.sql", dump), ("listings.json", json.dumps(listings, indent=1))):
        (folder / name).write_text(text.replace(f"{fleet.folder}/", "") + "\n")
    for name in STATE_FILES:
        shutil.copyfile(host.state_dir / name, folder / name)


def record(folder):
    folder.mkdir()
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in sorted(public_names())))
    image = folder / "grpc.binpb"
    subprocess.run([BUF, "build", "--exclude-source-info", "-o", image], cwd=REPOSITORY / "proto", check=True)
    with TemporaryDirectory() as scratch, closing(Fleet(Path(scratch))) as fleet:
        os.environ["HASHFLEET_LOCK_DIR"] = scratch
        _record_state(fleet, folder)


if __name__ == "__main__":
    record(RELEASES / VERSION)
