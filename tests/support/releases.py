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

from fastapi.openapi.utils import get_openapi

from hashfleet import main as hashfleet
from hashfleet.application import build_command
from hashfleet.ctl import main as coordinatorctl
from hashfleet_coordinator.api.metrics.catalog import Metric
from hashfleet_coordinator.api.web import json_api
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.protocol import VERSION
from tests.released import python_api
from tests.support.fleet import Fleet
from tests.support.mocks.base import running
from tests.support.mocks.quantus import QuantusPool
from tests.support.requirements import REPOSITORY
from tests.support.waiting import wait_until

RELEASES = REPOSITORY / "tests" / "released"
BUF = Path(sys.executable).with_name("buf")
STATE_FILES = ("join-token", "admin-token", "agent-key")
STORED_LISTINGS = (
    ("shares",),
    ("revisions",),
    ("tokens", "list"),
    ("history", "--since", "2026-01-01"),
    ("profit", "--since", "2026-01-01"),
)
# The values in these listings change, so only their keys are recorded.
LIVE_LISTINGS = ("status", "agents", "devices", "pools", "problems", "profit", "events")
# These are spread over the time until now.
CHANGING_WITH_TIME = (
    "claimed_rate",
    "verified_rate",
    "uptime",
    "days",
    "coins_per_day",
    "revenue_per_day",
    "cost_per_day",
    "profit_per_day",
)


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


def _routes():
    for path, methods in get_openapi(title="API", version=VERSION, routes=json_api.router.routes)[
        "paths"
    ].items():
        for method, operation in methods.items():
            yield (route := f"route {method.upper()} {path}")
            yield from (f"{route}?{parameter['name']}" for parameter in operation.get("parameters", ()))


def public_names():
    return {
        *_flags(build_command(hashfleet.app), "hashfleet"),
        *_flags(build_command(coordinatorctl.app), "coordinatorctl"),
        *_keys(Configuration, []),
        *_routes(),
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


def live_keys(coordinator):
    """The keys of each live listing. The fleet must mine practice work, so that it has a problem to list."""
    return {command: sorted(coordinator.listing(command)[0]) for command in LIVE_LISTINGS}


def _earn_and_then_practise(fleet):
    """The stored fleet ends on practice work, so that opening it later connects to no pool."""
    sections = {
        "profiles": {"default": {"launch_ms": 10}},
        "coins": {"quantus": {"price": 20, "block_reward": 0.3, "work_per_block": 1e12}},
        "prices": {"home": {"per_kwh": 0.12}},
    }
    with running(QuantusPool(30_000)) as pool:
        host = fleet.up("--config", fleet.fleet_file(pools={"main": pool.keys}, **sections))
        wait_until(lambda: host.pools()[0]["shares"].get("accepted", 0) >= 2, "two shares")
        practice = {"practice": {"algorithm": "decred", "url": "practice://"}}
        host.ctl("apply", "-f", fleet.fleet_file(pools=practice, **sections), "--prune", "--wait")
    host.wait_for_devices(state="mining", pool="practice")
    return host


def _record_state(fleet, folder):
    host = _earn_and_then_practise(fleet)
    host.ctl("tokens", "create", "dashboard", "--role", "read-only")
    (folder / "keys.json").write_text(json.dumps(live_keys(host), indent=1) + "\n")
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
    api = python_api.describe(python_api.offered())
    (folder / "python-api.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in api))
    image = folder / "grpc.binpb"
    subprocess.run([BUF, "build", "--exclude-source-info", "-o", image], cwd=REPOSITORY / "proto", check=True)
    with TemporaryDirectory() as scratch, closing(Fleet(Path(scratch))) as fleet:
        os.environ["HASHFLEET_WEB_LISTEN"] = "127.0.0.1:0"
        os.environ["HASHFLEET_LOCK_DIR"] = scratch
        _record_state(fleet, folder)


if __name__ == "__main__":
    if (RELEASES / VERSION).exists():
        sys.exit(f"release {VERSION} is already recorded; raise the version first")
    record(RELEASES / VERSION)
