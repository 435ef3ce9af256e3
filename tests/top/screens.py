"""Made-up fleets for `top`, and reading its screen."""

from pathlib import Path

from hashfleet.ctl.connection import Connection
from hashfleet.top.devices import LiveFleet
from hashfleet.top.remote import Remote
from hashfleet_coordinator.queries.diagnosis import diagnose
from hashfleet_coordinator.queries.snapshot import FleetSnapshot
from hashfleet_proto.v1.device_pb2 import DeviceInfo, DeviceState
from hashfleet_proto.v1.fleet_pb2 import DeviceView, PoolView
from tests.support.waiting import eventually

QUICK_REFRESH_S = 0.2


def device(agent, rate=1e9, state="MINING", **fields):
    usual = {"info": DeviceInfo(address="cpu"), "pool": "main", "algorithm": "decred", "unit": "hashes"}
    return DeviceView(
        agent=agent, claimed_rate=rate, state=DeviceState.Value(f"DEVICE_STATE_{state}"), **usual | fields
    )


def pool(name="main", **fields):
    return PoolView(name=name, **{"state": "live", "unit": "hashes"} | fields)


def live_fleet(devices, pools=(), earlier=None):
    return LiveFleet.of(diagnose(FleetSnapshot(devices=devices, pools=pools)), earlier)


class MadeUpRemote(Remote):
    def __init__(self, devices, pools=None, events=()):
        super().__init__(Connection(None, None, Path()))
        self.devices, self.pools, self._events = devices, pools or [pool()], list(events)
        self.paused = []

    def fleet(self, earlier):
        return live_fleet(self.devices, self.pools, earlier)

    def events(self, limit):
        return self._events[:limit]

    def pause(self, device):
        self.paused.append(device)
        return "paused"


def screen_of(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def shown(app, words):
    """Wait until the screen has these words, on one line or wrapped, and return it."""

    def with_words():
        screen = screen_of(app)
        return words in " ".join(screen.split()) and screen

    try:
        return await eventually(with_words, f'"{words}" on the screen')
    except AssertionError:
        print(screen_of(app))
        raise
