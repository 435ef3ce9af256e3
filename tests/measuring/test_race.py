"""The race between a kernel's forms, on a stand-in for the measuring process whose speeds a test sets."""

import asyncio
import os
import time
from dataclasses import replace

import pytest

from hashfleet.ctl.profiles_explain import _race_rows
from hashfleet.ctl.tune import Goal, tune_order
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.measuring import compiling
from hashfleet_agent.measuring import race as racing
from hashfleet_agent.measuring.process import Crashed, Hindered, MeasuringError, MeasuringProcess
from hashfleet_agent.measuring.race import DOUBTFUL_RESULT_S, RaceRecord, run_race, with_winner
from hashfleet_agent.measuring.runner import Load, Speed
from hashfleet_agent.measuring.search import Score, Search
from hashfleet_agent.measuring.space import space_for
from hashfleet_agent.measuring.tuning import leads_to_any
from hashfleet_agent.supervision.racing import RaceScheduler
from hashfleet_agent.supervision.tallies import RateMeter
from hashfleet_agent.worker.loading import load_kernel, open_at
from hashfleet_agent.worker.messages import KernelConfig, Progress, Tally
from hashfleet_kernels.backends.base import Language
from hashfleet_kernels.equihash.plan import typical_cuda_card
from hashfleet_kernels.knobs import check_knobs
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan
from hashfleet_proto.v1.device_pb2 import Race
from hashfleet_proto.v1.fleet_pb2 import DeviceView
from hashfleet_proto.v1.settings_pb2 import Settings
from hashfleet_proto.v1.tasks_pb2 import Measurement

CARD = DiscoveredDevice("0000:01:00.0", "", "RTX", "nvidia", "570", 2**33, (Language.CUDA,), "")
CONFIG = KernelConfig("quantus", Language.CUDA, {})
HANGS = "hangs"


class StandInProcess:
    """`outcomes` has a speed, an error or HANGS for each value of tensor_cores.

    A list has one of those for each time that the value is loaded.
    """

    def __init__(self, *outcomes, **changes):
        self.device, self.outcomes = replace(CARD, **changes), outcomes
        self.loaded, self.knobs, self._outcome = [], [], None

    async def list_candidates(self, config):
        return [{"tensor_cores": number} for number in range(len(self.outcomes))]

    async def compile_ahead(self, configs):
        pass

    async def load(self, load):
        self.loaded.append(load.config.knobs["tensor_cores"])
        self.knobs.append(load.config.knobs)
        outcome = self.outcomes[self.loaded[-1]]
        self._outcome = outcome = outcome.pop(0) if isinstance(outcome, list) else outcome
        await asyncio.sleep(3600 if outcome is HANGS else 0)
        if isinstance(outcome, Exception):
            raise outcome

    async def run(self, run):
        return Speed(self._outcome, {"tensor_cores": self.loaded[-1], "group_size": 128})


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(racing, "cache_folder", lambda: tmp_path)


async def winner(process, config=CONFIG, **options):
    return with_winner(config, await run_race(process, config, **options)).raced_knobs.get("tensor_cores")


async def test_the_winner_is_kept_by_model_driver_and_source(monkeypatch):
    assert await winner(StandInProcess(1, 3, 2)) == 1
    assert await winner(StandInProcess(3, 1, 2, address="0000:02:00.0")) == 1
    assert await winner(StandInProcess(3, 1, 2, model="another")) == 0
    assert await winner(StandInProcess(3, 1, 2, driver="newer")) == 0
    monkeypatch.setattr(racing, "_source_digest", lambda algorithm: "changed")
    assert await winner(StandInProcess(1, 2, 3)) == 2


async def test_identical_cards_race_once_and_the_cpu_never():
    processes = [StandInProcess(1, 2), StandInProcess(2, 1), StandInProcess(2, 1, address="cpu")]
    assert await asyncio.gather(*map(winner, processes)) == [1, 1, None]
    assert [process.loaded for process in processes] == [[0, 1, 1, 0], [], []]


@pytest.mark.parametrize("damage", [b"\xff\x00", b"", b"[1]", b'{"entries": 5}'])
async def test_a_damaged_record_costs_only_another_race(damage):
    await winner(StandInProcess(1, 2))
    RaceRecord(CARD, CONFIG).path.write_bytes(damage)
    assert await winner(StandInProcess(2, 1)) == 0


