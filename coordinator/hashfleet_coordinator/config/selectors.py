"""SELECTOR: `all`, AGENT, AGENT/DEVICE, AGENT/NUMBER, or `match` keys as K=V,K=V. Names take globs."""

import glob
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hashfleet_coordinator.config.fleetfile.loading import validate
from hashfleet_coordinator.config.fleetfile.matching import DeviceMatch, is_card_number
from hashfleet_coordinator.errors import BadInput, NotFound, did_you_mean
from hashfleet_coordinator.mining.policy import DeviceFacts
from hashfleet_proto.v1.fleet_pb2 import AgentView, DeviceView

_DEVICE_KEYS = ("agent", "device", "model", "vendor", "algorithm")
_LONGEST_SELECTOR = 4096
# Finding a near name takes a while in a large fleet.
_MOST_PARTS_COMPARED = 3
_FORMS = "write all, AGENT, AGENT/DEVICE, AGENT/NUMBER, or K=V such as model='*4090*',site=garage"


def facts_of(view: DeviceView) -> DeviceFacts:
    return DeviceFacts(view.agent, view.info, view.labels, view.number if view.HasField("number") else None)


def name_of(view: DeviceView) -> str:
    return facts_of(view).name


def names_in(views: Iterable[DeviceView]) -> set[str]:
    """Return the names of these devices and of their agents."""
    return {name for view in views for name in (view.agent, name_of(view))}


@dataclass(frozen=True, slots=True)
class Selector:
    """Some devices, as an operator names them in a command."""

    text: str
    match: DeviceMatch

    @classmethod
    def parse(cls, text: str) -> "Selector":
        text = text.strip()
        if not text or len(text) > _LONGEST_SELECTOR:
            raise BadInput(f"the selector is {'too long' if text else 'empty'}; {_FORMS}")
        terms = [term.strip() for term in text.split(",")] if text.lower() != "all" else []
        names = [term for term in terms if term and "=" not in term and term.lower() != "all"]
        devices = [name for name in names if "/" in name]
        # A mix of agents and devices looks like "either", but would select only devices that fit both.
        if 0 < len(devices) < len(names):
            raise BadInput("the selector lists both agents and devices; write AGENT/* for an agent's devices")
        keys: dict[str, Any] = {}
        everything = "*/*" if devices else "*"
        for term in terms:
            _add_term(keys, everything if term.lower() == "all" else term)
        return cls(text, validate(DeviceMatch, keys, lambda _path, _is_valid: f'the selector "{text}"'))

    def fits(self, view: DeviceView) -> bool:
        return self.match.fits_device(facts_of(view), view.algorithm)

    def by_address(self, views: Iterable[DeviceView]) -> "Selector":
        """Replace card numbers with addresses, so that a stored rule keeps its card if numbers shift."""
        names = [glob.escape(name_of(view)) for view in views if self.match.has_number_of(facts_of(view))]
        if not names:
            return self
        others = (pattern for pattern in self.match.device if not is_card_number(pattern))
        return Selector(self.text, self.match.model_copy(update={"device": (*others, *names)}))

    def select(self, views: Iterable[DeviceView]) -> list[DeviceView]:
        """Return the devices that fit, sorted by name. Raises NotFound when there are none."""
        views = list(views)
        if chosen := sorted(filter(self.fits, views), key=name_of):
            return chosen
        agent, _, number = self.text.partition("/")
        if number.isdecimal() and (count := sum(view.agent == agent for view in views)):
            numbers = f"its devices are numbered from 0 to {count - 1}" if count > 1 else "its only one is 0"
            raise NotFound(f"{agent} has no device {number}; {numbers}")
        raise self._no_match(names_in(views), "devices")

    def unmatched_parts(self, views: Sequence[DeviceView], agents: Sequence[AgentView] = ()) -> list[str]:
        """Return a list's parts that fit no device and no agent. Its other parts hide such a misspelling."""
        if "," not in self.text:
            return []
        parts = (Selector.parse(part) for part in self.text.split(","))
        return [
            part.text
            for part in parts
            if not any(map(part.fits, views)) and not any(map(part._fits_agent, agents))
        ]

    def select_agents(self, agents: Sequence[AgentView], devices: Iterable[DeviceView]) -> list[AgentView]:
        """Return the agents that fit or have a device that fits. Raises NotFound when there are none."""
        if self._asks_about_devices:
            names = {view.agent for view in self.select(devices)}
            return [agent for agent in agents if agent.name in names]
        if (chosen := list(filter(self._fits_agent, agents))) or not self.match.conditions:
            return chosen
        raise self._no_match({agent.name for agent in agents}, "agents")

    @property
    def _asks_about_devices(self) -> bool:
        return bool(self.match.device or self.match.model or self.match.vendor or self.match.algorithm)

    def _fits_agent(self, agent: AgentView) -> bool:
        return not self._asks_about_devices and self.match.fits_host(agent.name, agent.labels)

    def _no_match(self, names: set[str], listing: str) -> NotFound:
        parts = map(str.strip, self.text.split(","))
        hints = (did_you_mean(part, names) for part in parts if part not in names and "=" not in part)
        hint = next(filter(None, islice(hints, _MOST_PARTS_COMPARED)), "")
        return NotFound(
            f'no agent or device matches "{self.text}"; {hint}`coordinatorctl {listing}` lists them'
        )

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
