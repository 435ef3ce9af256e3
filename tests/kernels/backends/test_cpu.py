"""The CPU under the host's C compiler: instruction sets, the cache, and hosts that lack a compiler."""

import subprocess
import sys
from contextlib import closing

import pytest

from hashfleet_kernels.backends import cpu, cpu_compiler, loading
from hashfleet_kernels.backends.base import CompileError, DeviceError, Source
from hashfleet_kernels.backends.cpu_compiler import INSTRUCTION_SETS, kernel_recipe, load_library
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_kernels.search.plan import load_plan
from hashfleet_kernels.search.selftest import self_test
from tests.support.cpu_device import cpu_info
from tests.support.requirements import REPOSITORY, require_program

EMPTY_KERNEL = Source("empty", "__kernel void k() {}")


def pass_self_test(device, name):
    algorithm = ALGORITHMS[name]
    plan = load_plan(algorithm)
    with closing(plan.open(device, {})) as searcher:
        self_test(algorithm, plan, searcher)


@pytest.mark.parametrize("name", ["quantus", "decred"])
@pytest.mark.parametrize("instruction_set", range(len(INSTRUCTION_SETS)), ids=["baseline", "avx2", "avx512"])
def test_each_instruction_set_gives_the_known_answers(name, instruction_set):
    device = cpu.open_device(cpu_info())
    if instruction_set > device.instruction_set:
        pytest.skip("this processor lacks these instructions")
    device.instruction_set = instruction_set
    pass_self_test(device, name)


def test_clang_serves_as_well_as_gcc():
    pass_self_test(cpu.open_device(cpu.describe(require_program("clang-19"))), "quantus")


def test_a_library_is_cached_for_one_instruction_set_and_compiler_and_names_no_processor():
    recipes = [kernel_recipe(EMPTY_KERNEL, number) for number in range(len(INSTRUCTION_SETS))]
    names = {recipe.file_name(compiler) for recipe in recipes for compiler in ("gcc 12", "gcc 13")}
    assert len(names) == 2 * len(recipes)
    assert not [option for recipe in recipes for option in recipe.options if "native" in option]


def test_a_damaged_library_is_built_again(monkeypatch, tmp_path):
    monkeypatch.setattr(cpu_compiler, "cache_folder", lambda: tmp_path)
    recipe, compiler = kernel_recipe(EMPTY_KERNEL, 0), cpu_info().c_compiler
    path = tmp_path / "cpu" / recipe.file_name("1")
    cpu_compiler.build(recipe, compiler, path)
    path.write_bytes(path.read_bytes()[:2000])
    assert load_library(recipe, compiler, "1").k
    # The cached library now serves, and the compiler is not run again.
    assert load_library(recipe, "false", "1").k


def test_a_kernel_that_would_overrun_its_stack_is_refused():
    text = "__kernel void k(uint i) { volatile uint large[20000]; large[i] = 1; }"
    with pytest.raises(CompileError, match="frame size"):
        cpu.open_device(cpu_info()).compile(Source("large", text))


def test_a_host_with_no_compiler_is_told_the_cure_unless_its_libraries_were_built_ahead(
    monkeypatch, tmp_path
):
    cpu_info()
    prebuild = [sys.executable, REPOSITORY / "scripts" / "prebuild-cpu-kernels", "--algorithm", "decred"]
    subprocess.run([*prebuild, "--folder", tmp_path], check=True)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    info = next(loading.cpu_runtimes())
    with pytest.raises(DeviceError, match=r"needs a C compiler.*install gcc and libc6-dev"):
        loading.open_device(info)
    monkeypatch.setattr(cpu_compiler, "PREBUILT_FOLDER", tmp_path)
    pass_self_test(loading.open_device(info), "decred")


def test_the_number_of_threads_can_be_limited(monkeypatch):
    monkeypatch.setenv("HASHFLEET_CPU_THREADS", " 1 ")
    assert cpu_info().compute_units == 1
    monkeypatch.setenv("HASHFLEET_CPU_THREADS", "half")
    with pytest.raises(DeviceError, match="HASHFLEET_CPU_THREADS is 'half'; set it to a number"):
        cpu_info()
