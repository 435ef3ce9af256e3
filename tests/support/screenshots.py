"""Draws the screenshots of the README and the manual: python -m tests.support.screenshots [FOLDER [PATH...]]

The coordinator and its pages are real. The rigs, their history and the coin's value are made up.
With paths, it draws those pages whole, light on a desktop and dark on a phone, for a look at a change.
"""

import asyncio
import math
import re
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from random import Random

from playwright.async_api import async_playwright
from sqlalchemy import insert, select

from hashfleet.ctl.connection import Connection
from hashfleet.top.app import TopApp
from hashfleet.top.remote import Remote
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.coordinator import run_coordinator
from hashfleet_coordinator.database.opening import open_database
from hashfleet_coordinator.database.tables.earnings import market_samples
from hashfleet_coordinator.history.recorder import Recorder, RecorderLimits
from hashfleet_coordinator.mining.pool_terms import Verdict
from hashfleet_coordinator.mining.records import ShareRecord, WorkRecord
from hashfleet_coordinator.options import CoordinatorOptions, StartupConfiguration, WebOptions
from hashfleet_proto.channels import Address
from hashfleet_proto.protocol import VERSION
from hashfleet_proto.v1 import device_pb2, fleet_pb2
from tests.support.browser import DESKTOP, PHONE, launch_options
from tests.support.mocks.quantus import QuantusPool
from tests.support.requirements import REPOSITORY

FLEET_FILE = """
pools:
  main: {algorithm: quantus, url: "%s", user: "qzYourAddress.{agent}"}
profiles:
  rtx-4090: {match: {model: "*4090*"}, power_limit_w: 320, core_offset_mhz: 150}
prices:
  home: {per_kwh: 0.12, host_watts: 60}
coins:
  quantus: {price: 38.5, block_reward: 0.30, work_per_block: 4.0e14}
"""
# Each rig's model and number of cards, and one card's rate and watts.
RIGS = {
    "attic": ("RTX 3060", 4, 1.3e8, 112),
    "garage-1": ("RTX 4090", 6, 7.4e8, 318),
    "garage-2": ("RTX 4070", 8, 2.7e8, 142),
    "office": ("RTX 5090", 2, 9.6e8, 455),
}
HOT_CARD = ("garage-1", 3)
DAYS = 14


def made_up_devices():
    random = Random(1)
    for agent, (model, count, rate, watts) in RIGS.items():
        for number in range(count):
            celsius = 87 if (agent, number) == HOT_CARD else random.randint(57, 69)
            tunable = {"power_limit_w": device_pb2.TunableRange(min=100, max=1.5 * watts)}
            yield fleet_pb2.DeviceView(
                agent=agent,
                number=number,
                info=device_pb2.DeviceInfo(
                    address=f"0000:{number + 1:02x}:00.0", model=f"NVIDIA GeForce {model}", tunable=tunable
                ),
                state=device_pb2.DEVICE_STATE_MINING,
                pool="main",
                algorithm="quantus",
                unit="hashes",
                backend="cuda",
                claimed_rate=rate * random.uniform(0.99, 1.01),
                verified_rate=rate * random.uniform(0.98, 1.02),
                verified_rate_error=rate * 0.02,
                telemetry=device_pb2.Telemetry(power_w=watts, temperature_c=celsius, fan_percent=celsius + 2),
                shares={"accepted": 412},
                revision=1,
                settings_current=True,
            )


def use_made_up_rigs(views):
    real_pools = views.pools

    def agents(_now):
        for name, (_, count, *_) in RIGS.items():
            view = fleet_pb2.AgentView(name=name, connected=True, devices=count, devices_mining=count)
            view.version, view.worker_name, view.since.seconds = VERSION, name, int(time.time()) - 3 * 86400
            yield view

    def pools(now):
        [view], devices = real_pools(now), list(made_up_devices())
        view.state, view.reason, view.url = "live", "", "stratum+tcp://pool.example:3333"
        view.devices, view.rate = len(devices), sum(each.claimed_rate for each in devices)
        view.shares.update(accepted=8240, stale=11)
        return [view]

    views.agents, views.pools = agents, pools
    views.devices = lambda _now, agent="", **_: (
        each for each in made_up_devices() if agent in ("", each.agent)
    )


