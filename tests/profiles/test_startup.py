import logging

import pytest

from hashfleet.pool_flags import _PARAMETERS, startup_configuration
from hashfleet_coordinator.config.fleetfile import loading
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.errors import BadInput
from tests.support.modelled_fleet import apply

POOL = "pools: {NAME: {algorithm: decred, url: 'NAME.example:1', user: u}}\n"


@pytest.fixture
def start(modelled, sqlite, caplog):
    async def run(then_apply="", **flags):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            async with modelled.steered(sqlite, startup_configuration(**flags)) as steering:
                if then_apply:
                    await apply(steering, then_apply)
        return list(modelled.pools), caplog.text

    return run


async def test_flags_replace_earlier_flags_and_none_keeps_them(start, modelled):
    pools, said = await start()
    assert (pools, modelled.pools["practice"].algorithm.name) == (["practice"], "quantus")
    assert "earns nothing" in said
    assert (await start(algorithm="decred", pool=["a:1", "b:2"], user="u"))[0] == ["a:1", "b:2"]
    assert (await start(algorithm="decred", pool=["c:1", "a:1"], user="u"))[0] == ["c:1", "a:1"]
    pools, said = await start()
    assert pools == ["c:1", "a:1"]
    assert "keeping the pools stored earlier: c:1, a:1" in said
    pools, said = await start(algorithm="bitcoin-gold")
    assert (pools, modelled.pools["practice"].personalization) == (["practice"], b"BgoldPoW")
    assert "pools.c:1 removed" in said


async def test_a_restart_undoes_nothing_until_the_config_changes(start, modelled, tmp_path):
    config = tmp_path / "fleet.yaml"
    config.write_text(
        POOL.replace("NAME", "a") + "profiles: {own: {launch_ms: 5}, dropped: {fan_percent: 50}}"
    )
    await start("profiles: {own: {launch_ms: 9}, applied: {pools: [a]}}", config=config)
    config.write_text("# a comment\n" + config.read_text())
    _, said = await start(config=config)
    device = next(iter(modelled.devices.values()))
    assert device.card.settings.launch_ms == 9
    assert "later changes stay in force: profiles.own" in said
    config.write_text(POOL.replace("NAME", "b") + "profiles: {own: {launch_ms: 6}}")
    pools, _ = await start(config=config)
    assert (device.card.settings.launch_ms, device.card.settings.HasField("fan_percent")) == (6, False)
    assert pools == ["b", "a"], "a pool that an applied profile uses must stay, after the file's own"


def test_a_flag_goes_to_each_pool_that_reads_it(tmp_path):
    (tmp_path / "pin").write_text("AB" * 32 + "\n")
    flags = {"algorithm": "decred", "pool": ["ssl://a:1", "b:1"], "user": "u"}
    pools = startup_configuration(**flags, cert_sha256_file=str(tmp_path / "pin")).file.configuration.pools
    assert [pool.cert_sha256 for pool in pools.values()] == ["ab" * 32, None]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"user": "u"}, "--user has no --pool"),
        ({"pool": ["a:1"], "config": "f"}, "cannot go together"),
        ({"pool": ["ftp://a:1"]}, "--pool: the scheme"),
        ({"algorithm": "decred", "pool": ["a:1"]}, "--user: user is missing"),
        (
            {"algorithm": "decred", "pool": ["a:1"], "user": "u", "cert_sha256": "a" * 64},
            "--cert-sha256: .*no effect",
        ),
        ({"pool": ["quic://a:1"], "password_file": "absent"}, "--password-file: cannot read"),
    ],
)
def test_a_bad_flag_is_named(flags, words):
    with pytest.raises(BadInput, match=words):
        startup_configuration(**flags)


def test_every_pool_key_has_a_flag():
    assert set(PoolEntry.known_keys()) - {each.name for each in _PARAMETERS} == {"url", "ca_certificate"}


async def test_pasted_text_stops_a_start_only_when_it_is_new(start, modelled, tmp_path, monkeypatch):
    config = tmp_path / "fleet.yaml"
    config.write_text(POOL.replace("NAME", "a") + "profiles:\n  old: {match: {model: \u201c*4090*\u201d}}\n")
    with pytest.raises(BadInput, match=r"fleet\.yaml:3"):
        await start(config=config)
    with monkeypatch.context() as as_in_0_1_0:
        as_in_0_1_0.setattr(loading, "pasted_characters", lambda _: [])
        await start(config=config)

    pools, said = await start(config=config)
    assert (pools, "pasted" in said) == (["a"], True)
    config.write_text(config.read_text() + "  new: {match: {model: \u201c*3060*\u201d}}\n")
    with pytest.raises(BadInput, match=r"^\S*fleet.yaml:4[^\n]*$"):
        await start(config=config)
