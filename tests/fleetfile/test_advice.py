"""Pasted text, other miners' words, and files with several mistakes."""

import pytest

from hashfleet.pool_flags import startup_configuration
from hashfleet_coordinator.errors import BadInput
from hashfleet_kernels.registry import UnknownAlgorithm, canonical_name
from tests.fleetfile.test_reading import POOL, PROFILE, load, refusal


@pytest.mark.parametrize(
    ("text", "line", "character"),
    [
        (POOL.replace("user: u", "user: \u201ct1Example.rig\u201d"), 5, "left double quotation mark"),
        (POOL.replace("user: u", "user: \u2018t1Example\u2019"), 5, "U+2018"),
        (POOL.replace("user: u", "user: t1Example.rig\u20131"), 5, "en dash"),
        (POOL.replace("user: u", "user: t1Exa\u2026ple"), 5, "ellipsis"),
        (POOL.replace("user: u", "user: t1Example\u200b"), 5, "zero width space"),
        (POOL.replace("user: u", "user: t1Example\ufe0f"), 5, "variation selector"),
        (POOL.replace("user: u", "user: t1\u3164Example"), 5, "hangul filler"),
        (POOL.replace("user: u", "user: \u300ct1Example\u300d"), 5, "corner bracket"),
        (POOL.replace("user: u", "user: t1Example\u3002rig"), 5, "ideographic full stop"),
        (POOL.replace("user: u", "user: t1Ex\ufb01le"), 5, "type a plain fi"),
        (POOL.replace("user: u", "user: t1Ex\u0430mple.rig"), 5, "cyrillic small letter a"),
        (POOL.replace("user: u", "user: \u00e2\u20ac\u0153t1Example"), 5, "wrong encoding"),
        (POOL.replace("user: u", "\u200euser: u"), 5, "left-to-right mark"),
        (POOL.replace("decred", "\u201cdecred\u201d"), 3, "U+201C"),
        (POOL.replace("url: ", "url: \u201e"), 4, "U+201E"),
        (POOL.replace("url: ", "url\uff1a"), 4, "fullwidth colon"),
        (POOL + "    password: \u201cx\u201d", 6, "U+201C"),
        (PROFILE + "match:\n      model: \u201c*RTX 4090*\u201d", 4, "U+201C"),
        (PROFILE + "match:\n      model: '*RTX\u00a04090*'", 4, "no-break space"),
        (PROFILE + "match: {agent: [rig1, rig\u20112]}", 3, "non-breaking hyphen"),
        (PROFILE + "match: {labels: {site: \u00abbarn\u00bb}}", 3, "U+00AB"),
        (PROFILE + "match: {labels: {\u201csite\u201d: barn}}", 3, "U+201C"),
        (PROFILE + "core_offset_mhz: \u2013200", 3, "en dash"),
    ],
)
def test_a_pasted_character_is_named_with_its_line(text, line, character):
    message = refusal(text)
    assert message.startswith(f"f.yaml:{line}:")
    assert character in message


def test_a_pasted_character_in_a_match_is_named_beside_another_mistake():
    message = refusal(PROFILE + "match: {agent: [rig1, rig\u20112]}\n    launch_ms: soon")
    assert ["non-breaking hyphen" in line for line in message.splitlines()] == [True, False]


@pytest.mark.parametrize("user", ["\u201ct1Example\u201d", "t1Example.rig\u20131", "t1Ex\u0430mple"])
@pytest.mark.parametrize("mistake", ["    fee_percent: lots\n", PROFILE + "core_clock: 200\n"])
def test_a_pasted_character_is_named_beside_other_mistakes(user, mistake):
    pasted, other = refusal(POOL.replace("user: u", f"user: {user}") + mistake).splitlines()
    assert pasted.startswith("f.yaml:5:")
    assert "pasted" in pasted
    assert "pasted" not in other


@pytest.mark.parametrize(
    "valid",
    [
        "core_offset_mhz: \u2212200",
        "power_limit_w: 250\u00a0W",
        "power_limit_w: 250\u00a0",
        "match: {when: {zone: UTC, hours: 22:00\u201306:00}}",
        "match: {labels: {site: Ann\u2019s barn}}",
    ],
)
def test_a_value_that_is_valid_alone_is_not_blamed_beside_a_mistake(valid):
    load(PROFILE + valid)
    assert len(refusal(f"{PROFILE}{valid}\n    launch_ms: soon").splitlines()) == 1


def test_a_pasted_character_is_named_in_a_flag():
    with pytest.raises(BadInput, match=r"--user: .*U\+201C"):
        startup_configuration(algorithm="decred", pool=["a:1"], user="\u201cu\u201d")


@pytest.mark.parametrize(
    "user",
    [
        "t1Example,",
        "t1Exa...ple",
        "'t1Example'",
        "t1Example ",
        "t1Example -p x",
        "t1Example. {agent}",
        "t1Example.${agent}",
    ],
)
def test_a_leftover_of_copying_in_a_login_gets_a_warning(user):
    (warning,) = load(POOL.replace("user: u", f'user: "{user}"')).login_warnings()
    assert "no part of a wallet" in warning


@pytest.mark.parametrize(
    "user", ["\u0438\u0432\u0430\u043d1.rig", "t1A.rig\u0434\u043e\u043c", "jos\u00e9@a.example/x"]
)
def test_a_login_may_be_in_any_script(user):
    configuration = load(POOL.replace("user: u", f"user: {user}"))
    assert (configuration.pools["p"].user, configuration.login_warnings()) == (user, [])


