"""A program written for 0.1.0. It embeds a coordinator and an agent, and runs until it is interrupted."""

import asyncio
import signal
import sys
from contextlib import nullcontext
from pathlib import Path

from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.options import AgentOptions, FleetAccess
from hashfleet_agent.run import run_agent
from hashfleet_agent.supervision.backoff import Patience
from hashfleet_coordinator.coordinator import run_coordinator
from hashfleet_coordinator.fleetfile.loading import read_fleet_file
from hashfleet_coordinator.history.retention_limits import Retention
from hashfleet_coordinator.options import CoordinatorOptions
from hashfleet_coordinator.profiles.startup import StartupConfiguration
from hashfleet_proto.channels import Address


async def main(state_dir, fleet_file):
    stop, any_port = asyncio.Event(), Address("127.0.0.1", 0)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    options = CoordinatorOptions(state_dir, any_port, any_port, retention=Retention(rows=1000))
    agent = AgentOptions(state_dir, "embedded", devices="cpu", tuning=TuningOptions(), patience=Patience(2))
    async with run_coordinator(options, StartupConfiguration(read_fleet_file(fleet_file))) as coordinator:
        access = FleetAccess([coordinator.address], coordinator.credentials.join_token)
        await run_agent(agent, nullcontext(access), stop)


if __name__ == "__main__":
    asyncio.run(main(*map(Path, sys.argv[1:])))
