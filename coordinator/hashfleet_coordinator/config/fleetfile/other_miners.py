"""What other miners' words for a setting mean here.

The nearest spelling is dangerous advice for these words. `core_clock: 200` is an offset in most miners, while
the key that is spelt most like it, `core_lock_mhz`, would hold the card at 200 MHz.
"""

import re
from collections.abc import Collection

_CORE_OFFSET = "core_offset_mhz, in MHz added to the core clock, such as 150"
_CORE_LOCK = "core_lock_mhz, in MHz at which the core clock is held, such as 1500"
_MEMORY_OFFSET = "memory_offset_mts, in MT/s as Hive OS counts it, which is twice Afterburner's MHz"
_MEMORY_LOCK = "memory_lock_mhz, in MHz at which the memory clock is held, such as 810"
_EITHER = "miners use it for an offset or for a lock. For an offset write {}. For a lock write {}"
_EITHER_CORE = _EITHER.format(_CORE_OFFSET, _CORE_LOCK)
_EITHER_MEMORY = _EITHER.format(_MEMORY_OFFSET, _MEMORY_LOCK)

# Each row has our key, the advice, and other miners' words without their separators.
_WORDS = (
    ("core_offset_mhz", _EITHER_CORE, "core clock coreclock cclock gpuclock gpucclock gpucore coreclk gclk"),
    ("core_offset_mhz", f"write {_CORE_OFFSET}", "coff coffset gpucoffset coreoffset coreclockoffset"),
    ("core_lock_mhz", f"write {_CORE_LOCK}", "cclk lockcclock lockcore lockcoreclock corelock coreclocklock"),
    (
        "memory_offset_mts",
        _EITHER_MEMORY,
        "mem memory memclock memoryclock mclock gpumclock gpumemclock memclk",
    ),
    (
        "memory_offset_mts",
        f"write {_MEMORY_OFFSET}",
        "moff moffset gpumoffset memoffset memoryoffset memclockoffset memoryclockoffset",
    ),
    (
        "memory_lock_mhz",
        f"write {_MEMORY_LOCK}",
        "mclk lockmclock lockmem lockmemory lockmemoryclock memlock memorylock memoryclocklock",
    ),
    (
        "power_limit_w",
        "write power_limit_w, in watts and never in percent",
        "pl plimit gpuplimit power powlim powertune powerlimitpercent tdp watts",
    ),
    (
        "voltage_offset_mv",
        "a voltage cannot be set outright. voltage_offset_mv moves it by some mV, such as -50 (AMD only)",
        "voltage corevoltage corevddc vddc cvddc cv lockcv",
    ),
    (
        "fan_percent",
        "write fan_percent for a fixed speed, and leave it out, rather than 0, for automatic",
        "fan fans gpufan fanspeed fancontrol",
    ),
    ("temperature_target_c", "write temperature_target_c, in °C", "tt targettemp temptarget fantemp"),
    (
        "pause_temperature_c",
        "write pause_temperature_c, the core's °C at which mining stops",
        "tstop templimit temperaturelimit maxtemp criticaltemp tempcutoff",
    ),
    (
        "resume_temperature_c",
        "write resume_temperature_c, the core's °C at which mining starts again",
        "tstart temperaturestart tempstart",
    ),
    (
        "pause_memory_temperature_c",
        "write pause_memory_temperature_c, the memory's °C at which mining stops",
        "tstopmem tmem",
    ),
    (
        "temperature_target_c",
        "a fan cannot be given a range. Write temperature_target_c, and it runs as fast as that needs",
        "fanmin",
    ),
    ("duty_cycle_percent", "to mine less, write duty_cycle_percent, from 1 to 100", "intensity gpuintensity"),
    ("algorithm", "write algorithm", "algo a par"),
    ("url", "write url, as stratum+tcp://HOST:PORT", "pool server host port stratum o"),
    ("url", "for TLS, start the url with stratum+ssl://", "tls ssl"),
    ("user", "write user, as WALLET or WALLET.WORKER", "wallet wal ewal address login username template u"),
    ("user", "add the worker name to user, as WALLET.WORKER", "worker workername rigid rig"),
    (
        "work_per_block",
        "write work_per_block, which is the network's hashrate times its block time in seconds",
        "difficulty diff networkdifficulty hashrate nethash nethashrate networkhashrate blocktime",
    ),
    ("fee_percent", "write fee_percent, such as 1 for 1%", "fee poolfee"),
    ("per_kwh", "write per_kwh, in whole units of your currency, such as 0.12", "price cost rate cents"),
    ("after", "write after, for how long a problem must last before it is sent", "delay wait for"),
    ("password", "write password", "pass p"),
    ("personalization", "write personalization", "pers personalisation"),
    ("exchange_rate", "write exchange_rate, which is one dollar in your currency", "currency"),
)
_MEANINGS = {word: (key, advice) for key, advice, words in _WORDS for word in words.split()}
# Patterns for words that are not listed above. Each row has a pattern and the listed word that it means.
_PATTERNS = (
    (r"(?=.*(mem|vram|tmem))(?=.*(stop|limit|max|crit)).*(temp|tstop)", "tstopmem"),
    (r"(?=.*(stop|limit|max|crit|cutoff|shutdown)).*temp", "tstop"),
    (r"(?=.*(mem|vram)).*(offset|oc$|overclock)", "moff"),
    (r"(?=.*(core|gpu)).*(offset|oc$|overclock)", "coff"),
    (r"(?=.*(mem|vram)).*(clock|clk|freq|speed)|(gpu)?(mem|vram)$", "mclock"),
    (r".*(clock|clk|freq)|corespeed|oc$", "cclock"),
    (r"(?=.*(percent|pct|target|cap|max)).*power", "pl"),
    (r"(min|max)fan|fan(min|max)", "fanmin"),
    (r".*vdd|.*undervolt", "voltage"),
)
_UNIT_OR_CARD_NUMBER = re.compile(r"(mhz|mts|mv|\d+)$")


def meaning_of(word: str, valid_keys: Collection[str]) -> tuple[str, str] | None:
    """Return our key for another miner's word, and advice on it, if that key is one of `valid_keys`."""
    folded = _UNIT_OR_CARD_NUMBER.sub("", re.sub(r"[-_\s]", "", word[:64].lower()))
    alike = next((listed for pattern, listed in _PATTERNS if re.match(pattern, folded)), "")
    meaning = _MEANINGS.get(folded) or _MEANINGS.get(alike)
    return meaning if meaning and meaning[0] in valid_keys else None
