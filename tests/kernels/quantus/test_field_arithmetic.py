"""The kernels' arithmetic at the edges of the field, where hashing random nonces never goes."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import pytest

from hashfleet_kernels.backends.loading import open_device
from hashfleet_kernels.backends.sources import packaged_source
from hashfleet_kernels.quantus.constants import WIDTH, P, constants
from hashfleet_kernels.quantus.forms import DEVICE_FOLDER, Arithmetic
from hashfleet_kernels.quantus.reference import external_layer
from tests.support.cards import require_cards
from tests.support.cpu_device import cpu_info, opencl_cpu_info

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
PRODUCTS = 3 + WIDTH
RESULTS = PRODUCTS + WIDTH + 1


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


def run_probe(info, arithmetic, states, three_way):
    device = open_device(info)
    files = [DEVICE_FOLDER / name for name in (*arithmetic.value, "layers.h")]
    defines = {"SUM_BIAS": arithmetic.bias, "RESULTS": RESULTS, "THREE_WAY_CARRIES": three_way}
    source = packaged_source("probe", [*files, Path(__file__).with_name("field_probe.h")], defines)
    diagonal = ", ".join(f"{value}ul" for value in constants().diagonal)
    source = replace(source, text=f"#define DIAGONAL_VALUES {diagonal}\n{source.text}")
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
    layer = external_layer(state)
    return [a * b + c, a * b, a * a, *(a * k + c for k in constants().diagonal), *layer, layer[0]]


def may_drop_a_carry(index, exact):
    """The cases that field_gpu.h and the sums leave out: a result at an edge of 64 bits, or a full word."""
    near_zero = min(exact % P, -exact % P) < (4 if index < PRODUCTS else 168) * WORD
    full_word = index < 3 and (exact >> 96 >= WORD - 2 or exact >> 64 & WORD - 1 == WORD - 1)
    return near_zero or full_word


def wrong_results(info, arithmetic, states, three_way=0):
    return [
        (index, exact, state)
        for state, results in zip(states, run_probe(info, arithmetic, states, three_way), strict=True)
        for index, (exact, result) in enumerate(zip(exact_results(state), results, strict=True))
        if (exact - result) % P
    ]


def assert_wrong_only_at_edges(info, arithmetic, three_way):
    wrong = wrong_results(info, arithmetic, random_states(1000) + edge_states(), three_way)
    assert [case for case in wrong if not may_drop_a_carry(*case[:2])] == []


def test_the_cpus_arithmetic_is_exact_everywhere():
    assert wrong_results(cpu_info(), Arithmetic.VECTORS, edge_states() + random_states(1000)) == []


@pytest.mark.parametrize(
    ("arithmetic", "three_way"),
    [(Arithmetic.WORDS, 0), (Arithmetic.WORDS, 1), (Arithmetic.DOUBLES, 1)],
    ids=["two-way", "three-way", "doubles"],
)
@pytest.mark.parametrize("on_cards", [False, True], ids=["cpu", "cards"])
def test_a_gpus_arithmetic_is_wrong_only_where_it_says(arithmetic, three_way, on_cards):
    for info in require_cards(nvidia_only=True) if on_cards else [cpu_info()]:
        assert_wrong_only_at_edges(info, arithmetic, three_way)


def test_the_carries_that_amd_cards_use_are_wrong_only_there_too():
    assert_wrong_only_at_edges(opencl_cpu_info(), Arithmetic.WORDS, three_way=0)
