"""Runs a mock pool and a notification receiver on loopback, for the outage story of scripts/check-archive.

    python -m tests.archive.loopback_servers FOLDER

It writes a fleet file that uses them to FOLDER/fleet.yaml, and then prints what they get.
"""

import json
import sys
import time
from pathlib import Path

from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.mocks.receiver import Receiver


def main(folder):
    with running(Dcrpool(2_000_000)) as pool, Receiver() as receiver:
        fleet = {
            "pools": {"mock": pool.keys | {"direct_fallback": True}},
            "profiles": {"default": {"duty_cycle_percent": 25}},
            "notifications": {"phone": {"url": receiver.url, "after": "1s"}},
        }
        Path(folder, "fleet.yaml").write_text(json.dumps(fleet))
        print("listening", flush=True)
        while True:
            while pool.shares:
                print("share:", pool.shares.pop(0).outcome, flush=True)
            while receiver.messages:
                print("message:", json.dumps(receiver.messages.pop(0)), flush=True)
            time.sleep(0.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
