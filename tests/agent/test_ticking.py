"""The agent's periodic timers."""

from types import SimpleNamespace

import pytest

from hashfleet_agent import ticking


@pytest.mark.parametrize(("now", "wakes_at"), [(10.0, 10.5), (10.1, 10.5), (10.3, 10.5), (10.499, 11.0)])
async def test_timers_wake_together_and_an_early_one_does_not_fire_twice(monkeypatch, now, wakes_at):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    loop = SimpleNamespace(time=lambda: now)
    monkeypatch.setattr(ticking, "asyncio", SimpleNamespace(sleep=sleep, get_running_loop=lambda: loop))
    await ticking.next_tick(0.5)
    assert slept == [pytest.approx(wakes_at - now)]
