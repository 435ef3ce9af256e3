"""The race that finds a card's fastest form of a kernel, and the record that keeps its result.

An algorithm's plan lists a few knob sets. Each is loaded in a measuring process, self-tested and timed. The
result is kept in the kernel cache, by model, driver and source, so identical cards in a host race once.

Other work on the card can spoil a race. A result that shows signs of this has a `doubt`: the card mines with
its winner, and the race is run again some hours later.
"""

import asyncio
import fcntl
import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from google.protobuf import json_format

from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.discovery.probe import CPU
from hashfleet_agent.link.outbox import clipped
from hashfleet_agent.measuring.process import Crashed, Hindered, MeasuringError, MeasuringProcess
from hashfleet_agent.measuring.runner import Load, Run
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.backends.cache import cache_folder
from hashfleet_kernels.knobs import KnobValues
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.pipeline import DEFAULT_LAUNCH_MS
from hashfleet_proto.state_files import write_durably
from hashfleet_proto.v1.device_pb2 import Race, RaceEntry

log = logging.getLogger(__name__)

RACE_LIMIT_S = 20.0
_WARM_UP_S = 0.15
_TIMING_S = 0.3
# A doubtful result is used for this long. A card that is always disturbed thus spends under 0.1% on races.
DOUBTFUL_RESULT_S = 6 * 3600.0
# A candidate's two timings may differ by this factor, since a card slows by a few percent as it warms.
_STEADY_FACTOR = 1.05
# A winner that mines faster than it raced, by this factor, did not have the whole card in the race.
_OUTRUN_FACTOR = 1.15
# This knob protects other programs, so it is the only one of a profile's that holds during a race.
_RESERVE_KNOB = "reserve_memory_mb"
_LOCK_POLL_S = 0.1
_RUNNING = "it is running"
_OUT_OF_TIME = "the race ran out of time"


@cache
def _source_digest(algorithm: str) -> str:
    """Return a digest of the algorithm's folder, which holds its device code and its candidates."""
    spec = find_spec(ALGORITHMS[algorithm].plan_module)
    assert spec
    assert spec.origin
    files = [path for path in Path(spec.origin).parent.rglob("*.*") if "__pycache__" not in path.parts]
    return sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()


def winner(race: Race) -> RaceEntry | None:
    return max((entry for entry in race.entries if entry.rate), key=lambda entry: entry.rate, default=None)


def needs_running(race: Race) -> bool:
    """Return whether a race has no result, or a doubtful one that has been used for long enough."""
    # A rig's clock may have been wrong in either direction when the race was run.
    is_old = abs(time.time() - race.finished_at_s) >= DOUBTFUL_RESULT_S
    return not race.is_finished or bool(race.doubt and is_old)


def is_outrun(race: Race, knobs: KnobValues, rate: float) -> bool:
    """Return whether the race's winner, if it has these knobs, is far faster at `rate` than in the race."""
    best = winner(race)
    return best is not None and rate > _OUTRUN_FACTOR * best.rate and dict(best.knobs) == knobs


def _is_barred(entry: RaceEntry) -> bool:
    return entry.crashed or entry.is_ruled_out


class RaceRecord:
    """The file that holds one race: of an algorithm, on a backend, on one kind of card."""

    def __init__(self, device: DiscoveredDevice, config: KernelConfig) -> None:
        self._is_cpu = device.address == CPU
        self._algorithm = config.algorithm
        # One model can come with two sizes of memory.
        self._card = (device.model, round(device.memory_bytes / 2**30), device.driver, str(config.backend))

    @property
    def path(self) -> Path:
        key = sha256(repr((self._card, _source_digest(self._algorithm))).encode()).hexdigest()
        return cache_folder() / f"race-{self._algorithm}-{key[:32]}.json"

    def read(self) -> Race:
        """Return the race so far. A missing or damaged file only costs another race."""
        if self._is_cpu:
            return Race(is_finished=True)
        try:
            return json_format.Parse(self.path.read_bytes(), Race())
        except (OSError, ValueError, json_format.ParseError):
            return Race()

    def barred(self) -> list[RaceEntry]:
        """Return the candidates that the next race must not try. The rest of the last race is discarded."""
        entries = self.read().entries
        for entry in entries:
            # If the host has not rebooted since, the racing program was killed from outside, and the
            # candidate is not to blame.
            if entry.failure == _RUNNING and self._is_older_than_boot():
                entry.failure, entry.crashed = "the host went down while it ran", True
        return [entry for entry in entries if _is_barred(entry)]

    def _is_older_than_boot(self) -> bool:
        with suppress(OSError):
            return self.path.stat().st_mtime < time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return False

    def write(self, race: Race) -> None:
        try:
            write_durably(self.path, json_format.MessageToJson(race))
        except OSError as error:
            log.warning("cannot keep the result of a race in %s: %s", self.path, error.strerror)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Wait while another card runs this race, though no longer than a race may take."""
        with ExitStack() as held:
            with suppress(OSError):
                # TimeoutError is an OSError too.
                lock = held.enter_context(self.path.with_suffix(".lock").open("ab"))
                async with asyncio.timeout(RACE_LIMIT_S + 2):
                    while not _try_lock(lock.fileno()):
                        await asyncio.sleep(_LOCK_POLL_S)
            yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def with_winner(config: KernelConfig, race: Race) -> KernelConfig:
    """Return `config` with the winner's knobs added. Its own knobs take precedence."""
    best = winner(race)
    return replace(config, raced_knobs=dict(best.candidate) if best else {})


