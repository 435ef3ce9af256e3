"""The command lines of lolMiner, SRBMiner, miniZ and GMiner."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath

from hashfleet.importing.draft import ImportDraft, PerCard, PoolDraft, refusal

_MEMORY_OFFSET = (
    "that miner does not say whether the offset is of the memory's clock or of its transfer rate, which is"
    " twice as much; find the right memory_offset_mts with `coordinatorctl tune`"
)
_LOCK_OR_OFFSET = "it could be a lock or an offset; write core_lock_mhz or core_offset_mhz yourself"
_ON = ("", "1", "on", "true", "yes")
_OFF = ("0", "off", "false", "no")
_IS_FLAG = re.compile(r"--?[A-Za-z]")


@dataclass(frozen=True, slots=True)
class OtherMiner:
    name: str
    # Flags, with spaces between, by what they give: algorithm, pool, user and so on.
    flags: Mapping[str, str]
    # The profile key of each flag that takes one value for each card.
    settings: Mapping[str, str] = field(default_factory=dict)
    # The reason to leave out each flag whose meaning is not certain.
    unclear: Mapping[str, str] = field(default_factory=dict)
    # Whether a list of values follows the list of chosen cards, and not the order of all cards.
    lists_follow_chosen_cards: bool = False
    # Whether one flag takes the backups too, with commas.
    lists_pools: bool = False

    def meaning_of(self, flag: str) -> str:
        return next((meaning for meaning, flags in self.flags.items() if flag in flags.split()), "")


MINERS = (
    OtherMiner(
        "lolMiner",
        {
            "algorithm": "--algo -a --coin -c",
            "personalization": "--pers",
            "cards": "--devices",
            "pool": "--pool -p",
            "port": "--port",
            "tls": "--tls",
            "user": "--user -u",
            "password": "--pass",
            "worker": "--worker",
        },
        settings={
            "--cclk": "core_lock_mhz",
            "--coff": "core_offset_mhz",
            "--mclk": "memory_lock_mhz",
            "--pl": "power_limit_w",
            "--fan": "fan_percent",
        },
        unclear={"--moff": _MEMORY_OFFSET},
    ),
    OtherMiner(
        "SRBMiner",
        {
            # The CPU's algorithm counts, so that its pool and wallet are never taken for the cards' own.
            "algorithm": "--algorithm --algorithm-gpu --algorithm-cpu -a",
            "cards": "--gpu-id",
            "pool": "--pool -o",
            "tls": "--tls",
            "user": "--wallet -u",
            "password": "--password -p",
            "worker": "--worker",
        },
        settings={
            "--gpu-cclock0": "core_lock_mhz",
            "--gpu-coffset0": "core_offset_mhz",
            "--gpu-mclock0": "memory_lock_mhz",
            "--gpu-plimit0": "power_limit_w",
            "--gpu-fan0": "fan_percent",
        },
        unclear={"--gpu-moffset0": _MEMORY_OFFSET},
        lists_follow_chosen_cards=True,
        lists_pools=True,
    ),
    OtherMiner(
        "miniZ",
        {
            "algorithm": "--par --algo",
            "personalization": "--pers",
            "cards": "--cuda-devices -cd",
            "pool": "--url --server -l",
            "port": "--port",
            "user": "--user -u",
            "password": "--pass -p",
            "worker": "--worker",
        },
        unclear={"--gpuclock": _LOCK_OR_OFFSET, "--memclock": _MEMORY_OFFSET, "--memoffset": _MEMORY_OFFSET},
    ),
    OtherMiner(
        "GMiner",
        {
            "algorithm": "--algo -a",
            "personalization": "--pers",
            "cards": "--devices -d",
            "pool": "--server -s",
            "port": "--port -n",
            "tls": "--ssl",
            "user": "--user -u",
            "password": "--pass -p",
            "worker": "--worker",
        },
        settings={
            "--lock_cclock": "core_lock_mhz",
            "--lock_mclock": "memory_lock_mhz",
            "--fan": "fan_percent",
            "--templimit": "pause_temperature_c",
            "-t": "pause_temperature_c",
        },
        unclear={
            "--cclock": _LOCK_OR_OFFSET,
            "--mclock": _MEMORY_OFFSET,
            "--pl": "it could be in watts or in percent; write power_limit_w yourself",
        },
    ),
)
MINER_NAMES = ", ".join(miner.name for miner in MINERS)


def miner_named(program: str) -> OtherMiner | None:
    """Recognise a miner by its program's path, on Linux or Windows. GMiner's program is called `miner`."""
    name = PureWindowsPath(program).name.lower().removesuffix(".exe")
    name = "gminer" if name == "miner" else name
    return next((each for each in MINERS if re.fullmatch(rf"{each.name.lower()}([-_][\w.-]*)?", name)), None)


def read_arguments(miner: OtherMiner, words: Sequence[str], draft: ImportDraft) -> None:
    """Add what a miner's arguments say to `draft`, with a note for each flag that is left out."""
    given: dict[str, list[str]] = defaultdict(list)
    lists: dict[str, str] = {}
    for flag, value in _flags(words, draft):
        if meaning := miner.meaning_of(flag):
            given[meaning].append(value)
        elif flag in miner.settings:
            lists[flag] = value
        else:
            # The value of an unknown flag could be a secret.
            draft.leave_out(f"{flag} {value}" if flag in miner.unclear else flag, miner.unclear.get(flag, ""))
    draft.algorithms += given["algorithm"]
    draft.personalization = (given["personalization"] or [draft.personalization])[-1]
    # A flight sheet lists its pools first, and its extra arguments may then turn TLS on for them.
    if draft.pools and given["tls"] and not given["pool"] and _is_on(given.pop("tls")[-1]):
        draft.pools = [replace(pool, url=pool.url.replace("+tcp://", "+ssl://")) for pool in draft.pools]
    draft.pools += _pools(miner, given, draft)
    is_every_card = _read_cards(" ".join(given["cards"]), draft)
    for flag, text in lists.items():
        _read_list(miner, flag, text, is_every_card, draft)


