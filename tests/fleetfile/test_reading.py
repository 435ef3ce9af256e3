from datetime import datetime
from pathlib import Path

import pytest

from hashfleet_coordinator.config.fleetfile.loading import read_fleet_file, receive_fleet_file
from hashfleet_coordinator.config.fleetfile.prices import price_per_kwh
from hashfleet_coordinator.config.fleetfile.profile import Profile
from hashfleet_coordinator.config.fleetfile.writing import changes_between, to_yaml
from hashfleet_coordinator.config.layering import SETTINGS_FIELDS
from hashfleet_coordinator.errors import BadInput
from hashfleet_proto.v1.settings_pb2 import Settings

EXAMPLES = Path(__file__).parents[2] / "examples"
POOL = "pools:\n  p:\n    algorithm: decred\n    url: pool.example:5550\n    user: u\n"
PROFILE = "profiles:\n  a:\n    "


def load(text):
    return receive_fleet_file(text if isinstance(text, bytes) else text.encode(), "f.yaml", {}).configuration


def refusal(text):
    with pytest.raises(BadInput) as error:
        load(text)
    return str(error.value)


@pytest.mark.parametrize("typed", ["250", '"250"', "250W", "250 w", "+250.0", "0.25kW", "250 # quiet"])
def test_a_number_reads_the_same_however_it_is_typed(typed):
    assert load(f"{PROFILE}power_limit_w: {typed}").profiles["a"].power_limit_w == 250


@pytest.mark.parametrize("typed", ["0x00ff", "007", "1e5", "12:30", "no", "null", "1_000", "2024-01-01"])
def test_a_password_stays_as_typed_and_survives_being_printed(typed):
    configuration = load(POOL.replace("user: u", f"user: {typed}") + f"    password: {typed}")
    assert (configuration.pools["p"].user, configuration.pools["p"].password) == (typed, typed)
    assert load(to_yaml(configuration, 1)).with_secrets_of(configuration) == configuration


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    assert load(POOL.replace("\n", "\r\n").encode(encoding)) == load(POOL)


def test_anchors_merge_and_own_keys_win():
    text = "x-base: &base {launch_ms: 5, fan_percent: 50}\nprofiles:\n  a: {<<: *base, launch_ms: 9}\n  b:\n"
    profiles = load(text).profiles
    assert (profiles["a"].settings(), profiles["b"].settings()) == ({"launch_ms": 9, "fan_percent": 50}, {})


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (PROFILE + "power_limit: 1", 3, "did you mean power_limit_w?"),
        ("profile:\n  a: {}", 1, "did you mean profiles?"),
        (PROFILE + "launch_ms: 5\n    launch_ms: 6", 4, "repeats the key on line 3"),
        (PROFILE + "fan_percent: 140", 3, "give 0 to 100 %"),
        (PROFILE + "power_limit_w: 1,500", 3, "ambiguous"),
        (PROFILE + "power_limit_w: .nan", 3, "not a number"),
        (PROFILE + "power_limit_w: 250MHz", 3, "not a number of W"),
        (PROFILE + "power_limit_w:", 3, "has no value"),
        (PROFILE + "core_offset_mhz: 1.5", 3, "whole number"),
        (PROFILE + "enabled: maybe", 3, "neither true nor false"),
        (PROFILE + "backend: cude", 3, "did you mean cuda?"),
        (PROFILE + "knobs:\n      group_sise: 64", 4, "did you mean group_size?"),
        (PROFILE + "match: {algorithm: quantus}\n    knobs: {group_size: 1024}", 4, "out of range"),
        (PROFILE + "fan_percent: 50\n    temperature_target_c: 60", 3, "not both"),
        (PROFILE + "pause_temperature_c: 70\n    resume_temperature_c: 75", 4, "below pause_temperature_c"),
        (PROFILE + "match:\n      model: *RTX 4090*", 4, "in quotes"),
        (PROFILE + "match: {when: {zone: Europe/Berlim}}", 3, "did you mean Europe/Berlin?"),
        (PROFILE + "match: {when: {zone: UTC, days: mon-fry}}", 3, "did you mean fri?"),
        (PROFILE + "match: {when: {zone: UTC, hours: 16:00-25:00}}", 3, "not a span of hours"),
        (PROFILE + "match:\n      when: {days: mon}", 4, "zone: this key is missing"),
        ("profiles:\n\ta: {}", 2, "tab"),
        ("profiles:\n  - a", 1, "no dashes"),
        ("profiles:\n  a:\N{NO-BREAK SPACE}\n    launch_ms: 5", 3, "no-break space"),
        (f"```yaml\n{POOL}```", 1, "Markdown"),
        ("just words", 1, "key: value"),
        (POOL + "---\n" + POOL, 6, "second document"),
        (POOL.replace("decred", "decerd"), 3, "did you mean decred?"),
        (POOL + "    network: testnet", 6, "did you mean testnet3?"),
        (POOL + "    max_job_age: 0", 6, "above 0"),
        (POOL + "    password_file: token", 6, "does not read its own disk"),
    ],
)
def test_a_refusal_gives_the_file_the_line_and_the_cause(text, line, words):
    message = refusal(text)
    assert message.startswith(f"f.yaml:{line}:")
    assert words in message


