"""The model of a whole fleet file. Each revision stores one."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from hashfleet_coordinator.config.fleetfile.coins import Coin, coin_name, coin_objections
from hashfleet_coordinator.config.fleetfile.errors import FieldError, nearest, shown
from hashfleet_coordinator.config.fleetfile.matching import HostMatch
from hashfleet_coordinator.config.fleetfile.notifications import NotificationTarget, without_url_names
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.config.fleetfile.prices import Price
from hashfleet_coordinator.config.fleetfile.profile import Profile
from hashfleet_coordinator.config.fleetfile.values import WATTS, Entry, Word, number, one_of

T = TypeVar("T")

SECTIONS = ("pools", "profiles", "budgets", "prices", "coins", "notifications")
# The sections whose entries can hold a secret.
_SECRET_SECTIONS = ("pools", "notifications")


def _name(name: str) -> str:
    if not re.fullmatch(r"[\w\[][\w .:/@+\[\]-]*", name):
        raise ValueError("a name may hold only letters, digits, spaces and . : / @ + - _")
    return name


Name = Annotated[Word, AfterValidator(_name)]


class Budget(Entry):
    match: HostMatch = HostMatch()
    watts: Annotated[float, number(1, 1e9, WATTS)]
    # With "profit", watts go first to the cards that earn most with them.
    share_by: Annotated[Word, one_of("even", "profit")] = "even"


class Configuration(Entry):
    """Every section of a fleet file. An entry's full name is "SECTION.NAME", as in "pools.backup"."""

    pools: dict[Name, PoolEntry] = Field(default_factory=dict)
    profiles: dict[Name, Profile] = Field(default_factory=dict)
    budgets: dict[Name, Budget] = Field(default_factory=dict)
    prices: dict[Name, Price] = Field(default_factory=dict)
    coins: dict[Name, Coin] = Field(default_factory=dict)
    notifications: Annotated[dict[Name, NotificationTarget], BeforeValidator(without_url_names)] = Field(
        default_factory=dict
    )

    def entries(self) -> dict[str, Entry]:
        return {f"{section}.{name}": entry for section, named in self for name, entry in named.items()}

    def merged_with(self, newer: "Configuration") -> Self:
        # A coin has several names, and an entry replaces the one that is stored under any of them.
        coins = set(map(coin_name, newer.coins))
        older = self.without(
            [f"coins.{each}" for each in self.coins.keys() - newer.coins if coin_name(each) in coins]
        )
        return self._with({section: _merged(named, getattr(newer, section)) for section, named in older})

    def without(self, full_names: Collection[str]) -> Self:
        return self._with(
            {
                section: {
                    name: entry for name, entry in named.items() if f"{section}.{name}" not in full_names
                }
                for section, named in self
            }
        )

    def redacted(self) -> Self:
        return self._with(
            {
                section: {name: entry.redacted() for name, entry in getattr(self, section).items()}
                for section in _SECRET_SECTIONS
            }
        )

    def with_secrets_of(self, stored: "Configuration") -> Self:
        """Replace each `<redacted>` with the stored password or URL."""
        restored: dict[str, dict[str, Entry]] = {section: {} for section in _SECRET_SECTIONS}
        for section, entries in restored.items():
            for name, entry in getattr(self, section).items():
                try:
                    entries[name] = entry.with_secrets_of(getattr(stored, section).get(name))
                except FieldError as error:
                    raise error.under(section, name) from None
        return self._with(restored)

    def undefined_pools(self) -> Iterator[FieldError]:
        """Yield an error for each pool that a profile names and that is not defined."""
        for name, profile in self.profiles.items():
            for index, pool in enumerate(profile.pools or ()):
                if pool not in self.pools:
                    advice = nearest(pool, self.pools) if self.pools else "define it under pools"
                    cause = f"{shown(pool)} is not a defined pool; {advice}"
                    yield FieldError(cause, "profiles", name, "pools", index)

    def login_warnings(self) -> list[str]:
        return [
            f"pools.{name}: {text}" for name, pool in self.pools.items() for text in pool.login_warnings()
        ]

    def objections(self) -> Iterator[FieldError]:
        for section, named in self:
            for name, entry in named.items():
                yield from (error.under(section, name) for error in entry.objections())
        yield from coin_objections(self.coins)

    def _with(self, sections: Mapping[str, Any]) -> Self:
        return self.model_copy(update=sections)


def _merged(older: dict[str, T], newer: dict[str, T]) -> dict[str, T]:
    """Lay `newer` over `older`. Its entries take its order, and the other entries keep their places."""
    both, in_new_order = older | newer, iter(newer)
    return {name: both[name] for name in [next(in_new_order) if name in newer else name for name in both]}
