"""Forms that change the fleet file: its editor, the tuning of a card or a model, and the first pool.

Each form remembers the revision that it was filled from. Only what its author changed is merged into the live
revision, so two people who edit at once lose nothing. The change is shown for review before it is applied.
"""

import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.guards import Admin, GivenBackend
from hashfleet_coordinator.api.web.reading import first_rows, fleet_summary
from hashfleet_coordinator.api.web.rendering import Form, read_form, redirect, render
from hashfleet_coordinator.config import reports, revising
from hashfleet_coordinator.config.applying import EditClash, MergedEdit
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.document import LARGEST_FILE_BYTES, Document
from hashfleet_coordinator.config.fleetfile.errors import KeyPath
from hashfleet_coordinator.config.fleetfile.loading import FleetFile, receive_fleet_file, validate
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between, to_yaml, value_text
from hashfleet_coordinator.errors import BadInput, Conflict, DatabaseUnavailable, NotFound
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.queries.history_rows import HistoryQuery
from hashfleet_coordinator.queries.rows import pool_row
from hashfleet_coordinator.queries.snapshot import device_name
from hashfleet_coordinator.rollouts.canary import CanaryPlan
from hashfleet_kernels.registry import ALGORITHMS
from hashfleet_proto.v1.fleet_pb2 import DeviceView

router = APIRouter()

# A form sends each byte of the file as up to three, and each line's end as six.
LARGEST_EDITOR_FORM_BYTES = 4 * LARGEST_FILE_BYTES

_FILE_NAME = "fleet file"
_LOCATED_ERROR = re.compile(rf"{_FILE_NAME}:(\d+): (.*)")
_EMPTY_FILE = "profiles: {}\n"
# The choices for a canary's first wave.
_CANARY_SIZES = {"one": CanaryPlan(devices=1), "tenth": CanaryPlan(percent=10)}
_FIRST_POOL = "main"
_SETUP_LABELS = {"algorithm": "Coin", "url": "Pool address", "user": "Wallet", "password": "Password"}


class TuningField(NamedTuple):
    key: str
    label: str
    unit: str
    hint: str = ""


_TUNING_FIELDS = (
    TuningField("power_limit_w", "Power limit", "W"),
    TuningField("core_offset_mhz", "Core offset", "MHz"),
    TuningField("core_lock_mhz", "Locked core clock", "MHz"),
    TuningField(
        "memory_offset_mts", "Memory offset", "MT/s", "As in Hive OS: twice MSI Afterburner's number."
    ),
    TuningField("memory_lock_mhz", "Locked memory clock", "MHz"),
    TuningField("fan_percent", "Fixed fan speed", "%"),
    TuningField(
        "temperature_target_c", "Target temperature", "°C", "The fan holds it. Leave the fan speed empty."
    ),
)


@dataclass(frozen=True, slots=True)
class Draft:
    """What a form says the configuration should be."""

    base: Configuration
    edited: Configuration
    # What the list of revisions shows as its source.
    source: str
    needs_review: bool = True


class FormError(NamedTuple):
    # A line of the fleet file, or 0.
    line: int
    text: str


def _form_errors(error: Exception) -> list[FormError]:
    located = ((_LOCATED_ERROR.fullmatch(line), line) for line in str(error).splitlines())
    return [FormError(int(found[1]), found[2]) if found else FormError(0, line) for found, line in located]


def _grouped_by_effect(changes: Iterable[Change]) -> list[tuple[list[str], Sequence[tuple[str, str, str]]]]:
    """Group the devices on which the same keys change in the same way."""
    by_device: defaultdict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for change in changes:
        by_device[change.entry].append((change.key, change.before, change.after))
    groups: defaultdict[tuple[tuple[str, str, str], ...], list[str]] = defaultdict(list)
    for name, effects in by_device.items():
        groups[tuple(effects)].append(name)
    return [(names, effects) for effects, names in groups.items()]


