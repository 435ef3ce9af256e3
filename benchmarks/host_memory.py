"""The host memory that each further card adds.

For each algorithm, two real workers mine made-up work on one device. Their proportional set sizes (PSS) are
summed, one worker is ended, and the other's is read again. The difference is what one more card costs, since
the libraries that workers share are then counted once.
"""

import argparse
import asyncio
import json
import math
import sys
import time
from random import Random

import psutil

from benchmarks.fleet_rate import MINED_ALGORITHMS, add_device_options, first_device, mined_config
from hashfleet_agent.discovery.devices import DiscoveredDevice
from hashfleet_agent.supervision.process import WorkerProcess
from hashfleet_agent.worker.messages import (
    FromWorker,
    Job,
    JobKey,
    KernelConfig,
    Lease,
    Orders,
    Progress,
    Ready,
    TargetedJob,
)
from hashfleet_kernels.registry import ALGORITHMS

_SPACE = 1
# A worker has all its memory once it has run a few whole launches and checked a hit.
_MINING_S = 0.7
_HITS_PER_S = 10


async def start_mining(device: DiscoveredDevice, config: KernelConfig) -> WorkerProcess:
    """Return a worker that has been mining for a while, and still is."""
    algorithm, mined_s = ALGORITHMS[config.algorithm], 0.0
    has_mined = asyncio.get_running_loop().create_future()

    def receive(message: FromWorker) -> None:
        nonlocal mined_s
        if isinstance(message, Ready):
            work, target = algorithm.sample_work(Random(0)), algorithm.target_for(message.rate / _HITS_PER_S)
            job = Job(
                JobKey(1, 1, 1), "", algorithm.name, work, target, _SPACE, time.monotonic(), math.inf, 1
            )
            worker.send(Orders(1, TargetedJob(job, 1, target), None, 100))
            worker.send(Lease(1, _SPACE, 0, 256**work.extranonce.size))
        elif isinstance(message, Progress):
            mined_s += message.tally.mining_s
            if mined_s > _MINING_S and not has_mined.done():
                has_mined.set_result(None)

    worker = WorkerProcess(device, config, None, receive)
    await asyncio.wait([has_mined, worker.ended], return_when=asyncio.FIRST_COMPLETED)
    if worker.ended.done():
        sys.exit(f"a worker for {algorithm.name} {worker.ended.result()}: {worker.last_output}")
    return worker


def pss_mb(*workers: WorkerProcess) -> float:
    return sum(psutil.Process(worker.pid).memory_full_info().pss for worker in workers) / 1e6


async def measure(device: DiscoveredDevice, config: KernelConfig) -> dict[str, object]:
    first, second = await asyncio.gather(start_mining(device, config), start_mining(device, config))
    both_mb = pss_mb(first, second)
    await second.close()
    first_mb = pss_mb(first)
    await first.close()
    return {
        "algorithm": config.algorithm,
        "backend": config.backend,
        "first_worker_mb": round(first_mb),
        "each_further_worker_mb": round(both_mb - first_mb),
    }


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_device_options(parser)
    options = parser.parse_args()
    device = await first_device(options)
    for algorithm in options.algorithm or MINED_ALGORITHMS:
        print(json.dumps(await measure(device, mined_config(device, algorithm, options.backend))), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