async def run_race(process: MeasuringProcess, config: KernelConfig, limit_s: float = RACE_LIMIT_S) -> Race:
    """Return the race of `process`'s device, running it first unless an identical card has done so.

    The race stays unfinished if `config` leaves it nothing to choose, or if no candidate could be loaded.
    """
    record = RaceRecord(process.device, config)
    if not needs_running(race := record.read()):
        return race
    async with record.locked():
        if not needs_running(race := record.read()):
            return race
        race = Race(entries=record.barred())
        racer = _Racer(process, config, record, race)
        try:
            async with asyncio.timeout(limit_s):
                is_finished = await racer.run()
        except TimeoutError:
            is_finished = True
            racer.note_time_out()
        except MeasuringError as error:
            is_finished = False
            log.debug("%s cannot race: %s", process.device.address, error)
        if is_finished:
            racer.finish()
        record.write(race)
    return race


class _Racer:
    """Times candidates, and enters them in `race`."""

    def __init__(
        self, process: MeasuringProcess, config: KernelConfig, record: RaceRecord, race: Race
    ) -> None:
        self._process = process
        self._config = replace(config, raced_knobs={})
        self._record = record
        self._race = race
        self._entries: list[RaceEntry] = []
        self._running: RaceEntry | None = None
        # The candidates that did not load for a reason of their own.
        self._faulty: list[RaceEntry] = []

    async def run(self) -> bool:
        """Return whether the result is worth keeping."""
        candidates = await self._process.list_candidates(self._config)
        if len(candidates) < 2:
            return True
        if all(name in self._config.knobs for candidate in candidates for name in candidate):
            return False
        log.info(
            "%s: racing forms of %s to find the fastest", self._process.device.address, self._config.algorithm
        )
        self._entries = entries = self._enter(candidates)
        if entries:
            await self._process.compile_ahead([self._config_of(entry) for entry in entries])
        for entry in entries:
            entry.rate = await self._time(entry)
        # The second round goes in reverse order, since a card slows as it warms.
        if len(timed := [entry for entry in entries if entry.rate]) > 1:
            for entry in reversed(timed):
                await self._time_again(entry)
        return any(entry.rate for entry in entries)

    def note_time_out(self) -> None:
        untimed = [entry for entry in self._entries if entry.failure == _OUT_OF_TIME]
        if untimed or not self._entries:
            self._race.doubt = _OUT_OF_TIME
        # The running candidate may have hung the card. The first candidate is the default form, which is
        # mined with in any case, and must not lose later races because it was once slow to compile.
        if self._running and self._running in untimed and self._running is not self._entries[0]:
            self._faulty.append(self._running)

    def finish(self) -> None:
        self._race.is_finished, self._race.finished_at_s = True, time.time()
        for entry in self._faulty:
            entry.is_ruled_out = True

    def _enter(self, candidates: Sequence[KnobValues]) -> list[RaceEntry]:
        barred = [dict(entry.candidate) for entry in self._race.entries]
        return [
            self._race.entries.add(candidate=candidate, failure=_OUT_OF_TIME)
            for candidate in candidates
            if candidate not in barred
        ]

    def _config_of(self, entry: RaceEntry) -> KernelConfig:
        """Leave out the knobs of this card's profile, since the result serves every card of its model."""
        reserve = {name: value for name, value in self._config.knobs.items() if name == _RESERVE_KNOB}
        return replace(self._config, knobs={**reserve, **entry.candidate})

    async def _time_again(self, entry: RaceEntry) -> None:
        first = entry.rate
        if not (second := await self._time(entry)):
            return
        slower, faster = sorted((first, second))
        if faster > _STEADY_FACTOR * slower:
            # Other work only ever slows a candidate, so the faster timing is nearer the truth.
            entry.rate, self._race.doubt = faster, "the card's speed changed during the race"
        else:
            entry.rate = (first + second) / 2

    async def _time(self, entry: RaceEntry) -> float:
        """Return a candidate's rate, or 0 after noting in `entry` why it has none."""
        self._running = entry
        try:
            with self._recorded_as_running(entry):
                await self._process.load(Load(self._config_of(entry)))
                await self._process.run(Run(_WARM_UP_S, DEFAULT_LAUNCH_MS))
                speed = await self._process.run(Run(_TIMING_S, DEFAULT_LAUNCH_MS))
        except MeasuringError as error:
            entry.rate, entry.failure, entry.crashed = 0.0, clipped(str(error)), isinstance(error, Crashed)
            if isinstance(error, Hindered):
                self._race.doubt = "a form could not be timed, through no fault of its own"
            elif not entry.crashed:
                self._faulty.append(entry)
            self._record.write(self._race)
            return 0.0
        entry.failure = ""
        entry.knobs.update(speed.knobs)
        # Positions are timed, since the solutions in a few nonces vary by chance.
        return speed.positions_per_s * ALGORITHMS[self._config.algorithm].work_per_position

    @contextmanager
    def _recorded_as_running(self, entry: RaceEntry) -> Iterator[None]:
        """Record that `entry` is running, since a hang can take the whole host with it."""
        running = RaceEntry(candidate=entry.candidate, failure=_RUNNING)
        self._record.write(Race(entries=[*filter(_is_barred, self._race.entries), running]))
        try:
            yield
        finally:
            self._record.write(self._race)