async def test_a_candidate_that_fails_loses_and_explain_says_why():
    race = await run_race(
        StandInProcess(90, MeasuringError("self-test failed"), Crashed("signal 11"), 100), CONFIG
    )
    rows = _race_rows(DeviceView(detail={"race": race}))
    assert [(row["knobs"]["tensor_cores"], row["result"]) for row in rows] == [
        (3, "won"),
        (0, "-10.0%"),
        (1, "self-test failed"),
        (2, "signal 11"),
    ]


async def test_only_a_crash_outlasts_a_race_that_nothing_finished():
    assert await winner(StandInProcess(Crashed("signal 11"), MeasuringError("no memory"))) is None
    again = StandInProcess(2, 1)
    assert (await winner(again), again.loaded) == (1, [1])


@pytest.mark.parametrize(("ending", "loaded"), [("reboot", [0]), ("kill", [0, 1]), ("cancel", [0, 1])])
async def test_a_candidate_is_blamed_for_taking_the_host_down_but_not_for_an_interruption(ending, loaded):
    process, path = StandInProcess(1, HANGS), RaceRecord(CARD, CONFIG).path
    running = asyncio.create_task(run_race(process, CONFIG))
    while len(process.loaded) < 2:
        await asyncio.sleep(0)
    while_running = path.read_bytes()
    running.cancel()
    await asyncio.wait([running])
    if ending != "cancel":
        path.write_bytes(while_running)
    if ending == "reboot":
        os.utime(path, (0, 0))
    again = StandInProcess(1, 2)
    await run_race(again, CONFIG)
    assert sorted(set(again.loaded)) == loaded


async def test_a_race_ends_at_its_time_limit_with_the_best_so_far():
    assert await winner(StandInProcess(1, 2, HANGS, 9), limit_s=0.5) == 1
    assert RaceRecord(CARD, CONFIG).read().is_finished


def age_the_record():
    record = RaceRecord(CARD, CONFIG)
    race = record.read()
    race.finished_at_s -= DOUBTFUL_RESULT_S
    record.write(race)


@pytest.mark.parametrize(
    ("outcomes", "for_now", "in_the_end"),
    [
        (([100, 99], [110, 108]), 1, 1),
        (([100, 100], [50, 60]), 0, 2),
        (([100, 100], [50, 110]), 1, 2),
        ((100, Hindered("the memory is taken")), 0, 2),
    ],
    ids=["undisturbed", "slowed twice", "slowed once", "no memory"],
)
async def test_a_disturbed_race_serves_for_some_hours_and_is_then_run_again(outcomes, for_now, in_the_end):
    assert await winner(StandInProcess(*outcomes)) == for_now
    assert await winner(StandInProcess(1, 2, 3)) == for_now
    age_the_record()
    assert await winner(StandInProcess(1, 2, 3)) == in_the_end
    age_the_record()
    assert await winner(StandInProcess(3, 2, 1)) == in_the_end


async def test_a_second_race_times_what_was_left_out_but_nothing_that_crashed_failed_or_hung():
    first = StandInProcess(1, Crashed("signal 11"), MeasuringError("self-test failed"), HANGS, 2)
    assert await winner(first, limit_s=0.5) == 0
    age_the_record()
    again = StandInProcess(1, 9, 9, 9, 2)
    assert (await winner(again), set(again.loaded)) == (4, {0, 4})


async def test_a_race_that_was_slowed_throughout_is_doubted_once_the_winner_mines_faster():
    await winner(StandInProcess(50, 60))
    age_the_record()
    scheduler, meter = RaceScheduler(delay_s=600, on_change=lambda: None), RateMeter(60)
    slower, best = (dict(entry.knobs) for entry in scheduler.result(CARD, CONFIG).entries)

    def is_due_after(mining_s, rate, knobs):
        meter.add(Progress(1, 0, True, Tally(positions=mining_s * rate, mining_s=mining_s), 0))
        scheduler.note_rate(CARD, CONFIG, knobs, meter.positions_per_s)
        return scheduler.is_due(CONFIG, time.monotonic())

    assert not is_due_after(1, 120, best), "one second is too little to judge by"
    assert not is_due_after(10, 63, best)
    assert not is_due_after(10, 120, slower), "a profile's own knobs say nothing of the race"
    assert is_due_after(10, 120, best)
    assert await winner(StandInProcess(130, 120)) == 0


async def test_one_cards_profile_does_not_shape_the_race_of_its_model():
    process = StandInProcess(1, 2)
    await winner(process, replace(CONFIG, knobs={"group_size": 32, "reserve_memory_mb": 9}))
    assert process.knobs[0] == {"tensor_cores": 0, "reserve_memory_mb": 9}


