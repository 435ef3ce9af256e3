"""The fleet file's editor, and the tuning of a card or a model."""

import time
from collections import defaultdict
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.guards import Admin, GivenBackend
from hashfleet_coordinator.api.web.pages.drafts import FILE_NAME, FormDraft, submit
from hashfleet_coordinator.api.web.reading import fleet_summary
from hashfleet_coordinator.api.web.rendering import Form, read_form, render
from hashfleet_coordinator.config import reports, revising
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.document import LARGEST_FILE_BYTES
from hashfleet_coordinator.config.fleetfile.loading import receive_fleet_file
from hashfleet_coordinator.config.fleetfile.profile import FAN_KEYS
from hashfleet_coordinator.config.fleetfile.writing import to_yaml, value_text
from hashfleet_coordinator.errors import BadInput, NotFound
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.queries.snapshot import device_name
from hashfleet_proto.v1.fleet_pb2 import DeviceView

router = APIRouter()

# URL encoding turns a byte of the file into up to three bytes, and a line ending into six.
LARGEST_EDITOR_FORM_BYTES = 4 * LARGEST_FILE_BYTES

_EMPTY_FILE = "profiles: {}\n"


class TuningField(NamedTuple):
    key: str
    label: str
    unit: str
    hint: str = ""


_TUNING_FIELDS = (
    TuningField("power_limit_w", "Power limit", "W"),
    TuningField("core_offset_mhz", "Core offset", "MHz"),
    TuningField("core_lock_mhz", "Locked core clock", "MHz"),
    TuningField("memory_offset_mts", "Memory offset", "MT/s", "The memory clock moves by half of this."),
    TuningField("memory_lock_mhz", "Locked memory clock", "MHz"),
    TuningField("fan_percent", "Fixed fan speed", "%"),
    TuningField(
        "temperature_target_c", "Target temperature", "°C", "The fan holds it. Leave the fan speed empty."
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

    def draft_from(base: Configuration) -> FormDraft:
        file = receive_fleet_file(form["text"].replace("\r\n", "\n").encode(), FILE_NAME, {})
        edited = file.with_secrets(file.configuration, base)
        file.refuse(edited.undefined_pools())
        return FormDraft(base, edited, "web editor")

    async def show_form(**values: Any) -> Response:
        return await render(request, "editor.html", form=form, **values)

    return await submit(request, backend, token.name, form, draft_from, show_form)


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

    def draft_from(base: Configuration) -> FormDraft:
        if all(keys[key] for key in FAN_KEYS):
            raise BadInput("a fan follows a fixed speed or a target temperature, not both; empty one of them")
        if form["device"]:
            return FormDraft(base, revising.with_device_keys(base, form["device"], keys), "web tuning")
        return FormDraft(base, revising.with_model_keys(base, form["model"], keys), "web tuning")

    async def show_form(**values: Any) -> Response:
        return await _show_tuning(request, backend, form, **values)

    return await submit(request, backend, token.name, form, draft_from, show_form)
