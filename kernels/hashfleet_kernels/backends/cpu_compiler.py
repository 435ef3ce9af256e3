"""Builds device sources into shared libraries with the host's C compiler, and keeps them on disk."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from hashfleet_kernels.backends.base import CompileError, DeviceError, Source
from hashfleet_kernels.backends.cache import cache_folder

MAX_GROUP_SIZE = 1024
# The most 8-byte words of a kernel's arguments that do not travel in registers.
MAX_STACK_WORDS = 128
# No multiple of a page, so that the tops of a group's stacks fall in different sets of the cache.
_FIBER_STACK_BYTES = (60 << 10) + 5 * 64
# A power of two with room for one stack more than the largest group needs.
_STACKS_BYTES = 64 << 20
# Stacks have no guard pages, so the compiler refuses a function that would come near the end of one.
_MAX_FRAME_BYTES = 32 << 10

# Compiler options, from the baseline up. Features are named, so the compiler need not know the processor.
_AVX2 = ("-mavx2", "-mbmi", "-mbmi2")
INSTRUCTION_SETS = ((), _AVX2, (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"))

_FOLDER = Path(__file__).parent
# Libraries built ahead for hosts with no compiler. scripts/prebuild-cpu-kernels fills it.
PREBUILT_FOLDER = _FOLDER / "prebuilt"

_OPTIONS = (
    *("-std=gnu11", "-O2", "-march=x86-64", "-mtune=generic", "-pipe", "-shared", "-fPIC"),
    # Kernels view one array as several types, and fibers switch stacks.
    *("-fno-strict-aliasing", "-fno-stack-protector", "-fcf-protection=none"),
    # The interpreter supplies libc's functions, so a library is tied to no version of glibc.
    *("-nostdlib", "-U_FORTIFY_SOURCE"),
    *("-Werror=implicit-function-declaration", f"-Werror=frame-larger-than={_MAX_FRAME_BYTES}"),
    f"-DMAX_GROUP_SIZE={MAX_GROUP_SIZE}",
    f"-DMAX_STACK_WORDS={MAX_STACK_WORDS}",
    f"-DSTACKS_BYTES={_STACKS_BYTES}",
    f"-DFIBER_STACK_BYTES={_FIBER_STACK_BYTES}",
)
_UNROLL_PRAGMA = re.compile(r'#pragma unroll$|_Pragma\("unroll"\)', re.MULTILINE)
_VERSION_TIMEOUT_S = 10
_CURE = "install gcc and libc6-dev (on Fedora, gcc and glibc-devel)"
_CHECKSUM_BYTES = sha256().digest_size


@dataclass(frozen=True)
class Recipe:
    """All that goes into one library, apart from the compiler."""

    name: str
    text: str
    options: tuple[str, ...]

    def file_name(self, compiler_version: str = "") -> str:
        """The options name the instruction set, so a processor never gets a library that it cannot run."""
        digest = sha256(repr((self.text, self.options, compiler_version)).encode()).hexdigest()
        return f"{self.name}-{digest[:32]}.so"


def _joined(*file_names: str) -> str:
    return "".join(f'#line 1 "{name}"\n{(_FOLDER / name).read_text("utf-8")}' for name in file_names)


def threads_recipe() -> Recipe:
    return Recipe("threads", _joined("cpu_launch.h", "cpu_threads.c"), _OPTIONS)


def kernel_recipe(source: Source, instruction_set: int) -> Recipe:
    text = _joined("cpu_launch.h", "cpu_kernel.h") + _UNROLL_PRAGMA.sub("UNROLL_FULLY", source.text)
    return Recipe(source.name, text, (*_OPTIONS, *INSTRUCTION_SETS[instruction_set], *source.options()))


def find_compilers() -> list[str]:
    """Return the commands of the host's C compilers: the one in CC, then the usual names. Each comes once."""
    by_program: dict[Path, str] = {}
    for command in (os.environ.get("CC", ""), "gcc", "cc", "clang"):
        with suppress(ValueError, IndexError):
            if program := shutil.which(shlex.split(command)[0]):
                by_program.setdefault(Path(program).resolve(), command)
    return list(by_program.values())


def compiler_version(compiler: str) -> str:
    """Return the first line of the compiler's version text, or its command if it gives none."""
    with suppress(OSError, subprocess.SubprocessError):
        answer = _run(compiler, "--version", timeout_s=_VERSION_TIMEOUT_S)
        if not answer.returncode and (line := answer.stdout.partition("\n")[0].strip()):
            return line
    return compiler


def _run(
    compiler: str, *arguments: str, text: str = "", timeout_s: float | None = None, **variables: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*shlex.split(compiler), *arguments],
        input=text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=timeout_s,
        # GCC finds its linker on PATH, which a service may have been started without.
        env={"PATH": os.defpath, **os.environ, **variables},
    )


def build(recipe: Recipe, compiler: str, destination: Path) -> None:
    """Compile a library, and append its checksum. Other processes see either all of the file or none."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix="building-") as scratch:
            output = Path(scratch) / destination.name
            arguments = (*recipe.options, "-x", "c", "-", "-o", str(output), "-lgcc")
            done = _run(compiler, *arguments, text=recipe.text, TMPDIR=scratch)
            if done.returncode or not output.exists():
                raise CompileError(
                    f"{compiler} could not compile {recipe.name} for the CPU; {_CURE}", done.stdout
                )
            library = output.read_bytes()
            output.write_bytes(library + sha256(library).digest())
            output.replace(destination)
    except OSError as error:
        raise DeviceError(f"{compiler} could not compile {recipe.name} for the CPU: {error}") from error


def _is_whole(path: Path) -> bool:
    """A power cut can leave a damaged file, and loading one may crash the process."""
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return sha256(content[:-_CHECKSUM_BYTES]).digest() == content[-_CHECKSUM_BYTES:]


def load_library(recipe: Recipe, compiler: str, version: str) -> ctypes.CDLL:
    """Load a library from the cache, building it first if need be. With no compiler, load a prebuilt one."""
    if compiler:
        path = cache_folder() / "cpu" / recipe.file_name(version)
        if not _is_whole(path):
            build(recipe, compiler, path)
    elif not _is_whole(path := PREBUILT_FOLDER / recipe.file_name()):
        raise DeviceError(f"mining on the CPU needs a C compiler, and there is none on PATH; {_CURE}")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise DeviceError(
            f"cannot load {error}; if that disk is mounted noexec, set XDG_CACHE_HOME to a folder on another"
        ) from error
