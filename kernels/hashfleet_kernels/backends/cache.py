"""Where compiled programs are kept. Each compiler has its own cache; this gives them all one folder."""

import atexit
import logging
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

log = logging.getLogger(__name__)


@cache
def cache_folder() -> Path:
    """A folder that can be written: the user's, or else one that lasts as long as this process."""
    folder = user_cache_path("hashfleet") / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        log.warning(
            "cannot write to %s (%s), so kernels are compiled at every start; "
            "set XDG_CACHE_HOME to a folder that can be written",
            folder,
            error.strerror,
        )
        folder = Path(tempfile.mkdtemp(prefix="hashfleet-kernels-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        # pyopencl's own cache is beside ours and cannot be moved.
        os.environ["PYOPENCL_NO_CACHE"] = "1"
    return folder


def direct_compiler_caches() -> None:
    """Call this before a compiler is loaded, which is when it reads its variable."""
    for variable, name in (
        ("CUPY_CACHE_DIR", "cuda"),
        ("CUDA_CACHE_PATH", "nvidia"),
        ("POCL_CACHE_DIR", "pocl"),
    ):
        os.environ.setdefault(variable, str(cache_folder() / name))
