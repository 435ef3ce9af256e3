"""Prints, as JSON, the Python API of whichever Hashfleet is imported: each name, with its parameters."""

import importlib
import importlib.util
import inspect
import json
import pkgutil
import sys

# docs/development.md lists the same names.
EMBEDDED = {
    "hashfleet_agent.errors": ["AgentError", "BadUsage"],
    "hashfleet_agent.hardware.options": ["TuningOptions"],
    "hashfleet_agent.options": ["AgentOptions", "FleetAccess"],
    "hashfleet_agent.run": ["run_agent"],
    "hashfleet_agent.supervision.backoff": ["Patience"],
    "hashfleet_coordinator.coordinator": ["run_coordinator"],
    "hashfleet_coordinator.errors": ["BadInput", "CoordinatorError"],
    "hashfleet_coordinator.fleetfile.configuration": ["Configuration"],
    "hashfleet_coordinator.fleetfile.loading": ["FleetFile", "read_fleet_file", "receive_fleet_file"],
    "hashfleet_coordinator.history.retention_limits": ["Retention"],
    "hashfleet_coordinator.options": ["CoordinatorOptions"],
    "hashfleet_coordinator.pools.config": ["PoolConfig", "practice_pool"],
    "hashfleet_coordinator.profiles.startup": ["StartupConfiguration"],
}
WHOLE_PACKAGES = ("hashfleet_kernels", "hashfleet_proto")


def parameters(value):
    """Each parameter's name, and whether a caller may leave it out."""
    try:
        listed = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    optional = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    return [[each.name, each.default is not each.empty or each.kind in optional] for each in listed]


def offered():
    """The names of the API, as MODULE:NAME."""
    yield from (f"{module}:{name}" for module, names in EMBEDDED.items() for name in names)
    for package in WHOLE_PACKAGES:
        for found in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if "_pb2" in found.name or (
                found.name.endswith(".cuda") and not importlib.util.find_spec("cupy")
            ):
                continue
            for name, value in vars(importlib.import_module(found.name)).items():
                if (
                    not name.startswith("_")
                    and callable(value)
                    and getattr(value, "__module__", "") == found.name
                ):
                    yield f"{found.name}:{name}"


def describe(names):
    for name in names:
        try:
            yield name, parameters(pkgutil.resolve_name(name))
        except (ImportError, AttributeError):
            continue


if __name__ == "__main__":
    json.dump(dict(describe(offered())), sys.stdout)
