"""SELECTOR: `all`, AGENT, AGENT/DEVICE, or `match` keys as K=V with commas. Each takes globs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from hashfleet_coordinator.config.fleetfile.loading import validate
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch
from hashfleet_coordinator.errors import BadInput, NotFound
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.v1.fleet_pb2 import DeviceView

_DEVICE_KEYS = ("agent", "device", "model", "vendor", "algorithm")
_LONGEST_SELECTOR = 4096
_FORMS = "write all, AGENT, AGENT/DEVICE, or K=V such as model='*4090*',site=garage"


def facts_of(view: DeviceView) -> DeviceFacts:
    return DeviceFacts(view.agent, view.info, view.labels)


def name_of(view: DeviceView) -> str:
    return facts_of(view).name


@dataclass(frozen=True, slots=True)
class Selector:
    text: str
    match: DeviceMatch

    @classmethod
    def parse(cls, text: str) -> "Selector":
        text = text.strip()
        if not text or len(text) > _LONGEST_SELECTOR:
            raise BadInput(f"the selector is {'too long' if text else 'empty'}; {_FORMS}")
        names = [term for term in text.split(",") if "=" not in term]
        # Read as `match` keys these would narrow one another, while they look like a list.
        if len({"/" in name for name in names}) > 1:
            raise BadInput("the selector lists both agents and devices; write AGENT/* for an agent's devices")
        keys: dict[str, Any] = {}
        for term in text.split(",") if text.lower() != "all" else ():
            _add_term(keys, term.strip())
        return cls(text, validate(DeviceMatch, keys, lambda _path, _is_valid: f'the selector "{text}"'))

    def fits(self, view: DeviceView) -> bool:
        return self.match.fits_device(facts_of(view), view.algorithm)

    def select(self, views: Iterable[DeviceView]) -> list[DeviceView]:
        """By name. Raises NotFound when there are none."""
        views = list(views)
        if chosen := sorted(filter(self.fits, views), key=name_of):
            return chosen
        names = {name for view in views for name in (view.agent, name_of(view))}
        near = get_close_matches(self.text, names, n=1)
        hint = f"did you mean {near[0]}? " if near else ""
        raise NotFound(f'no agent or device matches "{self.text}"; {hint}`coordinatorctl devices` lists them')

    def select_one(self, views: Iterable[DeviceView]) -> DeviceView:
        first, *others = self.select(views)
        if others:
            raise BadInput(
                f'"{self.text}" matches {len(others) + 1} devices; name one, such as {name_of(first)}'
            )
        return first


def _add_term(keys: dict[str, Any], term: str) -> None:
    key, has_key, pattern = map(str.strip, term.partition("="))
    if not key or (has_key and not pattern):
        raise BadInput(f"the selector has an empty part; {_FORMS}")
    if not has_key:
        key, pattern = "device" if "/" in term else "agent", term
    if key in _DEVICE_KEYS:
        keys.setdefault(key, []).append(pattern)
    elif key in ("label", "labels") and "=" in pattern:
        _add_term(keys, f"labels.{pattern}")
    else:
        keys.setdefault("labels", {}).setdefault(re.sub(r"^labels?\.", "", key), []).append(pattern)
