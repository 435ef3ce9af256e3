"""The kernels' arithmetic at the edges of the field, where hashing random nonces never goes."""

from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import pytest

from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.backends.sources import packaged_source
from hashfleet_kernels.quantus.constants import WIDTH, P
from hashfleet_kernels.quantus.forms import DEVICE_FOLDER, Arithmetic
from hashfleet_kernels.quantus.reference import external_layer
from tests.support.cards import card_infos
from tests.support.cpu_device import cpu_info

WORD = 2**32
EDGES = [
    0,
    1,
    WORD - 1,
    WORD,
    WORD + 1,
    2**48,
    2**63 - 1,
    2**63,
    P - 2,
    P - 1,
    P,
    P + 1,
    2**64 - 2,
    2**64 - 1,
]
RESULTS = 2 + WIDTH


def random_states(count):
    rng = Random(1)
    return [[rng.getrandbits(64) for _ in range(WIDTH)] for _ in range(count)]


def edge_states():
    """Every triple of edges and ordinary values ahead of ordinary ones, and states that are all edges."""
    (ordinary,) = random_states(1)
    triples = product([*EDGES, *ordinary[:3]], repeat=3)
    return [
        *([*triple, *ordinary[3:]] for triple in triples),
        EDGES[:WIDTH],
        *([edge] * WIDTH for edge in EDGES),
    ]


def run_probe(info, arithmetic, states):
    device = open_device(info)
    files = [DEVICE_FOLDER / name for name in (*arithmetic.value, "layers.h")]
    source = packaged_source(
        "probe", [*files, Path(__file__).with_name("field_probe.h")], {"SUM_BIAS": arithmetic.bias}
    )
    given, got = np.array(states, np.uint64), device.host_array(len(states) * RESULTS * 8)
    inputs, outputs, queue = device.allocate(given.nbytes), device.allocate(got.nbytes), device.create_queue()
    queue.write(inputs, given)
    arguments = [inputs, outputs, np.uint64(-arithmetic.bias % P)]
    queue.launch(device.compile(source).kernel("probe"), len(states), 1, arguments)
    queue.read(got, outputs)
    queue.mark().wait()
    return got.view(np.uint64).reshape(-1, RESULTS).tolist()


def exact_results(state):
    a, b, c = state[:3]
    return [a * b + c, a * a, *external_layer(state)]


def may_drop_a_carry(index, exact):
    """The cases that field_gpu.h and the sums leave out: a result at an edge of 64 bits, or a full word."""
    near_zero = min(exact % P, -exact % P) < (4 if index < 2 else 168) * WORD
    full_word = [exact >> 96 >= WORD - 2, exact >> 64 & WORD - 1 == WORD - 1, *[False] * WIDTH][index]
    return near_zero or full_word


def wrong_results(info, arithmetic, states):
    return [
        (index, exact, state)
        for state, results in zip(states, run_probe(info, arithmetic, states), strict=True)
        for index, (exact, result) in enumerate(zip(exact_results(state), results, strict=True))
        if (exact - result) % P
    ]


def test_the_cpus_arithmetic_is_exact_everywhere():
    assert wrong_results(cpu_info(), Arithmetic.VECTORS, edge_states() + random_states(2000)) == []


@pytest.mark.parametrize("arithmetic", [Arithmetic.WORDS, Arithmetic.DOUBLES], ids=lambda kind: kind.name)
def test_a_gpus_arithmetic_is_wrong_only_where_it_says(arithmetic):
    for info in (cpu_info(), *(card for card in card_infos() if card.compute_capability)):
        assert wrong_results(info, arithmetic, random_states(2000)) == []
        wrong = wrong_results(info, arithmetic, edge_states())
        assert [case for case in wrong if not may_drop_a_carry(*case[:2])] == []