async def fill_history(database):
    random, now, devices = Random(2), int(time.time()), list(made_up_devices())
    recorder = Recorder(database, RecorderLimits(flush_timeout_s=600))
    first_hour = (now - DAYS * 86400) // 3600 * 3600
    for hour in range(first_hour, now, 3600):
        size_s = 60 if hour > now - 26 * 3600 else 3600
        for view in devices:
            names = (view.agent, view.info.address, "main", "quantus")
            hours_ago = (now - hour) / 3600
            # One rig was off for a while.
            if view.agent == "garage-2" and 14 < hours_ago < 16:
                continue
            for start in range(hour, min(hour + 3600, now + 600), size_s):
                work, warmth = view.claimed_rate * size_s, math.cos((now - start) / 86400 * math.tau) - 1
                amounts = {"claimed_work": work, "verified_work": work * random.gauss(1, 0.4)}
                energy_j = view.telemetry.power_w * size_s * (1 + 0.02 * warmth)
                celsius = view.telemetry.temperature_c + 4 * warmth + random.random()
                recorder.work(
                    WorkRecord(
                        start, *names, size_s, size_s, **amounts, energy_j=energy_j, temperature_c=celsius
                    )
                )
            span_s = min(3600, now - hour)
            difficulty = view.claimed_rate * span_s * (1 + 0.08 * math.sin(hours_ago / 17))
            found_at = hour + random.uniform(0, span_s)
            recorder.share(
                ShareRecord(random.randbytes(32), found_at, *names, Verdict.ACCEPTED, difficulty=difficulty)
            )
        await recorder.flush()

    def backdate_prices(connection):
        sample = dict(connection.execute(select(market_samples)).mappings().first())
        hours = range(first_hour, now, 3600)
        connection.execute(
            insert(market_samples), [sample | {"time": hour, "is_settled": False} for hour in hours]
        )

    await database.run(backdate_prices)


async def draw(coordinator, shots):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(**launch_options())
        bearer = {"Authorization": f"Bearer {coordinator.credentials.admin_token.encode()}"}
        for file, path, screen, scheme, is_whole in shots:
            page = await browser.new_page(**screen, color_scheme=scheme, extra_http_headers=bearer)
            await page.goto(coordinator.site.url + path)
            await page.locator("[data-pending]").first.wait_for(state="detached")
            await page.screenshot(path=file, full_page=is_whole)
            await page.close()


async def draw_top(state_dir, file):
    app = TopApp(Remote(Connection(None, None, Path(state_dir))))
    async with app.run_test(size=(116, 30)) as pilot:
        while not app.table.rows:
            await pilot.pause(0.2)
        await pilot.pause(1)
        picture = app.export_screenshot(title="coordinatorctl top", simplify=True)
    # Rich's picture would load its font from a CDN.
    file.write_text(re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", picture, flags=re.DOTALL))


async def main(folder=REPOSITORY / "docs", *paths):
    phone = PHONE | {"viewport": {"width": 360, "height": 780}, "device_scale_factor": 2}
    shots = [
        (Path(folder, "web-desktop.png"), "/", DESKTOP, "light", True),
        (Path(folder, "web-phone.png"), "/", phone, "dark", False),
    ]
    if paths:
        screens = {"desktop": DESKTOP, "phone": PHONE}
        shots = [
            (
                Path(folder, "-".join([*re.findall(r"\w+", path), name, scheme]) + ".png"),
                path,
                screen,
                scheme,
                True,
            )
            for path in paths
            for (name, screen), scheme in zip(screens.items(), ("light", "dark"), strict=True)
        ]
    with tempfile.TemporaryDirectory() as state_dir:
        any_port = Address("127.0.0.1", 0)
        options = CoordinatorOptions(Path(state_dir), any_port, any_port, web=WebOptions(any_port))
        async with QuantusPool() as pool:
            startup = StartupConfiguration(
                receive_fleet_file((FLEET_FILE % pool.url).encode(), "fleet.yaml", {})
            )
            async with run_coordinator(options, startup) as coordinator:
                use_made_up_rigs(coordinator.queries.local)
                with closing(open_database(Path(state_dir, "history.db"))) as database:
                    while not await database.read(
                        lambda connection: connection.scalar(select(market_samples.c.time))
                    ):
                        await asyncio.sleep(0.2)
                    await fill_history(database)
                await draw(coordinator, shots)
                if not paths:
                    await draw_top(state_dir, Path(folder, "top.svg"))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
