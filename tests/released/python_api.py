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
# These mirror the Equihash kernels' rows and arguments, so their fields follow the device code.
DEVICE_STRUCTURES = {"hashfleet_kernels.equihash.layout:Table", "hashfleet_kernels.equihash.solver:Order"}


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


def _still_fits(old, new):
    kept, added = new[: len(old)], new[len(old) :]
    same_names = [name for name, _ in kept] == [name for name, _ in old]
    still_optional = all(now or not before for (_, before), (_, now) in zip(old, kept, strict=False))
    return same_names and still_optional and all(is_optional for _, is_optional in added)


def broken(released):
    """The names of a release's API that are gone, or that no longer take the arguments that they took."""
    today = dict(describe(released))
    return [
        name
        for name, old in released.items()
        if name not in today or not (name in DEVICE_STRUCTURES or _still_fits(old, today[name]))
    ]


if __name__ == "__main__":
    json.dump(dict(describe(offered())), sys.stdout)
