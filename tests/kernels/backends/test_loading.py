"""What a fresh process makes of its host: libraries, drivers and the cache folder."""

import os
import runpy
import subprocess
import sys
from collections import defaultdict
from unittest.mock import MagicMock

RUN_A_KERNEL = """
from hashfleet_kernels.backends.base import Source
device = open_device(list_devices(Language.OPENCL)[-1])
kernel = device.compile(Source("answer", "__kernel void k(__global char *out) { *out = 42; }")).kernel("k")
queue, buffer, result = device.create_queue(), device.allocate(1), device.host_array(1)
queue.launch(kernel, 1, 1, [buffer])
queue.read(result, buffer)
queue.mark().wait()
print(result[0])
"""


def run(program, **variables):
    prelude = (
        "from hashfleet_kernels.backends.base import Language\n"
        "from hashfleet_kernels.backends.loading import list_devices, open_device\n"
    )
    inherited = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [sys.executable, "-c", prelude + program], env=environment, capture_output=True, text=True
    )


def test_compiled_programs_are_kept_in_the_users_cache(tmp_path):
    assert run(RUN_A_KERNEL, XDG_CACHE_HOME=tmp_path).stdout == "42\n"
    assert list((tmp_path / "hashfleet" / "kernels").rglob("*.so"))


def test_a_cache_that_cannot_be_written_costs_a_warning_and_leaves_nothing_behind(tmp_path):
    blocked, scratch = tmp_path / "a-file", tmp_path / "scratch"
    blocked.touch()
    scratch.mkdir()
    done = run(RUN_A_KERNEL, XDG_CACHE_HOME=blocked, HOME=blocked, TMPDIR=scratch)
    assert done.stdout == "42\n", done.stderr
    assert "set XDG_CACHE_HOME" in done.stderr
    assert not list(scratch.iterdir())


def test_a_missing_library_says_what_to_install():
    done = run("import sys; sys.modules['cupy'] = None; list_devices(Language.CUDA)")
    assert "DeviceError: the cuda backend cannot be loaded" in done.stderr
    assert "install hashfleet[cuda]" in done.stderr


def test_a_host_with_no_opencl_driver_still_has_its_cpu(tmp_path):
    # pyopencl's own loader also looks for drivers beside itself, wherever this variable says that is.
    hide_drivers = "import os, pyopencl; os.environ['PYOPENCL_HOME'] = os.environ['OCL_ICD_VENDORS']"
    assert run(hide_drivers + RUN_A_KERNEL, OCL_ICD_VENDORS=tmp_path).stdout == "42\n"


def test_a_cuda_name_that_is_not_utf_8_costs_only_its_odd_bytes(monkeypatch):
    cupy = MagicMock()
    runtime = cupy.cuda.runtime
    runtime.getDeviceCount.return_value, runtime.driverGetVersion.return_value = 1, 13000
    runtime.getDeviceProperties.return_value = defaultdict(int, name=b"RTX \xff4090", pciBusID=10)
    for name, module in {"cupy": cupy, "cupy.cuda": cupy.cuda, "cuda": MagicMock()}.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr("ctypes.CDLL", MagicMock())
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "2")
    # The backend is run, not imported, so that no later test finds it loaded over these stand-ins.
    (card,) = runpy.run_module("hashfleet_kernels.backends.cuda")["list_devices"]()
    assert (card.model, card.pci_address) == ("RTX \ufffd4090", "0000:0a:00.0")
