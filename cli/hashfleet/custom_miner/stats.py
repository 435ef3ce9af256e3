"""Prints the cards' rates, heat and shares as Hive OS or mmpOS reads them.

    python -m hashfleet.custom_miner.stats hive|mmpos

The OS runs this every few seconds on a weak processor, so it imports as little as it can.
"""

import json
import os
import sys
from collections.abc import Sequence
from typing import Literal

from hashfleet_agent.errors import AgentError
from hashfleet_agent.local.client import ask_agents
from hashfleet_proto.v1.local_pb2 import LocalDevice, LocalReply, LocalRequest

# A node never answers, so a share that was submitted to a node counts as accepted.
_VERDICTS = {
    "accepted": ("accepted", "submitted"),
    "invalid": ("invalid",),
    "rejected": ("rejected", "stale", "duplicate"),
}


def _shares(devices: Sequence[LocalDevice]) -> dict[str, list[int]]:
    return {
        kind: [sum(device.shares.get(verdict, 0) for verdict in verdicts) for device in devices]
        for kind, verdicts in _VERDICTS.items()
    }


def _bus_number(device: LocalDevice) -> int | None:
    """Return 10 for 0000:0a:00.0, and None for the CPU."""
    parts = device.address.split(":")
    return int(parts[1], 16) if len(parts) == 3 else None


def _reading(device: LocalDevice, sensor: Literal["temperature_c", "fan_percent"]) -> int | None:
    return round(getattr(device.telemetry, sensor)) if device.telemetry.HasField(sensor) else None


def hive_stats(reply: LocalReply) -> str:
    """Return two lines: the values of Hive's `khs` and `stats`."""
    devices = reply.devices
    totals = {kind: sum(counts) for kind, counts in _shares(devices).items()}
    stats = {
        "hs": [round(device.rate, 2) for device in devices],
        "hs_units": "hs",
        "temp": [_reading(device, "temperature_c") for device in devices],
        "fan": [_reading(device, "fan_percent") for device in devices],
        "bus_numbers": [_bus_number(device) for device in devices],
        "ar": [totals["accepted"], totals["rejected"] + totals["invalid"]],
        "uptime": int(reply.uptime_s),
        "ver": reply.version,
        "algo": next((device.algorithm for device in devices if device.algorithm), ""),
    }
    return f"{sum(device.rate for device in devices) / 1000:.6f}\n{json.dumps(stats)}"


def mmpos_stats(reply: LocalReply) -> str:
    # mmpOS wants the CPU before the cards.
    devices = sorted(reply.devices, key=lambda device: _bus_number(device) is not None)
    shares = _shares(devices)
    stats = {
        "busid": ["cpu" if (bus := _bus_number(device)) is None else bus for device in devices],
        "hash": [round(device.rate, 2) for device in devices],
        "units": "hs",
        "air": [str(sum(shares[kind])) for kind in ("accepted", "invalid", "rejected")],
        "shares": shares,
        "miner_name": "hashfleet",
        "miner_version": reply.version,
    }
    return json.dumps(stats)


def main(system: str) -> None:
    try:
        agents = ask_agents(LocalRequest())
    except AgentError as error:
        sys.exit(f"error: {error}")
    # Show only agents that run as root or as this user, since those are the users that the OS starts its
    # miner as.
    reply = next((agent.reply for agent in agents if agent.uid in (0, os.geteuid())), None)
    if reply is None:
        sys.exit("error: Hashfleet is not running")
    print(hive_stats(reply) if system == "hive" else mmpos_stats(reply))


if __name__ == "__main__":
    main(*sys.argv[1:])
