"""The script with which CI compiles every CUDA source for every generation of card. It needs no card."""

from types import SimpleNamespace

import pytest

from benchmarks import cuda_resources
from benchmarks.cuda_resources import compile_for, loops_of
from hashfleet_kernels.backends.base import Source
from tests.support.fast import IS_FAST


def plan_every_algorithm_with(monkeypatch, *texts):
    plan = SimpleNamespace(cuda_sources=lambda _: [Source("stand-in", text) for text in texts])
    monkeypatch.setattr(cuda_resources, "load_plan", lambda _: plan)


def test_every_generation_is_reported_once(monkeypatch, capsys):
    plan_every_algorithm_with(monkeypatch, 'extern "C" __global__ void clear(int *data) { *data = 0; }')
    cuda_resources.main(["--algorithm", "decred"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[:3] for row in rows] == [["decred", f"sm_{sm}", "clear"] for sm in (75, 86, 89, 90, 120)]


# .ci/run compiles every algorithm for every generation. These cover each family in much less time.
@pytest.mark.parametrize(
    ("algorithm", "sm"),
    [("quantus", 90), ("quantus", 120), ("decred", 89), ("decred-blake256", 75), ("equihash-144-5", 86)],
)
def test_the_real_kernels_compile(algorithm, sm, capsys):
    cuda_resources.main(["--algorithm", algorithm, "--sm", str(sm), *(["--unoptimised"] if IS_FAST else [])])
    assert f"sm_{sm}" in capsys.readouterr().out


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


def test_only_innermost_loops_are_counted():
    text = """extern "C" __global__ void nested(unsigned *data, int turns) {
        unsigned x = data[threadIdx.x];
        _Pragma("unroll 1") for (int outer = 0; outer < turns; outer++) {
            _Pragma("unroll 1") for (int inner = 0; inner < turns; inner++)
                _Pragma("unroll") for (int i = 0; i < 16; i++) {
                    unsigned long long square = (unsigned long long)x * x;
                    x = square ^ square >> 32;
                }
            data[outer] = x;
        }
    }"""
    (loop,) = loops_of(Source("nested", text), 86)
    assert (loop.kernel, loop.wide_multiplies, loop.tensor_products) == ("nested", 16, 0)
    assert 32 < loop.instructions < 60


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["__global__ void k() { no_such_name(); }"], "(?s)does not compile for sm_75.*no_such_name"),
        (["__device__ void unused() {}"], "has no kernel for sm_75"),
        ([], "has no source for sm_75"),
    ],
)
def test_a_broken_source_fails_the_script_and_says_why(monkeypatch, texts, words):
    plan_every_algorithm_with(monkeypatch, *texts)
    with pytest.raises(SystemExit, match=words):
        cuda_resources.main([])
