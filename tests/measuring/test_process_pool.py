import subprocess
import sys

from tests.support.waiting import DEADLINE_S

# The pool's own thread may start the call before it is cancelled, so this tries until a cancel succeeds.
CANCEL_THE_LAST_CALL = """
from hashfleet_agent.measuring.process_pool import process_pool

is_cancelled = False
while not is_cancelled:
    with process_pool(1) as pool:
        print(pool.submit(abs, -7).result())
        is_cancelled = pool.submit(abs, -7).cancel()
"""


def test_a_pool_ends_after_its_last_call_is_cancelled():
    command = [sys.executable, "-c", CANCEL_THE_LAST_CALL]
    assert set(subprocess.check_output(command, text=True, timeout=DEADLINE_S).split()) == {"7"}
