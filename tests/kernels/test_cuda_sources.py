"""Every CUDA source compiles for every supported generation of card. Nothing here needs a card."""

import pytest

from benchmarks.cuda_resources import CompileError, compile_for
from hashfleet_kernels.backends.base import Source
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan


@pytest.mark.parametrize("capability", [75, 86, 89, 90, 120])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_source_compiles(name, capability):
    sources = load_plan(ALGORITHMS[name]).cuda_sources(capability)
    assert sources
    for source in sources:
        assert compile_for(source, capability), f"{source.name} has no kernel"


def test_spills_are_reported():
    text = """extern "C" __global__ void __maxnreg__(24) crowded(int *data, int turns) {
        int held[64];
        _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = data[i + threadIdx.x];
        while (turns--) _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] *= held[(i + 7) % 64];
        _Pragma("unroll") for (int i = 0; i < 64; i++) data[i + threadIdx.x] = held[i];
    }"""
    (used,) = compile_for(Source("crowded", text), 86)
    assert (used.kernel, used.registers) == ("crowded", 24)
    assert used.spill_bytes > 0


def test_a_broken_source_fails_with_the_compilers_words():
    with pytest.raises(CompileError, match="no_such_name"):
        compile_for(Source("broken", "__global__ void k() { no_such_name(); }"), 86)
