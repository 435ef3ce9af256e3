"""The pages in Chromium, against a real coordinator and two agents whose cards are stand-ins.

The tests share one fleet and one browser. Each leaves the fleet mining on the mock pool.
"""

import json
import os
import re
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from hashfleet.ctl.main import app
from tests.support.browser import DESKTOP, PHONE, launch_options
from tests.support.fleet import Fleet, free_port, run
from tests.support.mocks.base import running
from tests.support.mocks.quantus import QuantusPool
from tests.support.requirements import REPOSITORY, require_program
from tests.support.stand_in_cards import StandInHost
from tests.support.waiting import DEADLINE_S, wait_until

pytestmark = pytest.mark.xdist_group("browser")

# It stands in a label, a card's model and a pool's words, and must come out as it went in.
MARKUP = "<img src=x onerror=f()>\"'"
MODEL = "NVIDIA GeForce RTX 4090"


def ctl(coordinator, *words):
    words = ["--state-dir", str(coordinator.state_dir), *words]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout.strip()


def rows(coordinator, *words):
    return json.loads(ctl(coordinator, *words, "--format", "json"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A fleet with no pool yet, and a browser."""
    fleet, address = Fleet(tmp_path_factory.mktemp("fleet")), f"127.0.0.1:{free_port()}"
    expect.set_options(timeout=DEADLINE_S * 1000)
    try:
        with running(QuantusPool(30_000)) as pool, sync_playwright() as playwright:
            coordinator, cards = fleet.coordinator("--web-listen", address), {}
            for name, values in {
                "attic": {"temperature_c": 61},
                "garage": {"model": f"RTX {MARKUP}"},
            }.items():
                host = StandInHost(fleet.folder / f"{name}-host")
                cards[name] = host.add_nvidia("cpu", **values)
                flags = ("--allow-tuning", "--label", f"note={MARKUP}")
                fleet.agent(name, coordinator, *flags, env=host.environment)
            browser = playwright.chromium.launch(**launch_options())
            yield SimpleNamespace(
                url=f"http://{address}", coordinator=coordinator, pool=pool, cards=cards, browser=browser
            )
    finally:
        for name, log in fleet.close().items():
            print(f"---- {name}\n{log}")
            assert "Traceback" not in log


@contextmanager
def signed_in(site, screen, **options):
    """A page on the first screen. It may ask no other site for anything, nor break its content policy."""
    faults = []
    with site.browser.new_context(**screen, reduced_motion="reduce", **options) as context:
        context.set_default_timeout(DEADLINE_S * 1000)
        page = context.new_page()
        page.clock.install()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(site.url) or faults.append(request.url))
        page.goto(ctl(site.coordinator, "web"))
        yield page
    assert not faults


def shows(page, locator):
    """Wait until the page has updated itself to show this. Its clock is put forward, to save time."""

    def has_come():
        if not locator.count():
            page.clock.fast_forward(5000)
            page.wait_for_timeout(250)
        return locator.count()

    wait_until(has_come, f"{locator}")


def press(page, name):
    page.locator("main").locator("a, button").filter(has_text=re.compile(rf"^\s*{name}\s*$")).first.click()


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.fixture(scope="module")
def mining(site):
    """A new owner takes the fleet from no pool to its first accepted share, on a phone."""
    with signed_in(site, PHONE) as page:
        page.get_by_label("Coin").select_option("quantus")
        page.get_by_label("Pool address").fill("stratum+tcp://127.0.0.1")
        page.get_by_label("Wallet").fill(" qzOwner ")
        shows(page, page.get_by_role("link", name="garage", exact=True))
        assert fits_the_screen(page)
        press(page, "Start mining")
        expect(page.locator(".errors")).to_contain_text(re.compile("Pool address.*port"))

        page.get_by_label("Pool address").fill(site.pool.url)
        press(page, "Start mining")
        shows(page, page.get_by_text("The pool accepted a share"))
    site.coordinator.wait_for_devices(2, state="mining", pool="main")
    return site


def test_the_set_up_page_leads_to_shares_under_each_rigs_name(mining):
    workers = {"qzOwner.attic", "qzOwner.garage"}
    wait_until(lambda: {share.user for share in mining.pool.accepted} == workers, "a share from each rig")


def test_every_page_fits_a_phone_and_shows_others_words_as_text(mining):
    mining.pool.share_refusal, shares = MARKUP, len(mining.pool.shares)
    wait_until(lambda: len(mining.pool.shares) > shares + 1, "a refused share")
    mining.pool.share_refusal = None
    with signed_in(mining, PHONE, color_scheme="dark") as page:
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(13, 18, 23)"
        for path, text in {
            "/pools?verdict=rejected": MARKUP,
            "/": "Earning",
            "/rigs/garage": f"note={MARKUP}",
            "/rigs/garage/0": MARKUP,
            "/problems": "problem",
            "/earnings": "Breaks even",
            "/events": "agent-joined",
            "/models": MARKUP,
            "/fleet-file": "Review changes",
            "/revisions": "from web set-up",
            "/revisions/1": "qzOwner.{agent}",
        }.items():
            page.goto(mining.url + path)
            shows(page, page.locator("main").get_by_text(text))
            assert fits_the_screen(page), path
            assert not page.locator("main img").count(), path


def test_the_first_screen_keeps_up_and_says_when_it_cannot(mining):
    with signed_in(mining, {"viewport": {"width": 1280, "height": 400}}) as page:
        rigs, search = page.locator("#rigs tbody th a"), page.get_by_label("Find rigs")
        search.fill("att")
        expect(rigs).to_have_text(["attic"])
        assert page.evaluate("scrollY") > 0
        # The browser changes `scrollY` to hold the view still if a problem above the field comes or goes.
        place_on_screen = search.bounding_box()

        mining.cards["attic"].set(temperature_c=66)
        shows(page, page.locator(".chip", has_text="66°"))
        expect(search).to_be_focused()
        assert search.input_value() == "att"
        assert search.bounding_box() == pytest.approx(place_on_screen, abs=1)

        search.fill("")
        expect(rigs).to_have_count(2)
        mining.cards["garage"].set(temperature_c=86)
        shows(page, page.locator("#problems", has_text="Check the fans"))
        for order in (["garage", "attic"], ["attic", "garage"]):
            page.get_by_role("link", name="Hottest").press("Enter")
            expect(
                page.locator(f"[aria-sort={'de' if order[0] == 'garage' else 'a'}scending]")
            ).to_contain_text("Hottest")
            expect(rigs).to_have_text(order)
        mining.cards["garage"].set(temperature_c=60)

        stale = page.locator("#stale:visible", has_text="The coordinator is not answering")
        mining.coordinator.stop()
        shows(page, stale)
        mining.coordinator.start()
        shows(page, page.locator("body:not(.is-stale)"))
    mining.coordinator.wait_for_devices(2)


def test_the_tab_key_reaches_every_control_and_shows_where_it_is(mining):
    # Each control notes that it has had the focus with a ring around it, or around the editor that holds it.
    watch_focus = """addEventListener("focusin", ({target}) => {
        const hasRing = (each) => each && getComputedStyle(each).outlineStyle !== "none";
        target.wasFocused = hasRing(target) || hasRing(target.closest(".editor"));
    })"""
    with signed_in(mining, DESKTOP) as page:
        # An update could replace a control between two keys.
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + DEADLINE_S)
        for path in ("/", "/rigs/attic/0", "/earnings", "/fleet-file"):
            page.goto(mining.url + path)
            page.evaluate(watch_focus)
            controls = page.locator("a[href], button, input, select, textarea, summary").filter(visible=True)
            assert controls.count() > 5, path
            for _ in range(controls.count() + page.locator("[tabindex]").count() + 1):
                page.keyboard.press("Tab")
            missed = controls.evaluate_all("all => all.filter(c => !c.wasFocused).map(c => c.outerHTML)")
            assert not missed, path


def test_an_admin_pauses_tunes_edits_and_rolls_back(mining):
    coordinator, card = mining.coordinator, mining.cards["attic"]
    with signed_in(mining, DESKTOP) as page:
        page.goto(f"{mining.url}/rigs/attic/0")
        press(page, "Pause")
        expect(page.get_by_role("heading", name="Pause 1 card?")).to_be_visible()
        assert not rows(coordinator, "events", "--kind", "paused")
        page.get_by_role("button", name="Pause").press("Enter")
        shows(page, page.get_by_role("button", name="Resume"))
        press(page, "Resume")
        press(page, "Restart")
        page.get_by_role("button", name="Restart").click()

        press(page, "Tune")
        page.get_by_label("Power limit").fill("lots")
        press(page, "Review changes")
        expect(page.locator(".errors")).to_contain_text("power_limit_w")
        page.get_by_label("Power limit").fill("250 W")
        press(page, "Review changes")
        assert card["power_limit_mw"] == 450_000
        expect(page.locator("body[data-age]")).to_have_count(0)
        press(page, "Apply")
        wait_until(lambda: card["power_limit_mw"] == 250_000, "the card to take its limit")
        press(page, "Undo this change")
        press(page, "Roll back")
        wait_until(lambda: card["power_limit_mw"] == 450_000, "the card's own limit")

        page.goto(f"{mining.url}/fleet-file")
        editor = page.get_by_role("textbox", name="Fleet file")
        text = editor.input_value()
        editor.fill(f"{text}profiles:\n  cool:\n    fan_precent: 70\n")
        press(page, "Review changes")
        expect(page.locator(".errors")).to_contain_text("did you mean fan_percent?")
        press(page, f"Line {len(text.splitlines()) + 3}")
        page.keyboard.insert_text("    fan_percent: 70")
        press(page, "Review changes")
        expect(page.get_by_role("region", name="On the cards")).to_contain_text("attic/cpu, garage/cpu")
        press(page, "Back to editing")
        expect(editor).to_have_value(re.compile("fan_percent: 70"))

        coordinator.wait_for_devices(2)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{mining.url}/models")
        page.get_by_role("link", name=f"Tune {MODEL}").click()
        page.get_by_label("Core offset").fill("100")
        press(page, "Review changes")
        expect(page.get_by_role("region", name="On the cards").get_by_role("heading", level=3)).to_have_text(
            "attic/cpu"
        )
        page.get_by_label("try one card first").check()
        press(page, "Apply")
        expect(page.locator("h1")).to_contain_text("canary")
        press(page, "Undo this change")
        press(page, "Roll back")

    def recorded():
        return {event["kind"] for event in rows(coordinator, "events") if event["actor"] == "admin"}

    wait_until(
        lambda: recorded() >= {"paused", "resumed", "restarted", "profile-changed", "canary"}, "the events"
    )


def test_prices_turn_the_rate_into_profit(mining):
    with signed_in(mining, PHONE) as page:
        press(page, "See what is missing")
        press(page, "Set prices")
        for label, typed in {
            "a kWh": "0,12",
            "one coin": "$38.5",
            "reward": "0.3",
            "one block": "1G",
        }.items():
            page.get_by_label(label).fill(typed)
        assert fits_the_screen(page)
        press(page, "Save")
        expect(page.locator(".errors")).to_contain_text("Price of a kWh")
        page.get_by_label("a kWh").fill("0.125")
        press(page, "Save")
        # Two cards of 300 W use 14.4 kWh a day.
        shows(page, page.locator(".stat", has_text="Electricity a day").get_by_text("1.80"))
        shows(page, page.locator(".stat.lead").get_by_text(re.compile(r"\d\.\d\d")))


def test_the_api_gives_the_rows_of_coordinatorctl_and_the_manuals_examples_run(mining):
    coordinator = mining.coordinator
    headers = {"Authorization": f"Bearer {coordinator.admin_token.read_text().strip()}"}
    with httpx.Client(
        base_url=f"{mining.url}/api/v1", headers=headers, trust_env=False, timeout=DEADLINE_S
    ) as api:
        paused = api.post("/pause", json={"selector": "all"}).json()
        assert paused == {"devices": ["attic/cpu", "garage/cpu"], "unmatched": []}
        coordinator.wait_for_devices(2, state="paused")
        paths = api.get("/openapi.json").json()["paths"]
        for name in (
            "status",
            "agents",
            "devices",
            "pools",
            "problems",
            "profit",
            "events",
            "shares",
            "history",
        ):
            keys = paths[f"/api/v1/{name}"]["get"]["responses"]["200"]["content"]["application/json"][
                "schema"
            ]

            def agree(name=name, keys=keys["items"]["properties"]):
                limit = ["--limit", "5"] if name in ("events", "shares") else []
                served = api.get(f"/{name}", params={"limit": 5}).json()
                printed = rows(coordinator, name, *limit)
                assert all(list(row) == list(keys) for row in served)
                # These change from one moment to the next.
                moving = dict.fromkeys(("job_age_s", "verified_rate", "verified_rate_error"))
                return [row | moving for row in served] == [row | moving for row in printed]

            wait_until(agree, f"the same rows of {name}")
        assert [row["name"] for row in api.get("/devices?selector=model=*4090").json()] == ["attic/cpu"]
        api.post("/resume", json={"selector": "all"}).raise_for_status()

    require_program("curl")
    manual = (REPOSITORY / "docs" / "api.md").read_text().replace("http://127.0.0.1:8433", mining.url)
    manual = manual.replace("admin-token", str(coordinator.admin_token)).replace("rig7", "attic")
    examples, env = dict(re.findall(r"(?s)```(sh|python)\n(.*?)```", manual)), os.environ | {"no_proxy": "*"}
    shell = run("sh", "-ec", examples["sh"], env=env)
    assert shell.returncode == 0, shell.stderr
    assert '"earning":' in shell.stdout
    assert shell.stdout.endswith('{"devices":["attic/cpu"],"unmatched":[]}')
    python = run(sys.executable, "-c", examples["python"].replace("limit=500", "limit=1"), env=env)
    assert [line.split()[0] for line in python.stdout.splitlines()] == ["attic/cpu", "garage/cpu"], (
        python.stderr
    )
    ctl(coordinator, "resume", "all")
