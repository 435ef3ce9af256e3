"""The agent's core: it finds the host's devices, passes orders to them, and reports on them."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from hashfleet_agent.card_loss import CardLossHandler
from hashfleet_agent.discovery.devices import DiscoveredDevice, in_order, merge
from hashfleet_agent.discovery.known_cards import KnownCards
from hashfleet_agent.discovery.probe import CPU, probe_backends
from hashfleet_agent.discovery.selection import ALL, select_devices, usable_gpus, wants_all_gpus
from hashfleet_agent.errors import NO_USABLE_GPU, AgentError
from hashfleet_agent.hardware.host import HostHardware
from hashfleet_agent.link.outbox import Outbox
from hashfleet_agent.measuring.tasks import Tasks
from hashfleet_agent.options import AgentOptions
from hashfleet_agent.recent_log import RecentLog
from hashfleet_agent.supervision.jobs import Dispatch, read_lease
from hashfleet_agent.supervision.restarts import FallbackTimer
from hashfleet_agent.supervision.supervisor import DeviceSupervisor
from hashfleet_agent.ticking import next_tick
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto import build, protocol
from hashfleet_proto.v1.agent_pb2 import ConnectRequest, ConnectResponse, DeviceEvent, Hello
from hashfleet_proto.v1.archives_pb2 import AgentBuild
from hashfleet_proto.v1.tasks_pb2 import TaskUpdate

log = logging.getLogger(__name__)

WATCH_INTERVAL_S = 0.5


class Host:
    """Holds a supervisor for each device, and serves the stream to the coordinator."""

    def __init__(self, options: AgentOptions) -> None:
        self.outbox = Outbox()
        self.supervisors: dict[str, DeviceSupervisor] = {}
        self.hardware = HostHardware(options.tuning, options.state_dir, self._note_hardware_change)
        self.has_searched = False
        self.recent_log = RecentLog()
        self._options = options
        self._known_cards = KnownCards(options.state_dir, options.devices)
        self._dispatch = Dispatch()
        self._assigned_connections: set[int] = set()
        self._sent_hello = Hello()
        self._coordinator_matches_aliases = True
        self._worker_failed = asyncio.Event()
        self._fallback_timer = FallbackTimer(options.timeouts)
        self._tasks = Tasks(self.supervisors, lambda: self._hello().devices, self.outbox, options.state_dir)
        self._card_loss: CardLossHandler | None = None
        if options.on_card_lost:
            # One more search may still find a card whose driver was only slow to load.
            grace_s = 1.5 * options.timeouts.search_again_s
            self._card_loss = CardLossHandler(
                options.on_card_lost, options.state_dir, grace_s, self._announce_loss
            )

    async def discover(self) -> None:
        """Find the devices at start. Raises BadUsage if --devices names one that the host has never had."""
        options = self._options
        devices = merge(await probe_backends(), self.hardware.cards)
        absent = self._known_cards.absent_from(devices)
        self._adopt(select_devices(in_order([*devices, *absent]), options.devices, cpu_fallback=False))
        for device in absent:
            if supervisor := self.supervisors.get(device.address):
                supervisor.rediscover(None)
        self._remember_cards()
        self.has_searched = True
        if not wants_all_gpus(options.devices):
            return
        self._adopt(select_devices(devices, ALL, cpu_fallback=options.cpu_fallback))
        for device in devices:
            if not device.backends:
                log.warning("%s (%s) cannot mine: %s", device.address, device.model, device.backend_reason)
        if usable_gpus(devices):
            return
        if CPU in self.supervisors:
            log.warning("no usable GPU was found, so the CPU mines; `hashfleet doctor` says why")
        elif options.cpu_fallback:
            raise AgentError(
                "this host has no GPU or CPU that can mine; `hashfleet doctor` says what to install"
            )
        else:
            log.warning(NO_USABLE_GPU)

    async def keep_discovering(self) -> None:
        """Search again only when a device or a backend has failed, because a search starts every driver."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._worker_failed.wait(), self._options.timeouts.search_again_s)
            if not (self._worker_failed.is_set() or self._lacks_a_device() or self._may_regain_a_backend()):
                await self.hardware.look_for(self.supervisors)
                continue
            self._worker_failed.clear()
            probe_results = await probe_backends()
            await self.hardware.look_for(device.address for device in merge(probe_results, []))
            devices = merge(probe_results, self.hardware.cards)
            by_address = {device.address: device for device in devices}
            for address, supervisor in self.supervisors.items():
                supervisor.rediscover(by_address.get(address))
            if wants_all_gpus(self._options.devices) and (new := self._new_gpus(devices)):
                self._adopt(new)
                self._remember_cards()

    async def keep_watching(self) -> None:
        """Check the workers for hangs.

        Silence is counted in checks, not seconds, so a stalled agent does not blame its workers.
        """
        while True:
            await next_tick(WATCH_INTERVAL_S)
            self._dispatch.prune(self._assigned_connections, time.monotonic())
            for supervisor in self.supervisors.values():
                supervisor.watch(WATCH_INTERVAL_S)
            if self._card_loss:
                self._review_losses(self._card_loss)

    async def stop_workers(self) -> None:
        await asyncio.gather(*(each.stop() for each in self.supervisors.values()), self._tasks.stop())

    def introduce(self) -> ConnectRequest:
        for supervisor in self.supervisors.values():
            supervisor.status.start_stream()
        self._sent_hello = self._hello()
        return ConnectRequest(hello=self._sent_hello)

    def receive(self, response: ConnectResponse) -> None:
        now = time.monotonic()
        had_trouble, self._dispatch.link_trouble = self._dispatch.link_trouble, ""
        if response.HasField("welcome"):
            self._coordinator_matches_aliases = response.welcome.matches_model_alias
        if response.welcome.newly_enrolled:
            self._drop_missing()
        for job in response.jobs:
            self._dispatch.post(job, now)
        if response.HasField("desired"):
            self._dispatch.revision = response.desired.revision
            assignments = {each.address: each for each in response.desired.assignments}
            self._assigned_connections = {each.connection for each in assignments.values()}
            for address, supervisor in self.supervisors.items():
                supervisor.assign(assignments.get(address))
        # Many messages only answer shares, which changes no device's orders.
        if response.jobs or response.HasField("desired") or response.HasField("welcome") or had_trouble:
            for supervisor in self.supervisors.values():
                supervisor.reconcile()
        for lease in sorted(response.leases, key=lambda lease: lease.id):
            if holder := self.supervisors.get(lease.address):
                holder.slot.grant(lease.worker_id, read_lease(lease))
        self.outbox.acknowledge(response.acknowledged_shares)
        self.outbox.count_verdicts(response.verdicts)
        for task in response.tasks:
            if task.read_log:
                self.outbox.add_task_update(TaskUpdate(id=task.id, log=self.recent_log.read()))
            else:
                self._tasks.receive(task)

    def report(self, *, everything: bool) -> ConnectRequest:
        writers = [supervisor.status for supervisor in self.supervisors.values()]
        request = ConnectRequest(
            statuses=[writer.take() for writer in writers if everything or writer.has_news],
            shares=self.outbox.take_shares(),
            events=self.outbox.take_events(),
            task_updates=self.outbox.take_task_updates(),
        )
        if (hello := self._hello()) != self._sent_hello:
            request.hello.CopyFrom(hello)
            self._sent_hello = hello
        return request

    def lose_coordinator(self, reason: str) -> None:
        self._tasks.cancel_all()
        self.outbox.end_stream()
        self._dispatch.end_stream(reason)
        for supervisor in self.supervisors.values():
            supervisor.assign(None)
            supervisor.reconcile()

    def _hello(self) -> Hello:
        devices = {address: each.slot.device.info() for address, each in self.supervisors.items()}
        for card in self.hardware.cards:
            if card.address in devices:
                devices[card.address].tunable.MergeFrom(card.tunable)
        if not self._coordinator_matches_aliases:
            # Send the alias as the model, because a 0.1.0 coordinator matches only the model and its profiles
            # use the alias.
            for info in devices.values():
                info.model = info.model_alias or info.model
        return Hello(
            oldest_protocol=protocol.OLDEST_PROTOCOL,
            newest_protocol=protocol.NEWEST_PROTOCOL,
            version=protocol.VERSION,
            build=AgentBuild(commit=build.commit()),
            capabilities=[
                *map(protocol.algorithm_capability, ALGORITHMS),
                protocol.TASKS_CAPABILITY,
                protocol.LOG_CAPABILITY,
                protocol.PROFIT_TUNING_CAPABILITY,
            ],
            labels=self._options.labels,
            devices=devices.values(),
        )

    def _new_gpus(self, devices: Sequence[DiscoveredDevice]) -> list[DiscoveredDevice]:
        """Return the usable GPUs that have no supervisor, under their present address or an earlier one."""
        in_use = {
            each.slot.device.worker_address for each in self.supervisors.values() if not each.is_missing
        }
        gpus = usable_gpus(devices)
        return [
            gpu for gpu in gpus if gpu.address not in self.supervisors and gpu.worker_address not in in_use
        ]

    def _adopt(self, devices: Iterable[DiscoveredDevice]) -> None:
        for device in devices:
            if device.address in self.supervisors or len(self.supervisors) == protocol.MAX_DEVICES_PER_AGENT:
                continue
            why = f", because {device.backend_reason}" if device.backend_reason else ""
            log.info("%s: %s, on %s%s", device.address, device.model, device.backends[0], why)
            hardware = self.hardware.attach(device.address)
            self.supervisors[device.address] = supervisor = DeviceSupervisor(
                device, hardware, self._options, self._dispatch, self.outbox, self._worker_failed.set
            )
            supervisor.reconcile()

    def _drop_missing(self) -> None:
        for address in [address for address, each in self.supervisors.items() if each.is_missing]:
            log.info("%s: it is no longer listed, since the agent has enrolled anew", address)
            del self.supervisors[address]
            self._remember_cards()

    def _remember_cards(self) -> None:
        self._known_cards.store(each.slot.device for each in self.supervisors.values())

    def _lacks_a_device(self) -> bool:
        return not self.supervisors or any(each.is_missing for each in self.supervisors.values())

    def _may_regain_a_backend(self) -> bool:
        """Whether to retry a driver that did not list a card. CUDA can fail like that during boot."""
        is_on_fallback = any(each.slot.device.backend_reason for each in self.supervisors.values())
        return self._fallback_timer.is_due(time.monotonic(), is_on_fallback=is_on_fallback)

    def _review_losses(self, handler: CardLossHandler) -> None:
        supervisors = self.supervisors.values()
        lost = [each.address for each in supervisors if each.is_missing or each.hardware.permit.card_lost]
        working = [each.address for each in supervisors if each.slot.ready and each.address not in lost]
        # A host is never rebooted under a user who has taken its cards.
        handler.review([] if self.hardware.is_taken else lost, working, time.monotonic())

    def _announce_loss(self, address: str, message: str) -> None:
        self.outbox.add_event(address, DeviceEvent.KIND_DEVICE_MISSING, message)

    def _note_hardware_change(self, address: str) -> None:
        if supervisor := self.supervisors.get(address):
            supervisor.reconcile()