async def test_a_bench_loads_the_winner_even_if_the_race_ended_with_the_defaults():
    process = MeasuringProcess(replace(CARD, address="cpu", backends=(Language.OPENCL,)))
    defaults = KernelConfig("decred", Language.OPENCL, {})
    won = replace(defaults, raced_knobs={"nonces_per_thread": 9})
    try:
        assert [await process.load(Load(each)) for each in (defaults, won, won)] == [True, True, False]
    finally:
        await process.close()


def test_a_tune_knows_a_crashed_form_when_only_some_of_its_knobs_would_change():
    crashed = [{}, {"tensor_cores": 1, "group_size": 64}]
    present = {"tensor_cores": 1, "group_size": 128}
    assert leads_to_any({"knobs.group_size": 64}, present, crashed)
    assert not leads_to_any({"knobs.group_size": 64, "knobs.tensor_cores": 0}, present, crashed)
    assert not leads_to_any({"power_limit_w": 200}, crashed[1], crashed)


async def test_a_profile_that_sets_every_raced_knob_needs_no_race():
    pinned = StandInProcess(1, 2)
    assert await winner(pinned, replace(CONFIG, knobs={"tensor_cores": 0})) is None
    assert not pinned.loaded
    assert await winner(StandInProcess(1, 2)) == 1


def test_a_failover_postpones_the_race():
    scheduler = RaceScheduler(delay_s=600, on_change=lambda: None)
    assert scheduler.is_due(CONFIG, now=5)
    scheduler.postpone(now=5)
    assert [scheduler.is_due(CONFIG, now) for now in (5, 604, 605)] == [False, False, True]


def test_a_profile_overrides_the_winner_and_a_winner_that_does_not_load_is_dropped():
    def knobs_with(raced):
        config = KernelConfig("decred", Language.OPENCL, {"nonces_per_thread": 5}, raced)
        return load_kernel("cpu", config).searcher.knobs

    assert knobs_with({"group_size": 64, "nonces_per_thread": 9}).items() >= {
        ("group_size", 64),
        ("nonces_per_thread", 5),
    }
    assert knobs_with({"group_size": 4096}).items() >= {("group_size", 32), ("nonces_per_thread", 5)}


@pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)
def test_every_candidate_is_one_that_a_profile_could_set(algorithm):
    for capability in (75, 86, 90):
        candidates = load_plan(algorithm).race_candidates(typical_cuda_card(capability))
        assert 1 <= len(candidates) <= 8
        for candidate in candidates:
            check_knobs(algorithm.knobs, candidate)


async def test_a_tune_revisits_the_race_even_where_knobs_gain_only_together():
    present, better = {"tensor_cores": 0, "group_size": 128}, {"tensor_cores": 1, "group_size": 64}
    race = Race(entries=[{"candidate": knobs, "knobs": knobs, "rate": 1} for knobs in (present, better)])
    first = Measurement(launch_ms=200, knobs=present)
    space = space_for(tune_order(Goal.SPEED), ALGORITHMS["quantus"], Settings(), {}, first, race)
    assert space.choices.keys() == {"knobs.tensor_cores", "knobs.group_size"}
    best = {f"knobs.{name}": value for name, value in better.items()}

    async def trial(changes):
        return Score(2 if changes == best else 0.5 if changes else 1)

    assert (await Search(space, 2, trial).run()).changes == best


def test_all_that_a_candidate_needs_is_compiled_ahead_and_only_once(monkeypatch):
    device, compiled = open_at("cpu", Language.OPENCL), []
    monkeypatch.setattr(compiling, "open_at", lambda address, backend: device)
    monkeypatch.setattr(device, "compile", lambda source: compiled.append((source.text, source.options())))
    too_large, first, second = (
        KernelConfig("equihash-48-5", Language.OPENCL, knobs)
        for knobs in ({"reserve_memory_mb": 2**40}, {"headroom": 4}, {"headroom": 8})
    )
    compiler = compiling.BackgroundCompiler()
    compiler.start("cpu", [too_large, first, second])
    for config in (too_large, first, second):
        compiler.wait_for(config)
    compiler.close()
    assert len(compiled) == len(set(compiled))

    real = open_at("cpu", Language.OPENCL)
    compile_really, needed = real.compile, set()
    monkeypatch.setattr(real, "compile", lambda it: needed.add((it.text, it.options())) or compile_really(it))
    load_plan(ALGORITHMS[first.algorithm]).open(real, first.knobs).close()
    assert set() < needed < set(compiled)