@pytest.mark.parametrize(
    "text",
    [
        POOL + "    password: *hunter2",
        POOL + "    password: !hunter2",
        POOL + "    password: &hunter2",
        POOL + '    password: "hunter2',
        POOL + "    password: hunter2: x",
        POOL + "    password: [hunter2]",
        POOL + "    password: {hunter2}",
        POOL + "    password:hunter2\n    network: simnet",
        POOL + "    pasword: hunter2",
        POOL + "    password_file: hunter2",
        POOL + "    network: mainnet\n      password:hunter2",
        POOL + "    proxy: http://me:hunter2@proxy:1",
        POOL.replace("pool.example", "me:hunter2@pool.example"),
        "pools: {p: {algorithm: decred, url: 'a:1', password: x,hunter2}}",
        "pools: {p: {algorithm: decred, url: 'a:1', password:hunter2}}",
    ],
)
def test_no_refusal_repeats_a_secret(text):
    assert "hunter2" not in refusal(text)


def test_files_past_the_limits_are_refused():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    assert "aliases expand" in refusal("\n".join(["x-0: &a0 lol", *levels]))
    assert "1 MiB" in refusal("#" * (2**20 + 1))
    assert "too deeply" in refusal("[" * 2000)
    assert "contains itself" in refusal("pools: &a {p: *a}")
    assert "is empty" in refusal("# nothing")
    assert "UTF-8" in refusal(b"pools: \xff\xfe\x00")


def test_a_named_file_is_read_beside_the_fleet_file_and_never_by_the_receiver(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    (tmp_path / "f.yaml").write_text(POOL + "    password_file: token")
    read = read_fleet_file(tmp_path / "f.yaml")
    assert read.configuration.pools["p"].password == "hunter2"
    assert receive_fleet_file(read.data, "f.yaml", read.attachments).configuration == read.configuration
    assert "own disk" in refusal(POOL + f"    password_file: {tmp_path / 'token'}")


def test_secrets_are_redacted_in_files_and_in_changes():
    secret = POOL + "    password: hunter2\n    proxy: socks5://me:hunter2%40@proxy:1080"
    stored, changed = load(secret), load(secret.replace("hunter2", "hunter3"))
    changes = changes_between(stored, changed)
    assert [change.key for change in changes] == ["password", "proxy"]
    assert "hunter" not in to_yaml(stored, 1) + repr(changes) + repr(stored)
    restored = load(to_yaml(stored, 1)).with_secrets_of(stored)
    assert restored.pools["p"].config("p").proxy.password == "hunter2@"


def test_every_setting_but_the_budgets_own_has_a_key():
    keys = {SETTINGS_FIELDS.get(key, key) for key in Profile.model_fields}
    assert set(Settings.DESCRIPTOR.fields_by_name) - keys == {"power_limit_required"}


@pytest.mark.parametrize(
    ("when", "time", "is_open"),
    [
        ("days: mon-fri, hours: 16:00-21:00", "2027-03-26T15:00Z", True),
        ("days: mon-fri, hours: 16:00-21:00", "2027-03-26T14:59Z", False),
        ("days: mon-fri, hours: 16:00-21:00", "2027-03-29T14:00Z", True),
        ("days: mon-fri, hours: 16:00-21:00", "2027-03-29T19:00Z", False),
        ("days: Weekdays, hours: 4pm - 9pm", "2027-03-27T16:00Z", False),
        ("days: sun, hours: 22:00-06:00", "2027-01-04T04:59Z", True),
        ("days: sun, hours: 22:00-06:00", "2027-01-03T04:59Z", False),
        ("days: [fri-mon], hours: [0-1, 23-24]", "2027-01-04T22:30Z", True),
        ("hours: 02:00-03:00", "2027-10-31T00:30Z", True),
        ("hours: 02:00-03:00", "2027-10-31T01:30Z", True),
    ],
)
def test_a_window_follows_the_wall_clock_through_daylight_saving(when, time, is_open):
    match = load(PROFILE + f"match: {{when: {{zone: europe/berlin, {when}}}}}").profiles["a"].match
    assert match.is_open(datetime.fromisoformat(time).timestamp()) is is_open


def test_the_more_particular_price_wins():
    prices = load("""
prices:
  night: {per_kwh: 0.1, match: {labels: {site: barn}, when: {hours: 0-6, zone: UTC}}}
  barn: {per_kwh: 0.3, match: {labels: {site: barn}}}
""").prices
    assert [price_per_kwh(prices, "a", {"site": "barn"}, hour * 3600) for hour in (5, 6)] == [0.1, 0.3]
    assert price_per_kwh(prices, "a", {}, 0) is None


@pytest.mark.parametrize(("name", "watts"), [("two-rtx-5090", 400), ("rtx-4090", 250), ("rtx-3060", 130)])
def test_the_examples_set_their_cards_limits(name, watts):
    first, *_ = read_fleet_file(EXAMPLES / f"{name}.yaml").configuration.profiles.values()
    assert first.power_limit_w == watts
