"""A pool's entry in the fleet file."""

import re
from typing import Annotated, Self
from urllib.parse import quote

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hashfleet_coordinator.config.fleetfile.errors import FieldError, nearest, shown
from hashfleet_coordinator.config.fleetfile.values import (
    Entry,
    Personalization,
    Seconds,
    Switch,
    Text,
    Word,
    algorithm_choice,
    comma_separated,
    number,
)
from hashfleet_coordinator.pools.config import MOST_CONNECTIONS, NETWORKS, BadPoolKey, PoolConfig, parse_pin
from hashfleet_coordinator.pools.urls import parse_host, parse_proxy, parse_url

REDACTED = "<redacted>"
# Keys that name a file, and the key that gets its content. Only content is ever stored or sent.
FILE_KEYS = {"password_file": "password", "cert_sha256_file": "cert_sha256", "ca_file": "ca_certificate"}
# The keys whose field in PoolConfig has another name.
CONFIG_FIELDS = {"max_job_age": "max_job_age_s", "failback_after": "failback_after_s"}

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


def _network(name: str) -> str:
    if name.lower() not in NETWORKS:
        raise ValueError(f"{shown(name)} is not a network; {nearest(name, NETWORKS)}")
    return name.lower()


def _certificates(pem: str) -> str:
    """Without any private key that shares their file, since certificates are not redacted."""
    if not (found := _CERTIFICATE.findall(pem)):
        raise ValueError("this holds no PEM certificate; give one such as dcrd's rpc.cert")
    return "\n".join(found).replace("\r", "") + "\n"


def _proxy_text(typed: str, password: str | None = None) -> str:
    proxy = parse_proxy(typed)
    if not proxy.password:
        return str(proxy)
    return str(proxy).replace("@", f":{password or quote(proxy.password, safe='')}@", 1)


class Pool(Entry):
    algorithm: Annotated[Word, AfterValidator(lambda name: algorithm_choice(name) and name)]
    url: Annotated[Text, AfterValidator(lambda typed: str(parse_url(typed)))]
    user: Text | None = None
    password: Text | None = Field(default=None, repr=False)
    personalization: Personalization = None
    cert_sha256: Annotated[Text, AfterValidator(parse_pin)] | None = None
    ca_certificate: Annotated[Text, AfterValidator(_certificates)] | None = None
    network: Annotated[Word, AfterValidator(_network)] | None = None
    max_job_age: Seconds | None = None
    failback_after: Seconds | None = None
    max_submit_rate: Annotated[float, number(0.001, 1e6, {"/s": 1})] | None = None
    max_connections: Annotated[int, number(1, MOST_CONNECTIONS, whole=True)] | None = None
    user_agent: Word | None = None
    proxy: Annotated[Text, AfterValidator(lambda typed: _proxy_text(typed))] | None = Field(None, repr=False)
    reconnect_hosts: (
        Annotated[tuple[str, ...], BeforeValidator(lambda hosts: [*map(parse_host, comma_separated(hosts))])]
        | None
    ) = None
    extranonce_subscribe: Switch | None = None

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*cls.model_fields, *FILE_KEYS]

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        try:
            self.config("")
        except BadPoolKey as error:
            keys = {name: key for key, name in CONFIG_FIELDS.items()}
            raise FieldError(str(error), keys.get(error.key, error.key)) from None
        return self

    def config(self, name: str) -> PoolConfig:
        algorithm, personalization = algorithm_choice(self.algorithm)
        given = {CONFIG_FIELDS.get(key, key): value for key, value in self if value is not None}
        given |= {
            "algorithm": algorithm,
            "url": parse_url(self.url),
            "personalization": self.personalization.encode() if self.personalization else personalization,
            "proxy": parse_proxy(self.proxy) if self.proxy else None,
        }
        return PoolConfig(name, **given)

    def redacted(self) -> Self:
        hidden = {"password": self.password and REDACTED, "proxy": self._redacted_proxy}
        return self.model_copy(update=hidden)

    @property
    def _redacted_proxy(self) -> str | None:
        return self.proxy and _proxy_text(self.proxy, REDACTED)

    def with_secrets_of(self, stored: "Pool | None") -> Self:
        """Undo `redacted`, unless a secret would then travel to somewhere new."""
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