def _flags(words: Sequence[str], draft: ImportDraft) -> list[tuple[str, str]]:
    """Pair each flag with the words up to the next flag. A negative number is a value."""
    flags: list[list[str]] = []
    for word in words:
        if _IS_FLAG.match(word):
            flags.append(word.split("=", 1))
        elif flags:
            flags[-1].append(word)
        else:
            draft.leave_out("a word before the first flag")
    return [(flag, " ".join(values)) for flag, *values in flags]


def _pools(miner: OtherMiner, given: dict[str, list[str]], draft: ImportDraft) -> list[PoolDraft]:
    keys = ("pool", "port", "tls", "user", "password", "worker")
    values = {key: given[key] for key in keys}
    if miner.lists_pools:
        # A password may hold commas itself, so SRBMiner puts "!" between passwords.
        values = {key: _split(values[key], "!" if key == "password" else ",!") for key in keys}
    count = len(values["pool"])
    for key in keys[1:]:
        if values[key] and not count:
            draft.leave_out(f"the {key}", "no pool goes with it")
        # With any other count, a wallet could end up at the wrong pool.
        elif len(values[key]) not in (0, 1, count):
            flag = miner.flags[key].split()[0]
            raise refusal(f"there are {count} pools but {len(values[key])} of {flag}; give one, or one each")
    rows = (
        {key: each[number % len(each)] for key, each in values.items() if each} for number in range(count)
    )
    return [_pool(row) for row in rows]


def _split(texts: list[str], separators: str) -> list[str]:
    return [part.strip() for text in texts for part in re.split(f"[{separators}]", text)]


def _pool(given: dict[str, str]) -> PoolDraft:
    scheme, _, address = given["pool"].rpartition("://")
    login, _, address = address.rpartition("@")
    user, _, password = login.partition(":")
    if "port" in given and not re.search(r":\d+", address.rpartition("]")[2]):
        address += f":{given['port']}"
    user = user or given.get("user", "")
    if user and given.get("worker"):
        user += f".{given['worker']}"
    url = pool_url(address, scheme, _is_on(given.get("tls", "off")))
    return PoolDraft(url, user, password or given.get("password", ""))


def _is_on(tls: str) -> bool:
    if tls.lower() not in _ON + _OFF:
        raise refusal(f'"{tls}" is neither on nor off, so it is not clear whether the pool uses TLS')
    return tls.lower() in _ON


def pool_url(address: str, scheme: str, uses_tls: bool) -> str:
    """Make a Hashfleet URL of HOST:PORT and another miner's scheme, which may be empty."""
    if uses_tls or re.search("ssl|tls", scheme, re.IGNORECASE):
        scheme = "stratum+ssl"
    elif re.fullmatch(r"(stratum\d?)?\+?(tcp)?", scheme, re.IGNORECASE):
        scheme = "stratum+tcp"
    return f"{scheme}://{address}"


def _read_cards(text: str, draft: ImportDraft) -> bool:
    """Note which cards mine, and return whether that is all of them."""
    words = re.findall(r"[^\s,!]+", text)
    if not words or text.lower() == "all":
        return True
    if all(word.isdecimal() and len(word) < 4 for word in words):
        draft.cards = list(map(int, words))
    else:
        draft.leave_out(f"the choice of cards, {text}", "choose them with `match` and `enabled` in a profile")
    return False


def _read_list(miner: OtherMiner, flag: str, text: str, is_every_card: bool, draft: ImportDraft) -> None:
    words = re.split(r"\s*[,!]\s*|\s+", text.strip())
    if not all(re.fullmatch(r"[-+]?\d{1,6}|[*_]", word) for word in words):
        draft.leave_out(f"{flag} {text}", "it is not a list of whole numbers")
        return
    # Every one of these miners takes 0 to mean that a card is left as it is.
    values = [None if word in "*_" else int(word) or None for word in words]
    key, chosen = miner.settings[flag], draft.cards
    if len(values) == 1:
        draft.settings[key] = PerCard({}, values[0])
    elif is_every_card or (chosen and chosen == list(range(len(chosen)))):
        draft.settings[key] = PerCard(dict(enumerate(values)))
    elif chosen and miner.lists_follow_chosen_cards:
        draft.settings[key] = PerCard(dict(zip(chosen, values, strict=False)))
    else:
        draft.leave_out(
            f"{flag} {text}", "only some cards mine, so it is not clear which card each value is for"
        )
