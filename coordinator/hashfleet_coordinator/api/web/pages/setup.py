"""The forms that a new owner needs: the first pool, and the prices behind profit."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from fastapi import APIRouter, Request, Response

from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.guards import Admin, GivenBackend
from hashfleet_coordinator.api.web.pages.drafts import FormDraft, submit
from hashfleet_coordinator.api.web.reading import first_rows, fleet_summary
from hashfleet_coordinator.api.web.rendering import Form, read_form, render
from hashfleet_coordinator.config.fleetfile.coins import Coin, coin_name, coin_of
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.errors import KeyPath
from hashfleet_coordinator.config.fleetfile.loading import validate
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.config.fleetfile.writing import value_text
from hashfleet_coordinator.errors import BadInput
from hashfleet_coordinator.pools.urls import parse_url
from hashfleet_coordinator.queries.history_rows import HistoryQuery
from hashfleet_coordinator.queries.profit import UNPAID_COINS, coin_row
from hashfleet_coordinator.queries.rows import pool_row
from hashfleet_kernels.registry import ALGORITHMS

router = APIRouter()

_FIRST_POOL = "main"
_GENERAL_PRICE = "electricity"
_PRICE_KEYS = ("per_kwh", "host_watts")
_COIN_KEYS = ("price", "block_reward", "work_per_block", "feed")
_LABELS = {
    "algorithm": "Coin",
    "url": "Pool address",
    "user": "Wallet",
    "password": "Password",
    "per_kwh": "Price of a kWh",
    "host_watts": "Watts of a rig",
    "price": "Price of one coin",
    "block_reward": "Block reward",
    "work_per_block": "Work for one block",
}


def setup_values(backend: Backend, form: Form) -> dict[str, Any]:
    """Return the values that the macro `first_pool_form` of controls.html takes."""
    coins = [coin for algorithm in ALGORITHMS.values() for coin in algorithm.coins or [algorithm.name]]
    return {
        "form": Form({"base": str(backend.steering.live.snapshot.state.revision), **form}),
        "coins": coins,
    }


def _first_pool_name(configuration: Configuration) -> str:
    return next(iter(configuration.pools), _FIRST_POOL)


async def _show_setup(request: Request, backend: Backend, form: Form, **values: Any) -> Response:
    fleet, configuration = (await fleet_summary(request)).fleet, backend.steering.live.snapshot.configuration
    name = _first_pool_name(configuration)
    if not form and (entry := configuration.pools.get(name)):
        form = Form(coin=entry.algorithm, url=entry.url, wallet=entry.user or "")
    view = next((each for each in fleet.merged_pools if each.name == name), None)
    # A share from before the pool was last changed says nothing about its present address and wallet.
    revisions = await backend.steering.live.store.revisions(None)
    changed_at = next((each.time for each in revisions if f"pools.{name}" in each.changed), 0)
    query = HistoryQuery(datetime.fromtimestamp(changed_at, UTC).isoformat(), pool=name, limit=1)
    shares = await first_rows(backend.history.share_rows(query, "accepted"), 1) if view else []
    return await render(
        request,
        "setup.html",
        fleet=fleet,
        has_pools=bool(configuration.pools),
        pool=pool_row(view) if view else None,
        mining=sum(each.pool == name and each.claimed_rate > 0 for each in fleet.devices),
        share=shares[0] if shares else None,
        **setup_values(backend, form),
        **values,
    )


@router.get("/setup")
async def setup_page(request: Request, backend: GivenBackend) -> Response:
    return await _show_setup(request, backend, Form())


def _login(wallet: str) -> str:
    """Have the pool show each rig as a worker, unless the login names a worker already."""
    return wallet if re.search(r"[.{%/]", wallet) else f"{wallet}.{{agent}}"


def _is_same_pool(entry: PoolEntry, url: str, algorithm: str) -> bool:
    """Tell whether a typed address and coin are the entry's, however they are spelt."""
    # A wrong address is reported when the whole entry is checked.
    with suppress(ValueError):
        return (str(parse_url(url)), coin_name(algorithm)) == (entry.url, coin_name(entry.algorithm))
    return False


def _field_label(path: KeyPath, _is_valid_key: bool) -> str:
    return _LABELS.get(str(path[-1]), str(path[-1]))


