"""Times `coordinatorctl top` on a large fleet: from a key to its frame, and from a listing to its frame.

python benchmarks/top_refresh.py [--devices 8000]

The app runs headless and parses a serialised listing, so the times leave out the coordinator, the network
and the terminal.
"""

import argparse
import asyncio
import statistics
import time
from pathlib import Path
from random import Random
from typing import NamedTuple

from rich.text import Text
from textual.events import Key

from hashfleet.ctl.connection import Connection
from hashfleet.top.app import TopApp
from hashfleet.top.devices import LiveFleet
from hashfleet.top.remote import Remote
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1 import device_pb2
from hashfleet_proto.v1.fleet_pb2 import ListDevicesResponse, PoolView
from hashfleet_proto.v1.history_pb2 import EventView

SIZES = ((80, 24), (200, 60))
ROUNDS = 30
CARDS_A_HOST = 8
KEY_GAP_S = 0.1


class Clocks(NamedTuple):
    """On a busy machine, CPU time is the steadier of the two."""

    wall_s: float
    cpu_s: float

    @classmethod
    def now(cls) -> "Clocks":
        return cls(time.perf_counter(), time.process_time())

    def elapsed(self) -> "Clocks":
        now = self.now()
        return Clocks(now.wall_s - self.wall_s, now.cpu_s - self.cpu_s)


def listing(devices: int) -> bytes:
    random, response = Random(1), ListDevicesResponse()
    for number in range(devices):
        host, slot = divmod(number, CARDS_A_HOST)
        rate = random.uniform(1e10, 4e10)
        view = response.devices.add(agent=f"rig-{host:04}", pool="main", algorithm="decred", unit="hashes")
        view.info.address, view.info.model = f"0000:{slot + 1:02x}:00.0", "NVIDIA GeForce RTX 4090"
        view.state = device_pb2.DEVICE_STATE_MINING if number % 50 else device_pb2.DEVICE_STATE_COOLING
        view.claimed_rate, view.verified_rate, view.verified_rate_error = rate, rate, rate / 10
        view.telemetry.power_w, view.telemetry.temperature_c = (
            random.uniform(200, 400),
            random.uniform(50, 80),
        )
        view.labels["site"], view.shares["accepted"] = f"hall-{host % 4}", number
        view.detail.settings.add(key="power_limit_w", desired="400", applied="400")
    return response.SerializeToString()


class CannedRemote(Remote):
    def __init__(self, devices: int) -> None:
        super().__init__(Connection(None, None, Path()))
        self._listing = listing(devices)
        self.arrived_at = Clocks.now()

    def fleet(self, earlier: LiveFleet | None) -> LiveFleet:
        self.arrived_at = Clocks.now()
        views = list(ListDevicesResponse.FromString(self._listing).devices)
        return LiveFleet.of(
            FleetSnapshot(devices=views, pools=[PoolView(name="main", state="live")]), earlier
        )

    def events(self, limit: int) -> list[EventView]:
        return [EventView(kind="agent-joined", message="an agent joined")] * limit


class TimedApp(TopApp):
    """Notes what the table showed in each frame."""

    def __init__(self, remote: CannedRemote) -> None:
        super().__init__(remote)
        self.refreshes: list[Clocks] = []
        self._canned = remote
        self._frames = asyncio.Event()
        self._drawn: tuple[object, ...] = ()
        self._has_new_listing = self._drew_new_listing = False
        render = self.table.render

        def noting_render() -> Text:
            self._drawn = (self.table.cursor, len(self.table.rows), self.table.order)
            self._drew_new_listing |= self._has_new_listing
            self._has_new_listing = False
            return render()

        setattr(self.table, "render", noting_render)  # noqa: B010

    def show(self, fleet: LiveFleet) -> None:
        super().show(fleet)
        self._has_new_listing = True

    def post_display_hook(self) -> None:
        if self._drew_new_listing:
            self._drew_new_listing = False
            self.refreshes.append(self._canned.arrived_at.elapsed())
        self._frames.set()

    async def time_key(self, key: str) -> Clocks:
        """The key must change the cursor, the number of rows or their order."""
        await asyncio.sleep(KEY_GAP_S)
        before, began = self._drawn, Clocks.now()
        self.post_message(Key(key, key if len(key) == 1 else None))
        while self._drawn == before:
            self._frames.clear()
            await self._frames.wait()
        return began.elapsed()


async def measure(devices: int, size: tuple[int, int]) -> dict[str, list[Clocks]]:
    app = TimedApp(CannedRemote(devices))
    async with app.run_test(size=size) as pilot:
        while not app.refreshes:
            await pilot.pause(KEY_GAP_S)
        times = {
            "move": [await app.time_key(key) for key in ("down", "end", "pageup", "home") * ROUNDS],
            "sort": [await app.time_key("s") for _ in range(ROUNDS)],
        }
        await pilot.press("slash")
        times["filter"] = [await app.time_key(key) for key in ("7", "backspace") * ROUNDS]
    return times | {"refresh": app.refreshes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=8000)
    devices = parser.parse_args().devices
    for width, height in SIZES:
        for name, times in asyncio.run(measure(devices, (width, height))).items():
            wall, cpu = (
                f"median {1000 * statistics.median(each):.0f} ms, worst {1000 * max(each):.0f} ms"
                for each in zip(*times, strict=True)
            )
            print(f"{devices} devices, {width}x{height}, {name} ({len(times)} times): {wall}; CPU {cpu}")


if __name__ == "__main__":
    main()
