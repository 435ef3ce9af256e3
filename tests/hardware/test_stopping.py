"""However an agent ends, it puts its cards back."""

import asyncio
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from hashfleet_agent import run
from hashfleet_agent.hardware.options import TuningOptions
from hashfleet_agent.host import Host
from hashfleet_agent.options import AgentOptions

# It signals itself with each signal in turn, and prints those that did not ask it to stop.
SIGNALLED = """
import asyncio, os, signal, sys
from hashfleet.running import run_until_signalled
async def main(stop):
    for number in map(int, sys.argv[1:]):
        stop.clear()
        os.kill(os.getpid(), number)
        if signal.getsignal(number) == signal.SIG_IGN:
            print(signal.Signals(number).name)
        else:
            await asyncio.wait_for(stop.wait(), 30)
run_until_signalled(main)
"""
NOT_FATAL = {"SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGTSTP", "SIGTTIN", "SIGTTOU"}
NOT_CATCHABLE = {"SIGKILL", "SIGSTOP", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL"}


@pytest.mark.parametrize(("launcher", "ignored"), [([], []), (["nohup"], ["SIGHUP"])])
def test_every_fatal_signal_asks_for_a_clean_stop(launcher, ignored):
    left_out = {signal.Signals[name] for name in NOT_FATAL | NOT_CATCHABLE}
    numbers = [str(int(each)) for each in sorted(signal.valid_signals() - left_out)]
    command = ["env", "--default-signal", *launcher, sys.executable, "-c", SIGNALLED, *numbers]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert output.split() == [*ignored, "SIGPIPE", "SIGXFSZ"]


@pytest.mark.parametrize("workers", ["raise", "hang", "are cancelled"])
async def test_cards_are_put_back_after_an_exception(host, apply, tmp_path, monkeypatch, workers):
    card = host.add_nvidia()

    async def discover(agent):
        await apply(agent.hardware.attach("0000:0a:00.0"), core_offset_mhz=100, fan_percent=30)
        assert card.changes()

    async def stop_workers(agent):
        if workers == "raise":
            raise RuntimeError("a second fault")
        if workers == "are cancelled":
            running.cancel()
        await asyncio.Event().wait()

    @asynccontextmanager
    async def fleet():
        raise RuntimeError("a fault")
        yield

    monkeypatch.setattr(Host, "discover", discover)
    monkeypatch.setattr(Host, "stop_workers", stop_workers)
    monkeypatch.setattr(run, "_STOP_WORKERS_S", 0.05)
    options = AgentOptions(tmp_path, tuning=TuningOptions(allowed=True))
    running = asyncio.create_task(run.run_agent(options, fleet(), asyncio.Event()))
    with pytest.raises(asyncio.CancelledError if workers == "are cancelled" else RuntimeError):
        await running
    assert card.changes() == {}