def test_a_flag_may_repeat_its_value():
    startup = startup_configuration(algorithm=["decred"] * 2, pool=["a:1"], user=["u"] * 2)
    assert [pool.user for pool in startup.file.configuration.pools.values()] == ["u"]


def test_such_characters_are_kept_where_they_can_be_meant():
    match = "match: {labels: {site: Bob\u2019s barn}, when: {hours: 16\u201321, zone: UTC}}"
    text = f"{POOL}    password: a\u2013b # \u201cx\u201d\n{PROFILE}{match}\n    core_offset_mhz: \u2212200"
    configuration = load(text)
    assert configuration.pools["p"].password == "a\u2013b"
    assert configuration.profiles["a"].core_offset_mhz == -200


@pytest.mark.parametrize(
    ("word", "keys"),
    [
        ("core_clock", ["core_offset_mhz", "core_lock_mhz"]),
        ("core_clock_mhz", ["core_offset_mhz", "core_lock_mhz"]),
        ("gpu-cclock0", ["core_offset_mhz", "core_lock_mhz"]),
        ("memory_clock", ["memory_offset_mts", "memory_lock_mhz"]),
        ("memory_offset_mhz", ["memory_offset_mts"]),
        ("coff", ["core_offset_mhz"]),
        ("cclk", ["core_lock_mhz"]),
        ("mclk", ["memory_lock_mhz"]),
        ("PLIMIT", ["power_limit_w"]),
        ("temp_limit", ["pause_temperature_c"]),
        ("core_oc", ["core_offset_mhz"]),
        ("vram_offset", ["memory_offset_mts"]),
        ("power_percent", ["power_limit_w"]),
        ("temperature_limit_c", ["pause_temperature_c"]),
        ("max_mem_temp", ["pause_memory_temperature_c"]),
        ("min_fan", ["temperature_target_c"]),
    ],
)
def test_another_miners_word_gets_its_meaning(word, keys):
    advice = refusal(f"{PROFILE}{word}: 200").partition(";")[2]
    assert [each.strip(",") for each in advice.split() if "_" in each] == keys
    assert "did you mean" not in advice


def test_every_mistake_is_reported_once_and_in_line_order():
    text = POOL.replace("algorithm", "algo").replace("user", "wallet") + "    password_file: x\n"
    text += PROFILE + "fan_percent: 140\n    pl: 1\n    launch_ms:\n    match: {modle: x}\nbudget: {}"
    assert [int(line.split(":")[1]) for line in refusal(text).splitlines()] == [3, 5, 6, 9, 10, 11, 12, 13]
    assert refusal(PROFILE + "\n    ".join(f"k{n}: 1" for n in range(25))).endswith("and 5 more errors")


@pytest.mark.parametrize(
    ("names", "ours"),
    [
        ("ZEC Zcash", "zcash"),
        ("EQUI192_7 192,7 192_7 equihash192_7 Equihash(192,7) equihash192", "equihash-192-7"),
        ("ZHash equihash144 144_5", "equihash-144-5"),
        ("DCR blake3_decred", "decred"),
        ("QUAN", "quantus"),
    ],
)
def test_the_names_that_pools_and_miners_use_are_accepted(names, ours):
    assert set(map(canonical_name, names.split())) == {ours}


@pytest.mark.parametrize(
    "name", ["etchash", "ethash", "kawpow", "bitcoin", "ETC", "ZEN", "equihash-125-4", "zelhash", "blake3"]
)
def test_what_is_not_mined_is_not_taken_for_a_misspelling(name):
    with pytest.raises(UnknownAlgorithm, match="does not mine it"):
        canonical_name(name)


def test_an_automatic_personalization_is_the_pools_or_else_the_coins():
    pool = load(POOL.replace("decred", "BTCZ") + "    personalization: auto").pools["p"]
    assert pool.config("p").job_personalization == b"BitcoinZ"


@pytest.mark.parametrize(
    ("login", "words"),
    [
        ("user: t1Example{agent}", "no dot before {agent}"),
        ("user: qzYourAddress.{agent}", "an example in place of a wallet"),
        ("user: YOUR_WALLET.rig", "an example in place of a wallet"),
        ("user: u\n    password: secret,ID=%WORKER_NAME%", "placeholders work only in user"),
    ],
)
def test_a_login_that_is_probably_not_meant_gets_a_warning(login, words):
    (warning,) = load(POOL.replace("user: u", login)).login_warnings()
    assert words in warning
    assert "secret" not in warning


def test_a_pools_coin_must_be_of_its_algorithms_family():
    assert "f.yaml:6: pools.p.coin: this coin is mined with equihash-192-7" in refusal(POOL + "    coin: ZCL")
    assert load(POOL.replace("decred", "equihash") + "    coin: ZCL").pools["p"].coin == "ZCL"
    assert load(POOL + "    coin: afork").pools["p"].coin == "afork"


@pytest.mark.parametrize("word", ["block_time", "difficulty", "nethash"])
def test_an_explorers_figure_is_explained_as_work_per_block(word):
    assert "hashrate times its block time" in refusal(f"coins: {{quantus: {{{word}: 12}}}}")


def test_a_coin_replaces_the_entry_under_its_other_name():
    stored = load("coins: {zclassic: {price: 1}, quantus: {price: 2}}")
    merged = stored.merged_with(load("coins: {ZCL: {price: 3}}"))
    assert {name: coin.price for name, coin in merged.coins.items()} == {"quantus": 2, "ZCL": 3}
