"""The settings that an import has gathered, and the fleet file that they make."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from hashfleet.failures import CommandError
from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.errors import KeyPath
from hashfleet_coordinator.config.fleetfile.loading import validate
from hashfleet_coordinator.errors import BadInput
from hashfleet_kernels.registry import ALGORITHMS, UnknownAlgorithm, canonical_name, choose

# A list's last value applies to all further cards. If one profile cannot express that, it is repeated for
# this many cards.
MOST_CARDS = 24

_WALLET = re.compile(r"%D?WAL%|%EWAL%|%ZWAL%", re.IGNORECASE)
_ORDER_WARNING = (
    "Hashfleet numbers all of a rig's cards from 0 in PCI order, and the other miner's order may differ."
    " Compare the numbers under `device` with `coordinatorctl devices` before you allow tuning"
)


def refusal(message: str) -> CommandError:
    return CommandError(message, status=2)


@dataclass(frozen=True, slots=True)
class PoolDraft:
    url: str
    user: str = ""
    password: str = ""


@dataclass(frozen=True, slots=True)
class PerCard:
    """One setting for each card. None leaves a card as it is."""

    by_number: dict[int, int | None]
    # For the cards that `by_number` does not list.
    others: int | None = None
    # Set when the other miner's flag has this meaning for only one maker's cards.
    vendor: str = ""


@dataclass
class ImportDraft:
    # Each name that the input gave to its coin or algorithm.
    algorithms: list[str] = field(default_factory=list)
    personalization: str = ""
    # In failover order.
    pools: list[PoolDraft] = field(default_factory=list)
    # By profile key.
    settings: dict[str, PerCard] = field(default_factory=dict)
    # The numbers of the cards that mine, or None for all of them.
    cards: list[int] | None = None
    # What the owner should read: each thing that was left out, and each doubt.
    notes: list[str] = field(default_factory=list)

    def leave_out(self, what: str, reason: str = "") -> None:
        self.notes.append(f"left out {what}{f': {reason}' if reason else ''}")

    def fleet_file(self, wallet: str | None, agent: str | None) -> dict[str, Any]:
        """Return the keys of a fleet file that has passed the same checks as one that is applied."""
        sections = {"pools": self._pools(wallet), "profiles": self._profiles(agent)}
        keys = {name: entries for name, entries in sections.items() if entries}
        if not keys:
            raise refusal("found no pool and no card settings to import")
        if "\N{REPLACEMENT CHARACTER}" in str(keys):
            raise refusal("a value has a letter that is not UTF-8; save the file as UTF-8")
        try:
            validate(Configuration, keys, _locate)
        except BadInput as error:
            raise refusal(f"the imported settings cannot be used: {error}") from None
        return keys

    def _pools(self, wallet: str | None) -> dict[str, Any]:
        if not self.pools:
            # This still refuses a coin that Hashfleet does not mine.
            if self.algorithms:
                self._algorithm_keys()
            return {}
        shared, entries = self._algorithm_keys(), {}
        for number, pool in enumerate(dict.fromkeys(self.pools)):
            if _WALLET.search(pool.user + pool.password + pool.url) and not wallet:
                raise refusal("a flight sheet holds %WAL% in place of your address; give it with --wallet")
            texts = {"url": pool.url, "user": pool.user, "password": pool.password * (pool.password != "x")}
            filled = {key: _WALLET.sub(lambda _: wallet or "", text) for key, text in texts.items() if text}
            if "user" in filled:
                filled["user"] = filled["user"].replace("%WORKER_NAME%", "{agent}")
            if "%" in filled.get("password", ""):
                self.notes.append("a password has a % in it; Hashfleet fills in no placeholder there")
            entries["main" if number == 0 else f"backup-{number}"] = shared | filled
        if wallet and not any(_WALLET.search(pool.user + pool.password + pool.url) for pool in self.pools):
            raise refusal("these settings name their own wallet, so --wallet would do nothing; remove it")
        if not any("{agent}" in entry.get("user", "") for entry in entries.values()):
            self.notes.append("to show each rig as its own worker at the pool, write `user: WALLET.{agent}`")
        return entries

    def _algorithm_keys(self) -> dict[str, str]:
        if not self.algorithms:
            raise refusal("found no algorithm or coin; add the miner's own flag for it, such as --algo")
        try:
            names = [canonical_name(name) for name in self.algorithms]
        except UnknownAlgorithm as error:
            raise refusal(str(error)) from None
        if len({choose(name).algorithm.name for name in names}) > 1:
            raise refusal(f"found more than one algorithm ({', '.join(names)}); import them one at a time")
        # A coin's name also gives its personalisation.
        name = next((name for name in names if name not in ALGORITHMS), names[0])
        personalization = "" if self.personalization.lower() == "auto" else self.personalization
        if personalization and personalization.encode() != choose(name).personalization:
            return {"algorithm": name, "personalization": personalization}
        if self.personalization and not personalization and name in ALGORITHMS:
            self.notes.append(f"if the pool does not name its coin, write the coin in place of {name}")
        return {"algorithm": name}

    def _profiles(self, agent: str | None) -> dict[str, Any]:
        general, by_card = self._general_and_per_card_settings()
        rig, prefix = ({"agent": agent}, f"{agent}-") if agent else ({}, "")
        profiles: dict[str, Any] = {}
        match: dict[str, Any]
        for vendor, settings in general.items():
            match = rig | ({"vendor": vendor} if vendor else {})
            profiles[f"{prefix}{vendor or 'all'}-cards"] = ({"match": match} if match else {}) | settings
        alike = defaultdict(list)
        for (number, vendor), settings in sorted(by_card.items()):
            alike[vendor, tuple(settings.items())].append(number)
        for (vendor, items), numbers in alike.items():
            match = rig | ({"vendor": vendor} if vendor else {}) | {"device": list(map(str, numbers))}
            listed = "-".join(map(str, numbers[:4])) + "-and-more" * (len(numbers) > 4)
            name = f"{prefix}{f'{vendor}-' * bool(vendor)}card{'s' * (len(numbers) > 1)}-{listed}"
            # The priority makes a card's own value override a vendor's, since both matches have the same
            # number of conditions.
            profiles[name] = {"match": match, "priority": 1, **dict(items)}
        if by_card:
            self.notes.append(_ORDER_WARNING)
        if profiles and not agent:
            self.notes.append(
                "the card settings are for every rig in the fleet; --agent NAME keeps them to one"
            )
        if self.settings.keys() - {"pause_temperature_c"}:
            self.notes.append("power, clocks and fans are set only on a rig that runs with --allow-tuning")
        return profiles

    def _general_and_per_card_settings(
        self,
    ) -> tuple[dict[str, dict[str, Any]], dict[tuple[int, str], dict[str, Any]]]:
        """Return the settings by vendor, and those by card number and vendor."""
        general: dict[str, dict[str, Any]] = defaultdict(dict)
        by_card: dict[tuple[int, str], dict[str, Any]] = defaultdict(dict)
        for key, setting in self.settings.items():
            values, others = setting.by_number, setting.others
            # A profile cannot undo a lower one, so a card that is skipped must be left out of every match.
            if others is not None and None in values.values():
                values, others = dict.fromkeys(range(MOST_CARDS), others) | values, None
            if others is not None:
                general[setting.vendor][key] = others
            for number, value in values.items():
                if value not in (None, others):
                    by_card[number, setting.vendor][key] = value
        if self.cards is not None:
            general[""]["enabled"] = False
            for number in self.cards:
                by_card[number, ""]["enabled"] = True
        return general, by_card


def _locate(path: KeyPath, _is_valid_key: bool) -> str:
    return ".".join(map(str, path))