async def _submit(
    request: Request,
    backend: Backend,
    actor: str,
    form: Form,
    draft_from: Callable[[Configuration], Draft],
    show_form: Callable[..., Awaitable[Response]],
    done_path: str = "",
) -> Response:
    """Take a form through its steps: back to editing, the review, and applying.

    `show_form` takes the values for its template, and shows the form again with all that was typed.
    """
    if form["step"] == "edit":
        return await show_form()
    live = backend.steering.live
    try:
        base = await live.store.configuration_at(form.whole_number("base"))
        draft = await in_daemon_thread(lambda: draft_from(base))
        is_review = form["step"] != "apply" and draft.needs_review
        file = FleetFile(draft.edited, Document(draft.source), b"", {}, seen_revision=None)
        # "overwrite" holds the revision whose clashing values the author has seen and chosen to replace.
        seen = (
            await live.store.configuration_at(form.whole_number("overwrite")) if form["overwrite"] else None
        )
        canary = None if is_review else _CANARY_SIZES.get(form["canary"])
        edit = MergedEdit(file, actor, dry_run=is_review, canary=canary, base=draft.base, overruled=seen)
        result = await backend.steering.apply(edit)
    except EditClash as clash:
        theirs = changes_between(draft.base, live.snapshot.configuration)
        return await show_form(status=409, clash=clash, theirs=theirs, newest=live.snapshot.state.revision)
    except (BadInput, Conflict, NotFound, DatabaseUnavailable) as error:
        return await show_form(status=400 if isinstance(error, BadInput) else 409, errors=_form_errors(error))
    if not result.changes:
        return await show_form(notice="This is how the fleet is set already, so there is nothing to apply.")
    if not is_review:
        outcome = "is being tried on the first cards" if canary else "is applied"
        return redirect(
            done_path or f"/revisions/{result.revision}", f"Revision {result.revision} {outcome}."
        )
    return await render(
        request,
        "review.html",
        result=result,
        effects=await in_daemon_thread(lambda: _grouped_by_effect(result.device_changes)),
        fields={name: value for name, value in form.items() if name not in ("step", "canary")},
        can_try=not any(change.entry.startswith(("pools", "budgets")) for change in result.changes),
        changes_login=any(
            change.entry.startswith("pools.") and change.key in ("user", "url") for change in result.changes
        ),
    )


@router.get("/fleet-file")
async def editor(request: Request, backend: GivenBackend) -> Response:
    live = backend.steering.live
    await live.refresh()
    revision, configuration = live.snapshot.state.revision, live.snapshot.configuration
    # The form carries the revision, so the file's own first line is left out.
    text = (await in_daemon_thread(lambda: to_yaml(configuration, revision))).partition("\n")[2]
    return await render(request, "editor.html", form=Form(text=text or _EMPTY_FILE, base=str(revision)))


@router.post("/fleet-file")
async def edit_file(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request, LARGEST_EDITOR_FORM_BYTES)

    def draft_from(base: Configuration) -> Draft:
        file = receive_fleet_file(form["text"].replace("\r\n", "\n").encode(), _FILE_NAME, {})
        edited = file.with_secrets(file.configuration, base)
        file.refuse(edited.undefined_pools())
        return Draft(base, edited, "web editor")

    async def show_form(**values: Any) -> Response:
        return await render(request, "editor.html", form=form, **values)

    return await _submit(request, backend, token.name, form, draft_from, show_form)


@router.get("/models")
async def models_page(request: Request, backend: GivenBackend) -> Response:
    counts: defaultdict[str, int] = defaultdict(int)
    for view in (await fleet_summary(request)).fleet.devices:
        counts[view.info.model] += 1
    configuration = backend.steering.live.snapshot.configuration
    models = [
        {"name": model, "count": count, "keys": _own_keys(configuration, "", model)}
        for model, count in sorted(counts.items())
    ]
    return await render(request, "models.html", models=models, fields=_TUNING_FIELDS)


