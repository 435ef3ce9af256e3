"""A notification target's entry in the fleet file. Its URLs are secrets, so no error repeats one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hashfleet_coordinator.config.fleetfile.errors import BadKey, FieldError, nearest, shown
from hashfleet_coordinator.config.fleetfile.pool import REDACTED
from hashfleet_coordinator.config.fleetfile.values import Entry, Seconds, switch, text, word
from hashfleet_coordinator.config.fleetfile.windows import Zone, minute_of_day
from hashfleet_coordinator.notifications.delivery import refusals_of
from hashfleet_coordinator.queries.problems import Severity

# Each key that names a file, and the key that gets the file's content.
URL_FILE_KEYS = {"url_file": "url", "heartbeat_url_file": "heartbeat_url"}

# Each target that is being sent to takes a process.
_MOST_TARGETS = 16
_LONGEST_URL = 4096
_LONGEST_AFTER_S = 7 * 86400
_USUAL_SUMMARY_TIME = "08:00"


def _url(value: object) -> str:
    url = text(value).strip()
    if url == REDACTED:
        return url
    if len(url) > _LONGEST_URL:
        raise ValueError(f"this is longer than the limit of {_LONGEST_URL} characters")
    if not re.match(r"[A-Za-z0-9]+://", url):
        raise ValueError("this is not a URL; it must start with a service, as in ntfys:// or https://")
    if not url.isprintable() or " " in url:
        raise ValueError("this must be one URL on one line; remove its spaces, or write each as %20")
    return url


def _web_address(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if url == REDACTED or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return url
    raise ValueError("this must be a web address, such as https://ping.example/abc")


def _severity(value: object) -> str:
    typed = word(value).lower()
    if typed not in list(Severity):
        raise ValueError(f"{shown(value)} is not a severity; {nearest(typed, Severity)}")
    return typed


def _after(seconds: float) -> float:
    if seconds > _LONGEST_AFTER_S:
        raise ValueError("this is longer than the limit of 7 days")
    return float(round(seconds))


def _summary_time(value: object) -> str | None:
    """Read a time of day, or a switch. Return HH:MM, or None for no summary."""
    if (minute := minute_of_day(word(value).lower())) is not None:
        return f"{minute // 60 % 24:02}:{minute % 60:02}"
    try:
        return _USUAL_SUMMARY_TIME if switch(value) else None
    except ValueError:
        raise ValueError(f'{shown(value)} is not a time of day; write it like "08:00" or 8pm') from None


_Url = Annotated[str, BeforeValidator(_url)]


class NotificationTarget(Entry):
    """A place that gets messages, a heartbeat, or both."""

    # An Apprise URL.
    url: _Url | None = Field(None, repr=False)
    heartbeat_url: Annotated[_Url, AfterValidator(_web_address)] | None = Field(None, repr=False)
    # The least severity that is sent.
    severity: Annotated[Severity, BeforeValidator(_severity)] = Severity.WARNING
    # How long a problem must last before it is sent.
    after: Annotated[Seconds, AfterValidator(_after)] = 120.0
    daily_summary: Annotated[str | None, BeforeValidator(_summary_time)] = None
    # The time zone of `daily_summary`. None stands for the coordinator's own.
    zone: Zone | None = None

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*cls.model_fields, *URL_FILE_KEYS]

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.url and not self.heartbeat_url:
            raise FieldError("this key is missing; add url, url_file or heartbeat_url", "url")
        for key in self.stated().keys() - {"heartbeat_url"} if not self.url else ():
            raise FieldError("this has no effect on a heartbeat; add a url for messages, or remove it", key)
        return self

    def redacted(self) -> Self:
        return self.model_copy(update={key: REDACTED for key in URL_FILE_KEYS.values() if getattr(self, key)})

    def with_secrets_of(self, stored: "NotificationTarget | None") -> Self:
        """Restore redacted URLs from the stored entry."""
        restored = {}
        for key in URL_FILE_KEYS.values():
            if getattr(self, key) == REDACTED:
                if not (url := getattr(stored, key, None)):
                    raise FieldError(f"no {key} is stored under this name; give it again", key)
                restored[key] = url
        return self.model_copy(update=restored)


def without_url_names(section: object) -> object:
    """Refuse a URL that stands where a name should, since names are shown in errors and events."""
    for name in section if isinstance(section, dict) else ():
        if "://" in str(name):
            raise BadKey("give the target a name, and put its URL under it, as in `phone: {url: ...}`", name)
    return section


def unusable_targets(targets: Mapping[str, NotificationTarget]) -> Iterator[FieldError]:
    """Yield an error for each URL in a new file that Apprise cannot or may not use. This blocks.

    A stored revision is never checked in this way, so it loads whatever a later Apprise makes of it.
    """
    if len(targets) > _MOST_TARGETS:
        yield FieldError(f"there are over {_MOST_TARGETS} targets; remove some", "notifications")
        return
    urls = {name: each.url for name, each in targets.items() if each.url and each.url != REDACTED}
    for name, refusal in zip(urls, refusals_of(tuple(urls.values())), strict=True):
        if refusal:
            yield FieldError(refusal, "notifications", name, "url")