@router.post("/setup")
async def set_up(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request)

    def draft_from(base: Configuration) -> FormDraft:
        if not (wallet := form["wallet"].strip()):
            raise BadInput("Wallet: paste the address that the pool should pay")
        name = _first_pool_name(base)
        keys = {"algorithm": form["coin"], "url": form["url"].strip(), "user": _login(wallet)}
        keys |= {"password": form["password"]} if form["password"] else {}
        # Other keys stay, unless they were meant for another pool.
        if name in base.pools and _is_same_pool(base.pools[name], keys["url"], form["coin"]):
            keys = base.pools[name].stated() | keys
        edited = base.merged_with(validate(Configuration, {"pools": {name: keys}}, _field_label))
        # Replacing a pool changes whom the fleet pays, so that is reviewed first. So is a doubtful wallet.
        has_pools = bool(backend.steering.live.snapshot.configuration.pools)
        return FormDraft(base, edited, "web set-up", needs_review=has_pools or bool(edited.login_warnings()))

    async def show_form(**values: Any) -> Response:
        return await _show_setup(request, backend, form, **values)

    return await submit(request, backend, token.name, form, draft_from, show_form, done_path="/setup")


def _general_price_name(configuration: Configuration) -> str:
    """Return the name of the electricity price that holds everywhere and always."""
    general = (name for name, price in configuration.prices.items() if not price.match.stated())
    return next(general, _GENERAL_PRICE)


def _coin_entry_names(configuration: Configuration) -> dict[str, str]:
    """Return the name under `coins` for each coin that the fleet mines or has an entry for."""
    mined = (coin_of(pool) for pool in configuration.pools.values())
    names = {coin: coin for coin in mined if coin not in UNPAID_COINS}
    return names | {coin_name(name): name for name in configuration.coins}


async def _show_prices(request: Request, backend: Backend, form: Form, **values: Any) -> Response:
    coins = _coin_entry_names(await backend.steering.live.store.configuration_at(form.whole_number("base")))
    return await render(
        request,
        "prices.html",
        form=form,
        coins=coins,
        with_feed=[
            coin for coin in coins if form[f"{coin}:feed"] or Coin(feed="whattomine").feed_address(coin)
        ],
        known={view.name: coin_row(view) for view in (await fleet_summary(request)).fleet.coins},
        taken_at=None,
        **values,
    )


@router.get("/prices")
async def prices_page(request: Request, backend: GivenBackend, _token: Admin) -> Response:
    await backend.steering.live.refresh()
    live = backend.steering.live.snapshot
    configuration, form = live.configuration, Form(base=str(live.state.revision))
    if price := configuration.prices.get(_general_price_name(configuration)):
        form.update({key: value_text(getattr(price, key)) for key in _PRICE_KEYS})
    for coin, name in _coin_entry_names(configuration).items():
        if entry := configuration.coins.get(name):
            form.update({f"{coin}:{key}": value_text(getattr(entry, key)) for key in _COIN_KEYS})
    return await _show_prices(request, backend, form)


@router.post("/prices")
async def set_prices(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request)

    def draft_from(base: Configuration) -> FormDraft:
        typed = {("prices", _general_price_name(base)): {key: form[key] for key in _PRICE_KEYS}}
        for coin, name in _coin_entry_names(base).items():
            typed["coins", name] = {key: form[f"{coin}:{key}"] for key in _COIN_KEYS}
        entries: dict[str, dict[str, Any]] = {"prices": {}, "coins": {}}
        emptied = []
        for (section, name), keys in typed.items():
            stored = getattr(base, section).get(name)
            merged = (stored.stated() if stored else {}) | {key: text.strip() for key, text in keys.items()}
            if filled := {key: value for key, value in merged.items() if value != ""}:
                entries[section][name] = filled
            else:
                emptied.append(f"{section}.{name}")
        edited = base.without(emptied).merged_with(validate(Configuration, entries, _field_label))
        # A price can idle cards, or move them to another pool, if a profile says so.
        steers = any(
            {"min_profit_per_day", "pool_choice"} & set(each.stated()) for each in base.profiles.values()
        )
        return FormDraft(base, edited, "web prices", needs_review=steers)

    async def show_form(**values: Any) -> Response:
        return await _show_prices(request, backend, form, **values)

    return await submit(request, backend, token.name, form, draft_from, show_form, done_path="/earnings")
