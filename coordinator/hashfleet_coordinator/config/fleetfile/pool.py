"""A pool's entry in the fleet file. Its keys come from the declaration in `pools.config`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, create_model, model_validator

from hashfleet_coordinator.config.fleetfile.errors import FieldError
from hashfleet_coordinator.config.fleetfile.values import Entry, Text, Word, algorithm_choice
from hashfleet_coordinator.mining.logins import LoginTemplate
from hashfleet_coordinator.pools.config import FIELD_OF_KEY, POOL_KEYS, BadPoolKey, PoolConfig, usable_fields
from hashfleet_coordinator.pools.urls import Scheme, parse_proxy, parse_url

REDACTED = "<redacted>"
# Each key that names a file, and the key that gets the file's content.
FILE_KEYS = {key.file_key: name for name, key in POOL_KEYS.items() if key.file_key}
# Stray characters that come with a login copied from a command line, a JSON file or a shortened display.
_COPYING_LEFTOVER = re.compile(r"""\.\.\.|["`]|^[\s'*]|[\s',;*\\]$|\s-+\w+""")


class _PoolAddress(Entry):
    algorithm: Annotated[Word, AfterValidator(lambda name: algorithm_choice(name) and name)]
    url: Annotated[Text, AfterValidator(lambda typed: str(parse_url(typed)))]


if TYPE_CHECKING:

    class _PoolKeys(_PoolAddress):
        """A type checker cannot see generated fields. `PoolEntry.config` gives the same values with types."""

        def __getattr__(self, key: str) -> Any: ...

else:
    _PoolKeys = create_model(
        "_PoolKeys",
        __base__=_PoolAddress,
        **{name: (key.syntax | None, Field(None, repr=not key.is_secret)) for name, key in POOL_KEYS.items()},
    )


class PoolEntry(_PoolKeys):
    """A pool's keys in their stored form. A key that was not given is None."""

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*cls.model_fields, *FILE_KEYS]

    @model_validator(mode="before")
    @classmethod
    def _read_xnsub(cls, given: Any) -> Any:
        """Turn the URL's ending #xnsub into the key that it stands for, since a stored URL has none."""
        if not isinstance(given, dict) or "#" not in str(given.get("url")):
            return given
        # A wrong URL, algorithm or switch is reported by its own field.
        with suppress(ValueError):
            url, choice = parse_url(str(given["url"])), algorithm_choice(str(given.get("algorithm")).strip())
            # The other dialects ignore #xnsub, because each of their jobs already carries its extranonce.
            if url.has_xnsub and "extranonce_subscribe" in usable_fields(choice.algorithm, url):
                given = {"extranonce_subscribe": True} | given
        return given

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        try:
            self.config("")
        except BadPoolKey as error:
            keys = {name: key for key, name in FIELD_OF_KEY.items()}
            raise FieldError(str(error), keys.get(error.key, error.key)) from None
        return self

    def objections(self) -> Iterator[FieldError]:
        if self.user and self.password and parse_url(self.url).scheme is Scheme.QUIC:
            yield FieldError(
                "quic:// sends one token, so password would replace user; for a pool, keep user and remove"
                " password, and for your own node, keep password (its miner-auth-token) and remove user",
                "password",
            )

    def login_warning(self) -> str:
        """Return a warning if `user` holds a false placeholder or a leftover of copying, or else ""."""
        if leftover := _COPYING_LEFTOVER.search(self.user or ""):
            return (
                f"user holds {leftover[0]!r}, which is no part of a wallet, but the pool gets it as written"
            )
        return LoginTemplate(self.config("").paid_login).lookalike_warning()

    def config(self, name: str) -> PoolConfig:
        algorithm, personalization = algorithm_choice(self.algorithm)
        given: dict[str, Any] = {"personalization": personalization}
        for key, declared in POOL_KEYS.items():
            if (value := getattr(self, key)) not in (None, ""):
                given[FIELD_OF_KEY[key]] = declared.load(value) if declared.load else value
        return PoolConfig(name, algorithm, parse_url(self.url), **given)

    def redacted(self) -> Self:
        hidden = {"password": self.password and REDACTED, "proxy": self._redacted_proxy}
        return self.model_copy(update=hidden)

    @property
    def _redacted_proxy(self) -> str | None:
        return parse_proxy(self.proxy).with_password(REDACTED) if self.proxy else None

    def with_secrets_of(self, stored: "PoolEntry | None") -> Self:
        """Restore redacted secrets from `stored`, unless they would then be sent to a different address."""
        restored: dict[str, str | None] = {}
        if self.proxy and parse_proxy(self.proxy).password == REDACTED:
            if not stored or stored._redacted_proxy != self._redacted_proxy:
                raise FieldError("no password is stored for this proxy and user; give it again", "proxy")
            restored["proxy"] = stored.proxy
        if self.password == REDACTED:
            if not stored or not stored.password:
                raise FieldError("no password is stored for this pool; give it again", "password")
            if stored._route != self._route:
                cause = "the stored password is not sent to a changed url, proxy or reconnect_hosts"
                raise FieldError(f"{cause}; give it again", "password")
            restored["password"] = stored.password
        return self.model_copy(update=restored)

    @property
    def _route(self) -> object:
        return self.url, self._redacted_proxy, self.reconnect_hosts
