"""Moves a real card between Quantus and Zclassic by typed prices, and checks `profit` by hand on each coin.

python -m tests.support.profit_trial [SECONDS_ON_EACH_COIN]

The pools are mocks on loopback. The hand calculation uses none of the coordinator's arithmetic: it takes
only the card's rate and watts from `devices`.
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.support.fleet import Fleet, free_port
from tests.support.mocks.base import running
from tests.support.mocks.equihash import EquihashPool
from tests.support.mocks.quantus import QuantusPool
from tests.support.waiting import wait_until

FEE_PERCENT = 1
TARIFF = {"per_kwh": 0.12, "host_watts": 60, "supply_efficiency_percent": 92}
QUANTUS = {"price": 20, "block_reward": 0.3, "work_per_block": 2e13}
# Zclassic's reward is built in, and its work per block comes from the bits of each job.
ZCLASSIC_REWARD = 0.390625
ZCLASSIC_BITS = 0x1E07A000
ZCLASSIC_WORK = 2**256 / (0x07A000 * 256 ** (0x1E - 3) + 1)
# At the low price Quantus pays several times as much on any card, and at the high price Zclassic does.
ZCLASSIC_PRICES = (("quantus", 0.5), ("zclassic", 30), ("quantus", 0.5))
MOST_ERROR = 0.02


class ZclassicPool(EquihashPool):
    def job_data(self):
        return super().job_data()[:-4] + ZCLASSIC_BITS.to_bytes(4, "little")


def by_hand(device, price, block_reward, work_per_block):
    coins = device["claimed_rate"] * 86_400 * block_reward / work_per_block * (1 - FEE_PERCENT / 100)
    wall_watts = (device["power_w"] + TARIFF["host_watts"]) / (TARIFF["supply_efficiency_percent"] / 100)
    cost = wall_watts / 1000 * 24 * TARIFF["per_kwh"]
    return {"coins": coins, "revenue": coins * price, "cost": cost, "profit": coins * price - cost}


def compare(host, coin, zclassic_price):
    """Print each figure both ways, and return the largest relative difference."""
    shown, device = host.listing("profit")[0], host.devices()[0]
    zclassic = {"price": zclassic_price, "block_reward": ZCLASSIC_REWARD, "work_per_block": ZCLASSIC_WORK}
    expected = by_hand(device, **(QUANTUS if coin == "quantus" else zclassic))
    print(
        f"{shown['coin']}: {device['claimed_rate']:,.1f} {device['unit']} a second, {device['power_w']:.1f} W"
    )
    errors = {name: shown[f"{name}_per_day"] / amount - 1 for name, amount in expected.items()}
    for name, error in errors.items():
        print(f"  {name} a day: {shown[f'{name}_per_day']:.4f}, by hand {expected[name]:.4f} ({error:+.2%})")
    return max(map(abs, errors.values()))


def trial(fleet, pools, seconds):
    def fleet_file(zclassic_price):
        return fleet.fleet_file(
            pools={
                coin: pool.keys | {"algorithm": coin, "fee_percent": FEE_PERCENT, "max_job_age": "10m"}
                for coin, pool in pools.items()
            },
            coins={"quantus": QUANTUS, "zclassic": {"price": zclassic_price}},
            prices={"home": TARIFF},
            profiles={"default": {"pool_choice": "profit"}},
        )

    def wait_for_share(coin):
        earlier = len(pools[coin].accepted)
        wait_until(lambda: len(pools[coin].accepted) > earlier, f"a {coin} share", 180)

    first_file = fleet_file(ZCLASSIC_PRICES[0][1])
    host = fleet.up("--config", first_file, "--web-listen", f"127.0.0.1:{free_port()}", devices="0")
    # The card first tries the coin whose rate is unknown, and then settles on the better one.
    wait_for_share("zclassic")
    errors = []
    for coin, price in ZCLASSIC_PRICES:
        began = time.monotonic()
        host.ctl("apply", "-f", fleet_file(price))
        wait_for_share(coin)
        print(f"With Zclassic at {price}, a {coin} share came after {time.monotonic() - began:.1f} s.")
        time.sleep(seconds)
        errors.append(compare(host, coin, price))
    print(host.ctl("profit"), host.ctl("events"), sep="\n")
    return max(errors)


def main(seconds="20"):
    pools = {"quantus": QuantusPool(500_000_000), "zclassic": ZclassicPool(128, "equihash-192-7")}
    with running(pools["quantus"]), running(pools["zclassic"]), tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Path(folder))
        try:
            error = trial(fleet, pools, float(seconds))
        finally:
            print(*fleet.close().values(), file=sys.stderr)
    faults = [fault for pool in pools.values() for fault in pool.faults]
    print(f"The largest difference was {error:.2%}, and the pools saw {len(faults)} faults.")
    return int(error > MOST_ERROR or bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
