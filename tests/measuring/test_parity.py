"""A timed run notices each way in which a device can be wrong."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hashfleet_agent.measuring import parity
from hashfleet_agent.measuring.runner import Load, Run, Runner
from hashfleet_agent.worker.loading import load_kernel
from hashfleet_agent.worker.messages import KernelConfig
from hashfleet_kernels.backends.base import Language


def measure(algorithm, distort):
    load = Load(KernelConfig(algorithm, Language.OPENCL, {}))
    kernel = load_kernel("cpu", load.config)
    searcher = kernel.searcher
    submit = searcher.submit

    def distorted(*arguments):
        launch = submit(*arguments)

        def wait():
            result = launch.wait()
            return replace(result, hits=distort(result.hits))

        return SimpleNamespace(count=launch.count, wait=wait)

    searcher.submit = distorted
    runner = Runner(load, kernel, lambda: None)
    runner.run(Run(0.05, 8))
    runner.run(Run(0.05, 8, least_hits=300))
    return runner.check()


def test_a_sound_device_has_its_least_hits_checked():
    measurement = measure("decred", list)
    assert measurement.hits_checked >= 300
    assert not measurement.parity_fault


@pytest.mark.parametrize(
    ("distort", "fault"),
    [
        (
            lambda hits: [replace(hit, nonce=bytes(a ^ 1 for a in hit.nonce)) for hit in hits],
            "hits were wrong",
        ),
        (lambda hits: [*hits, *hits[:1]], "hits were wrong"),
        (lambda hits: [hit for hit in hits if hit.position % 3 == 0], "were due"),
        (lambda hits: [], "it found 0 hits"),
    ],
    ids=["wrong", "repeated", "skipping", "silent"],
)
def test_a_faulty_device_fails(distort, fault):
    assert fault in measure("decred", distort).parity_fault


@pytest.mark.parametrize("most_for_one_process", [4000, 100])
def test_only_verified_solutions_count(monkeypatch, most_for_one_process):
    monkeypatch.setattr(parity, "_MOST_FOR_ONE_PROCESS", most_for_one_process)

    def spoil_odd_nonces(hits):
        return [replace(hit, solution=hit.solution[::-1]) if hit.position % 2 else hit for hit in hits]

    measurement = measure("equihash-48-5", spoil_odd_nonces)
    assert 0 < measurement.work < 0.75 * measurement.hits_checked
    assert measurement.window_rates[0] == pytest.approx(measurement.work / measurement.elapsed_s)
    assert "hits were wrong" in measurement.parity_fault
