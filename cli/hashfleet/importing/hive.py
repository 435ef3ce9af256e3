"""Hive OS flight sheets, and its overclock file for NVIDIA cards."""

import re
from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hashfleet.importing.draft import ImportDraft, PerCard, PoolDraft, refusal
from hashfleet.importing.miners import miner_named, pool_url, read_arguments
from hashfleet.importing.scripts import parse_script
from hashfleet_kernels.registry import UnknownAlgorithm, choose

_OVERCLOCK_KEYS = {
    "CLOCK": "core_offset_mhz",
    "MEM": "memory_offset_mts",
    "PLIMIT": "power_limit_w",
    "FAN": "fan_percent",
}
# Some versions of Hive OS take a larger CLOCK as a lock, and others as an offset.
_LARGEST_CORE_OFFSET = 500
_URL_PLACEHOLDERS = {"%URL%", "%URL_HOST%", "%URL_HOST%:%URL_PORT%"}


class _MinerConfig(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    url: str | None = None
    server: str | None = None
    port: str | None = None
    template: str | None = None
    worker: str | None = None
    password: str | None = Field(None, alias="pass")
    algo: str | None = None
    pers: str | None = None
    user_config: str | None = None


class _Item(BaseModel):
    coin: str | None = None
    miner: str | None = None
    pool_ssl: bool | None = None
    pool_urls: list[str] | None = None
    miner_config: _MinerConfig

    @property
    def is_minable(self) -> bool:
        return any(_is_known(name) for name in (self.coin, self.miner_config.algo) if name)


class _FlightSheet(BaseModel):
    items: list[_Item] = Field(min_length=1)


def _is_known(name: str) -> bool:
    try:
        return bool(choose(name))
    except UnknownAlgorithm:
        return False


def read_flight_sheet(text: str, name: str, draft: ImportDraft) -> None:
    try:
        items = _FlightSheet.model_validate_json(text).items
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise refusal(f"{name} is not a flight sheet as Hive OS exports it: {place}{first['msg']}") from None
    item = next((item for item in items if item.is_minable), items[0])
    for other in items:
        if other is not item:
            draft.leave_out(f"the flight sheet's second miner, {other.miner} on {other.coin}")
    config = item.miner_config
    # Go by the algorithm, since Hashfleet can mine an unknown coin that uses a known algorithm.
    names = [config.algo or item.coin, item.coin if _is_known(item.coin or "") else None]
    draft.algorithms += filter(None, names)
    draft.personalization = config.pers or draft.personalization
    draft.pools += _pools(item, name)
    for key, value in (config.model_extra or {}).items():
        if value and key not in ("miner", "install_url", "ver", "fork"):
            draft.leave_out(f"the flight sheet's {key}")
    _read_extra_arguments(item, draft)


def _pools(item: _Item, name: str) -> list[PoolDraft]:
    config = item.miner_config
    addresses = re.findall(r"[^\s,]+", config.url or config.server or "")
    if not addresses or _URL_PLACEHOLDERS.intersection(addresses):
        addresses = item.pool_urls or []
    elif config.port and config.port.isdecimal():
        addresses = [each if re.search(r":\d+$", each) else f"{each}:{config.port}" for each in addresses]
    if not addresses:
        raise refusal(f"{name} does not hold its pool's address; write it as `url` under miner_config")
    user = config.template or ""
    if config.worker and "%WORKER_NAME%" not in user:
        user += f".{config.worker}"
    parts = (address.rpartition("://") for address in addresses)
    urls = (pool_url(address, scheme, bool(item.pool_ssl)) for scheme, _, address in parts)
    return [PoolDraft(url, user, config.password or "") for url in urls]


def _read_extra_arguments(item: _Item, draft: ImportDraft) -> None:
    text = " ".join((item.miner_config.user_config or "").splitlines())
    words = [word for command in parse_script(text, "arguments.sh").commands for word in command]
    custom_name = str((item.miner_config.model_extra or {}).get("miner", ""))
    miner = miner_named(item.miner or "") or miner_named(custom_name)
    if not miner:
        for flag in (word.partition("=")[0] for word in words if word.startswith("-")):
            draft.leave_out(flag, "it is a flag of a miner that Hashfleet does not know")
        return
    read_arguments(miner, words, draft)


def is_overclock_file(variables: Mapping[str, str]) -> bool:
    return not variables.keys().isdisjoint(_OVERCLOCK_KEYS)


def read_overclock(variables: Mapping[str, str], name: str, draft: ImportDraft) -> None:
    """Read nvidia-oc.conf. Each list has one value for each card, and its last value repeats."""
    if {"CORE_CLOCK", "CORE_VDDC", "MEM_CLOCK"} & variables.keys():
        raise refusal(f"{name} is an overclock file for AMD cards, whose values do not carry over")
    for variable, text in variables.items():
        words, shown = text.split(), f"{variable}={text}"
        if not any(word != "0" for word in words):
            continue
        if variable not in _OVERCLOCK_KEYS:
            draft.leave_out(variable)
        elif not all(re.fullmatch(r"[-+]?\d{1,6}", word) for word in words):
            draft.leave_out(shown, "it is not a list of whole numbers with spaces between")
        else:
            values = [int(word) or None for word in words]
            if variable == "CLOCK" and (
                large := {each for each in values if each and each > _LARGEST_CORE_OFFSET}
            ):
                reason = "it could be a lock or an offset; if it is a lock, write it as core_lock_mhz"
                draft.leave_out(f"{', '.join(map(str, sorted(large)))} of {shown}", reason)
                values = [None if value in large else value for value in values]
            if (key := _OVERCLOCK_KEYS[variable]) in draft.settings:
                draft.leave_out(shown, f"the miner's own flag sets {key} after Hive OS does")
            else:
                draft.settings[key] = PerCard(dict(enumerate(values[:-1])), values[-1], "nvidia")
