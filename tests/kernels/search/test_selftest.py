"""The self-test catches each way in which a real searcher can be made to go wrong."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hashfleet_kernels.backends.base import DeviceError
from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.decred import BLAKE3
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test
from tests.support.cpu_device import cpu_info


@pytest.fixture(scope="module")
def searcher():
    opened = load_plan(BLAKE3).open(open_device(cpu_info()), {})
    yield opened
    opened.close()


def altered(searcher, alter_hits=list, most=1 << 31):
    def submit(work, first, count, target):
        launch = searcher.submit(work, first, min(count, most), target)
        result = launch.wait()
        return SimpleNamespace(count=launch.count, wait=lambda: replace(result, hits=alter_hits(result.hits)))

    return SimpleNamespace(submit=submit)


@pytest.mark.parametrize(
    ("alter_hits", "cause"),
    [
        (lambda hits: [], "missed 24 of 24"),
        (lambda hits: hits[1:], "missed 1 of 24"),
        (lambda hits: [*hits, hits[0]], "1 results twice"),
        (lambda hits: [*hits, replace(hits[0], nonce=b"oops")], "1 wrong results"),
    ],
)
def test_a_faulty_device_fails_with_the_cause(searcher, alter_hits, cause):
    with pytest.raises(DeviceError, match=cause):
        self_test(BLAKE3, load_plan(BLAKE3), altered(searcher, alter_hits))


def test_a_searcher_that_needs_many_launches_passes(searcher):
    self_test(BLAKE3, load_plan(BLAKE3), altered(searcher, most=1000))
