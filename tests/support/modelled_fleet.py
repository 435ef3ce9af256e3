"""Modelled cards that follow a real `Steering`, in place of a core and its agents."""

import asyncio
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from hashfleet_coordinator.config.applying import Application
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.config.live import LiveState
from hashfleet_coordinator.config.steering import Steering
from hashfleet_coordinator.config.store import Store
from hashfleet_coordinator.mining.policy import DeviceFacts, Directive
from hashfleet_coordinator.options import StartupConfiguration
from hashfleet_coordinator.rollouts.judging import TrialResult
from hashfleet_proto.protocol import LEAST_TRIAL_HITS
from hashfleet_proto.v1 import device_pb2 as pb
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.settings_pb2 import SettingStatus
from tests.support.modelled_card import ModelledCard

ALGORITHM = "decred"


def fleet_file(text, name="fleet.yaml"):
    return receive_fleet_file(text.encode(), name, {})


@dataclass
class ModelledDevice:
    agent: str
    card: ModelledCard
    labels: dict = field(default_factory=dict)
    is_online: bool = True
    # What its coordinator wants, and what its agent has done so far.
    wanted: Directive | None = None
    taken: Directive | None = None
    history: list = field(default_factory=list)

    @property
    def facts(self):
        return DeviceFacts(self.agent, self.card.info, self.labels)

    @property
    def is_mining(self):
        if self.taken is None or self.taken.pause_reason or self.card.crashes:
            return False
        return not (self.taken.settings.power_limit_required and "power_limit_w" in self.card.refusals())

    def follow(self, policy):
        self.wanted = policy.directive_for(self.facts, ALGORITHM)

    def catch_up(self):
        self.taken, self.card.settings = self.wanted, self.wanted.settings
        self.history.append(self.card.settings)

    def view(self):
        state = pb.DEVICE_STATE_MINING if self.is_mining else pb.DEVICE_STATE_PAUSED
        state = pb.DEVICE_STATE_FAILED if self.card.crashes else state
        duty = (self.card.settings.duty_cycle_percent or 100) / 100
        statuses = [SettingStatus(key=key, refusal=why) for key, why in self.card.refusals().items()]
        return DeviceView(
            agent=self.agent,
            info=self.card.info,
            labels=self.labels,
            state=state if self.is_online else pb.DEVICE_STATE_OFFLINE,
            algorithm=ALGORITHM,
            claimed_rate=self.card.measured_rate() * duty * self.is_mining,
            telemetry=self.card.telemetry(),
            revision=self.wanted.revision if self.wanted else 0,
            settings_current=self.wanted is not None and self.wanted == self.taken,
            detail=pb.DeviceDetail(settings=statuses),
        )


class ModelledFleet:
    def __init__(self, agents=2, cards=2):
        devices = [
            ModelledDevice(f"rig{agent}", ModelledCard(f"0000:0{card}:00.0", seed=agent * cards + card))
            for agent in range(agents)
            for card in range(cards)
        ]
        self.devices = {device.facts.name: device for device in devices}
        self.events = []
        self.policies = []
        self.pools = {}

    async def list_devices(self, *, agent="", with_worker_log=False):
        return [device.view() for device in self.devices.values() if agent in ("", device.agent)]

    async def trial(self, names):
        cards = {name: self.devices[name].card for name in names}
        return {
            name: TrialResult(
                card.measured_rate(), LEAST_TRIAL_HITS, card.wrong_among(LEAST_TRIAL_HITS), card.crashes
            )
            for name, card in cards.items()
        }

    def on_change(self, pools, policy):
        self.pools = pools
        self.policies.append(policy)
        for device in self.devices.values():
            device.follow(policy)
            device.catch_up()

    def paused(self):
        return {name for name, device in self.devices.items() if device.taken.pause_reason}

    async def started(self, database, startup, origin="", *, is_leader=True, worth=dict):
        live = LiveState(Store(database), startup.practice, self.events.append, self.on_change)
        steering = Steering(live, self.list_devices, lambda: is_leader, self.trial, worth)
        await steering.start(startup, origin)
        return steering

    @asynccontextmanager
    async def steered(self, database, startup=None, **options):
        """One run of a coordinator."""
        steering = await self.started(database, startup or StartupConfiguration(), **options)
        running = asyncio.create_task(steering.run(interval_s=0.01))
        try:
            yield steering
        finally:
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running


async def apply(steering, text, actor="alice", name="fleet.yaml", **options):
    return await steering.apply(Application(fleet_file(text, name), actor, **options))
