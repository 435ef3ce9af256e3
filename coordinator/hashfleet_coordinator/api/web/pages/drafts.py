"""What all the forms that change the fleet file share: merging, the review, and applying.

Each form remembers the revision that it was filled from. Only what its author changed is merged into the live
revision, so two people who edit at once lose nothing.
"""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastapi import Request, Response

from hashfleet_coordinator.api.web.backend import Backend
from hashfleet_coordinator.api.web.rendering import Form, redirect, render
from hashfleet_coordinator.config.applying import EditClash, MergedEdit
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.document import Document
from hashfleet_coordinator.config.fleetfile.loading import FleetFile
from hashfleet_coordinator.config.fleetfile.writing import Change, changes_between
from hashfleet_coordinator.errors import BadInput, Conflict, DatabaseUnavailable, NotFound
from hashfleet_coordinator.process import in_daemon_thread
from hashfleet_coordinator.rollouts.canary import CanaryPlan

# What errors in the editor's text call it.
FILE_NAME = "fleet file"
_LOCATED_ERROR = re.compile(rf"{FILE_NAME}:(\d+): (.*)")
# The choices for a canary's first wave.
_CANARY_SIZES = {"one": CanaryPlan(devices=1), "tenth": CanaryPlan(percent=10)}


@dataclass(frozen=True, slots=True)
class FormDraft:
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


async def submit(
    request: Request,
    backend: Backend,
    actor: str,
    form: Form,
    draft_from: Callable[[Configuration], FormDraft],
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
