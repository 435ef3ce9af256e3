import pytest

from hashfleet_coordinator.pools.config import BadPoolKey, parse_pin
from hashfleet_coordinator.pools.urls import parse_proxy, parse_url
from tests.support.mocks.miner import pool_config

POOL = {"algorithm": "decred", "url": "pool.example:5550", "user": "address.rig"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Pool.Example:5550/\r\n", "stratum+tcp://pool.example:5550"),
        ("TCP://[::1]:1", "stratum+tcp://[::1]:1"),
        ("ssl://pool.example:1", "stratum+ssl://pool.example:1"),
        ("stratum+tls://pool.example:1", "stratum+ssl://pool.example:1"),
        ("quic://node", "quic://node"),
        ("wss://node:9109/ws", "wss://node:9109/ws"),
        ("http://localhost:9109/", "http://localhost:9109"),
    ],
)
def test_url_spellings(typed, meant):
    assert str(parse_url(typed)) == meant


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("pool.example", "no port"),
        ("pool.example:99999", "port"),
        ("ftp://pool.example:1", "scheme"),
        ("wss://me:s3cret@node", "login"),
        ("wss://me:s3cret/#@node", "login"),
        ("tcp://:1", "host"),
        ("tcp://a b:1", "host"),
        ("tcp://[:1", "cannot be read"),
        ("tcp://pool.example:1/s3cret", "after its port"),
        ("http://node.example", "in the clear"),
    ],
)
def test_bad_urls_name_the_cause_and_no_secret(typed, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_url(typed)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"url": "quic://node"}, "url"),
        ({"user": ""}, "user"),
        ({"user": "two\nlines"}, "user"),
        ({"cert_sha256": "0" * 64}, "cert_sha256"),
        ({"url": "quic://node", "algorithm": "quantus"}, "cert_sha256"),
        ({"url": "wss://node"}, "password"),
        ({"url": "ssl://pool:1", "ca_certificate": "not a certificate"}, "ca_certificate"),
        ({"network": "testnet"}, "network"),
        ({"personalization": b"ZcashPoW"}, "personalization"),
        ({"max_connections": 0}, "max_connections"),
    ],
)
def test_keys_must_suit_the_dialect(changes, key):
    with pytest.raises(BadPoolKey) as caught:
        pool_config(POOL, **changes)
    assert caught.value.key == key


def test_secrets_stay_out_of_what_is_shown():
    proxy = parse_proxy("socks5://me:s3cret%2F@proxy.example")
    config = pool_config(POOL, password="s3cret", proxy=proxy)
    assert (proxy.password, proxy.port) == ("s3cret/", 1080)
    assert "s3cret" not in f"{config!r} {config.display_url} {proxy}"
    assert config != pool_config(POOL, password="other", proxy=proxy)


def test_a_pin_as_openssl_prints_it():
    assert parse_pin("sha256 Fingerprint=" + ":".join(["AB"] * 32) + "\n") == "ab" * 32
    with pytest.raises(ValueError, match="64 hex digits"):
        parse_pin("ab" * 31)
