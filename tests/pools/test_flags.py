"""Pool flags and keys, as people type them."""

import pytest
import typer

from hashfleet.application import build_command
from hashfleet.pool_flags import with_pool_flags
from hashfleet_coordinator.config.fleetfile.loading import read_fleet_file
from hashfleet_coordinator.config.fleetfile.pool import PoolEntry
from hashfleet_coordinator.errors import BadInput

PIN = "ab" * 32


def pools_from(*flags):
    app, started = typer.Typer(), []

    @app.command()
    @with_pool_flags
    def _(startup):
        started.append(startup)

    build_command(app)(list(flags), standalone_mode=False)
    return started[0].file.configuration.pools


def logins_from(line):
    return {name: (pool.user, pool.password) for name, pool in pools_from(*line.split()).items()}


@pytest.mark.parametrize(
    ("line", "logins"),
    [
        ("--pool a:1 --user A --pool b:1 --user B", {"a:1": ("A", None), "b:1": ("B", None)}),
        ("--pool a:1 --pool b:1 --user A --password p --password=", {"a:1": ("A", "p"), "b:1": ("A", None)}),
        ("--pool a:1 --user A --pool a:1 --user B", {"a:1": ("A", None), "a:1/2": ("B", None)}),
        ("--pool a:1 --pool a:1 --user A", {"a:1": ("A", None)}),
    ],
)
def test_one_value_goes_to_every_pool_and_several_pair_in_order(line, logins):
    assert logins_from(line) == logins


def test_values_pair_with_the_pools_that_read_them_and_algorithms_pair_too():
    line = (
        f"--pool ssl://a:1 --pool b:1 --pool ssl://c:1 --user u --cert-sha256 {PIN} --cert-sha256 {PIN[::-1]}"
    )
    pools = pools_from(*line.split(), *(f"--algorithm={name}" for name in ("decred", "quantus", "zcash")))
    assert [(pool.algorithm, pool.cert_sha256) for pool in pools.values()] == [
        ("decred", PIN),
        ("quantus", None),
        ("zcash", PIN[::-1]),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--pool a:1 --user A --user B", "--user is given 2 times for 1 pool;"),
        ("--pool a:1 --pool b:1 --pool c:1 --user A --user B", "--user is given 2 times for 3 pools"),
        ("--algorithm decred --algorithm quantus", "--algorithm is given 2 times"),
        ("--config a --config b", "more than once"),
        (f"--pool quic://a --cert-sha256 {PIN} --user A --password x", "for a pool, keep user"),
        ("--pool a:1#s3cret --user A", "only #xnsub"),
        ("--pool a:1 --user A --password-file s3cret", "--password-file: cannot read"),
    ],
)
def test_flags_that_could_pay_the_wrong_wallet_are_refused_without_printing_a_secret(line, words):
    with pytest.raises(BadInput, match=words) as caught:
        pools_from(*line.split())
    assert "s3cret" not in str(caught.value)


def test_a_pasted_character_in_the_wallet_is_named_beside_another_flags_mistake():
    with pytest.raises(BadInput) as caught:
        pools_from("--pool", "a:1", "--user", "\u201cA\u201d", "--max-submit-rate", "lots")
    other, pasted = str(caught.value).splitlines()
    assert other.startswith("--max-submit-rate")
    assert pasted.startswith("--user: this holds a pasted left double quotation mark")


def test_only_the_variable_for_pools_is_split_at_spaces(monkeypatch):
    for name, value in {"POOL": "a:1 b:1", "USER": "my rig", "PASSWORD": "two words"}.items():
        monkeypatch.setenv(f"HASHFLEET_{name}", value)
    assert logins_from("") == dict.fromkeys(("a:1", "b:1"), ("my rig", "two words"))


@pytest.mark.parametrize("ending", ["#xnsub", "/#xnsub", "#XNSUB"])
def test_xnsub_turns_on_extranonce_subscribe(ending):
    (pool,) = pools_from("--algorithm=zcash", f"--pool=stratum+tcp://a:1{ending}", "--user=u").values()
    assert (pool.url, pool.config("").extranonce_subscribe) == ("stratum+tcp://a:1", True)


@pytest.mark.parametrize(
    "entry", ["user: %WAL%.%WORKER_NAME%", "user: {labels.w}.{agent}", "{user: W.{agent}}"]
)
def test_a_placeholder_that_yaml_misreads_is_told_to_go_in_quotes(tmp_path, entry):
    (tmp_path / "fleet.yaml").write_text(f"pools:\n  main:\n    {entry}\n")
    with pytest.raises(BadInput, match=r"yaml:3: .* in quotes, as in user"):
        read_fleet_file(tmp_path / "fleet.yaml")


def test_a_stored_quic_pool_with_both_user_and_password_still_loads():
    pool = PoolEntry(algorithm="quantus", url="quic://a", cert_sha256=PIN, user="A", password="token")
    assert (pool.config("").paid_login, len(list(pool.objections()))) == ("", 1)


def test_keys_are_stored_in_the_order_of_release_0_1_0():
    """Another order would change the digest of an unchanged --config file, and apply it again."""
    released = (
        "algorithm url user password personalization cert_sha256 ca_certificate network max_job_age"
        " failback_after max_submit_rate max_connections user_agent proxy reconnect_hosts"
        " extranonce_subscribe"
    )
    assert " ".join(PoolEntry.model_fields).startswith(released)
