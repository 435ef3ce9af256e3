"""A pool's entry in the fleet file. Its keys come from the declaration in `pools.config`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, create_model, model_validator

from hashfleet_coordinator.config.fleetfile.errors import FieldError
from hashfleet_coordinator.config.fleetfile.values import Entry, Text, Word, algorithm_choice
from hashfleet_coordinator.mining.logins import PLACEHOLDER_ADVICE, LoginTemplate
from hashfleet_coordinator.pools.config import FIELD_OF_KEY, POOL_KEYS, BadPoolKey, PoolConfig, usable_fields
from hashfleet_coordinator.pools.urls import Scheme, parse_proxy, parse_url
from hashfleet_kernels.registry import UnknownAlgorithm, choose

REDACTED = "<redacted>"
# Each key that names a file, and the key that gets the file's content.
FILE_KEYS = {key.file_key: name for name, key in POOL_KEYS.items() if key.file_key}
# What the manual, and most pools' help pages, write in place of a wallet.
_SAMPLE_WALLET = re.compile(r"your[-_]?(wallet|address)", re.IGNORECASE)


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
        # A job may name another Equihash set than `algorithm` does, so only the families are compared.
        with suppress(UnknownAlgorithm):
            needed, mined = (choose(each).algorithm for each in (self.coin or "", self.algorithm))
            if needed.plan_module != mined.plan_module:
                yield FieldError(
                    f"this coin is mined with {needed.name}, not {mined.name}; correct one", "coin"
                )

    def login_warnings(self) -> Iterator[str]:
        """Yield a warning for each part of the login that is probably not what its author meant."""
        login = self.config("").paid_login
        if warning := LoginTemplate(login).warning():
            yield f"{warning}. {PLACEHOLDER_ADVICE}"
        elif _SAMPLE_WALLET.search(login):
            yield "user still holds an example in place of a wallet. Write your own wallet address."
        if login and LoginTemplate(self.password or "").is_per_agent:
            yield "placeholders work only in user, so the pool gets the password as written."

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