def _own_keys(configuration: Configuration, device: str, model: str) -> dict[str, str]:
    """Return the tuning form's values from the profile of one device, or else of one model."""
    name = revising.device_profile_name(device) if device else revising.model_profile_name(model)
    settings = configuration.profiles[name].settings() if name in configuration.profiles else {}
    return {each.key: value_text(settings[each.key]) for each in _TUNING_FIELDS if each.key in settings}


async def _tuned_devices(request: Request, form: Form) -> list[DeviceView]:
    views = (await fleet_summary(request)).fleet.devices
    if form["device"]:
        views = [view for view in views if device_name(view) == form["device"]]
    else:
        views = [view for view in views if view.info.model == form["model"]]
    if not views:
        raise NotFound("the fleet has no such card or model")
    return views


async def _show_tuning(request: Request, backend: Backend, form: Form, **values: Any) -> Response:
    views = await _tuned_devices(request, form)
    sample = next((view for view in views if view.info.tunable), views[0])
    explained = reports.explain(backend.steering.live.policy_at(time.time()), sample, is_preview=False)
    return await render(
        request,
        "tuning.html",
        form=form,
        fields=_TUNING_FIELDS,
        count=len(views),
        sample=sample,
        ranges=dict(sample.info.tunable),
        present={each.key: each for each in explained.settings},
        taken_at=None,
        **values,
    )


@router.get("/tuning")
async def tuning(
    request: Request, backend: GivenBackend, _token: Admin, device: str = "", model: str = ""
) -> Response:
    await backend.steering.live.refresh()
    live = backend.steering.live.snapshot
    keys = _own_keys(live.configuration, device, model)
    return await _show_tuning(
        request, backend, Form(keys, device=device, model=model, base=str(live.state.revision))
    )


@router.post("/tuning")
async def tune(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request)
    await _tuned_devices(request, form)
    keys = {each.key: form[each.key].strip() for each in _TUNING_FIELDS}

    def draft_from(base: Configuration) -> Draft:
        if all(keys[key] for key in FAN_KEYS):
            raise BadInput("a fan follows a fixed speed or a target temperature, not both; empty one of them")
        if form["device"]:
            return Draft(base, revising.with_device_keys(base, form["device"], keys), "web tuning")
        return Draft(base, revising.with_model_keys(base, form["model"], keys), "web tuning")

    async def show_form(**values: Any) -> Response:
        return await _show_tuning(request, backend, form, **values)

    return await _submit(request, backend, token.name, form, draft_from, show_form)


def setup_values(backend: Backend, form: Form) -> dict[str, Any]:
    """Return the values that the macro `first_pool_form` of parts.html takes."""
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
    query = HistoryQuery("7d", pool=name, limit=1)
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


def _setup_label(path: KeyPath, _is_valid_key: bool) -> str:
    return _SETUP_LABELS.get(str(path[-1]), str(path[-1]))


@router.post("/setup")
async def set_up(request: Request, backend: GivenBackend, token: Admin) -> Response:
    form = await read_form(request)

    def draft_from(base: Configuration) -> Draft:
        if not (wallet := form["wallet"].strip()):
            raise BadInput("Wallet: paste the address that the pool should pay")
        name = _first_pool_name(base)
        keys = {"algorithm": form["coin"], "url": form["url"].strip(), "user": _login(wallet)}
        keys |= {"password": form["password"]} if form["password"] else {}
        # Other keys stay, unless they were meant for another pool.
        if name in base.pools and (base.pools[name].url, base.pools[name].algorithm) == (
            keys["url"],
            form["coin"],
        ):
            keys = base.pools[name].stated() | keys
        edited = base.merged_with(validate(Configuration, {"pools": {name: keys}}, _setup_label))
        # Replacing a pool changes whom the fleet pays, so that is reviewed first.
        return Draft(
            base, edited, "web set-up", needs_review=bool(backend.steering.live.snapshot.configuration.pools)
        )

    async def show_form(**values: Any) -> Response:
        return await _show_setup(request, backend, form, **values)

    return await _submit(request, backend, token.name, form, draft_from, show_form, done_path="/setup")
