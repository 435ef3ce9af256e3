"""Mines each family on the CPU against a mock pool with an installed copy, for scripts/check-install.

python -m tests.support.installed_copy BIN_FOLDER
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.quantus import QuantusPool
from tests.support.waiting import wait_until


def mine(commands, pool, folder):
    """Each run has its own empty kernel cache, so the installed sources are really compiled."""
    variables = {"HASHFLEET_STATE_DIR": "state", "HASHFLEET_LOCK_DIR": "", "XDG_CACHE_HOME": "cache"}
    env = os.environ | {name: str(folder / value) for name, value in variables.items()}
    (folder / "fleet.yaml").write_text(json.dumps({"pools": {"mock": pool.keys}}))
    listeners = ["--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"]
    up = [commands / "hashfleet", "up", "--config", "fleet.yaml", "--devices", "cpu", *listeners]
    with subprocess.Popen([*up, "--duration", "3m"], cwd=folder, env=env) as miner:
        try:
            check = [commands / "coordinatorctl", "status", "--check", "--within", "2m"]
            subprocess.run(check, cwd=folder, env=env, check=True)
            wait_until(lambda: pool.accepted, f"an accepted {pool.algorithm.name} share")
        finally:
            miner.terminate()
    assert (miner.returncode, pool.faults) == (0, [])
    print(f"The pool accepted {len(pool.accepted)} {pool.algorithm.name} shares.", flush=True)


def main():
    for pool in (QuantusPool(30_000), Dcrpool(4_000_000), EquihashPool(share_work=64)):
        with running(pool), tempfile.TemporaryDirectory() as folder:
            mine(Path(sys.argv[1]).absolute(), pool, Path(folder))


if __name__ == "__main__":
    main()
