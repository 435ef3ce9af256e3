import json

import pytest

from hashfleet_coordinator.config.fleetfile.configuration import Configuration
from hashfleet_coordinator.config.fleetfile.loading import load_stored, read_fleet_file, receive_fleet_file
from hashfleet_coordinator.config.fleetfile.writing import changes_between, to_yaml
from hashfleet_coordinator.errors import BadInput
from tests.support.mocks.receiver import SECRET

URL = f"json://receiver.invalid/{SECRET}"


def received(text):
    return receive_fleet_file(text.encode(), "fleet.yaml", {})


def refusal(text):
    with pytest.raises(BadInput) as error:
        received(text)
    assert SECRET.lower() not in str(error.value).lower()
    return str(error.value)


def test_urls_are_stored_but_never_shown_and_a_redacted_file_applies_back(tmp_path):
    (tmp_path / "url").write_text(f"\ufeff{URL}\r\n")
    (tmp_path / "fleet.yaml").write_text(
        "notifications:\n"
        "  phone: {url_file: url, severity: Critical, after: 1.5m, daily_summary: 8pm, zone: asia/tokyo}\n"
        f"  deadman: {{heartbeat_url: 'https://ping.invalid/{SECRET}'}}\n"
    )
    live = read_fleet_file(tmp_path / "fleet.yaml").configuration
    assert live.notifications["phone"].stated() == {
        "url": URL,
        "severity": "critical",
        "after": 90,
        "daily_summary": "20:00",
        "zone": "Asia/Tokyo",
    }
    assert load_stored(json.dumps(live.stated())) == (live, [])
    shown = to_yaml(live, 1)
    assert SECRET not in f"{shown}{live!r}{changes_between(Configuration(), live)}"
    file = received(shown)
    assert file.with_secrets(file.configuration, live) == live
    renamed = received(shown.replace("phone", "tablet"))
    with pytest.raises(BadInput, match=r"fleet.yaml:4: notifications.tablet.url: no url is stored"):
        renamed.with_secrets(renamed.configuration, live)


def test_a_file_without_targets_stores_no_section():
    assert received("prices: {day: {per_kwh: 0.3}}\nnotifications:\n").configuration.stated() == {
        "prices": {"day": {"per_kwh": 0.3}}
    }


def test_a_stored_revision_loads_whatever_its_targets_are():
    targets = {"old": {"url": "gone://x"}, "bad": {"url": SECRET}, "newer": {"url": URL, "key": 1}}
    configuration, warnings = load_stored(json.dumps({"notifications": targets}))
    assert list(configuration.notifications) == ["old"]
    assert len(warnings) == 2
    assert SECRET not in str(warnings)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (f"phone: {URL}", "must be indented"),
        (f"{URL}:", "give the target a name"),
        (f"- {URL}", "no dashes"),
        ("phone: {after: 2m}", "add url, url_file or heartbeat_url"),
        (f"phone: {{url: {SECRET}}}", "this is not a URL"),
        (f"phone: {{url: 'mailtos://me:{SECRET} abcd@mail.invalid'}}", "remove its spaces"),
        (f"phone: {{url: '{URL}\u2026'}}", "shortened for display"),
        (f"phone: {{url_file: '{URL}'}}", "does not read its own disk"),
        (f"phone: {{ulr: '{URL}'}}", "did you mean url?"),
        (f"phone: {{url: '{URL}', severity: critcal}}", "did you mean critical?"),
        (f"phone: {{url: '{URL}', after: '{URL}'}}", "not a length of time"),
        (f"phone: {{url: '{URL}', daily_summary: '25:00'}}", "not a time of day"),
        (f"phone: {{heartbeat_url: '{URL}'}}", "must be a web address"),
        ("phone: {heartbeat_url: 'http://ping.invalid', after: 5m}", "no effect on a heartbeat"),
    ],
)
def test_a_mistake_is_located_without_repeating_the_url(entry, cause):
    [line] = [each for each in refusal(f"notifications:\n  {entry}\n").splitlines() if cause in each]
    assert line.startswith(("fleet.yaml:1: notifications", "fleet.yaml:2: notifications"))


def test_apprise_judges_a_new_url_and_one_that_reaches_into_the_host_is_refused(tmp_path):
    """Checking a URL contacts nothing. These are the forms that docs/notifications.md gives."""
    private = tmp_path / "private.json"
    private.write_text("{}")
    discord = f"https://discord.com/api/webhooks/123456789/{SECRET}"
    causes = {
        f"tgram://123456789:{SECRET}/987654321": "",
        discord: "",
        f"ntfys://ntfy.sh/{SECRET}": "",
        f"mailtos://me:{SECRET}@gmail.com": "",
        f"mailtos://example.com?smtp=mail.example.com&user=me@example.com&pass={SECRET}": "",
        f"telegramm://{SECRET}": "not the URL of a known service",
        f"https://hooks.invalid/{SECRET}": "jsons://",
        f"tgram://{SECRET}": "Telegram cannot use this URL",
        "syslog://": "own host",
        "macosx://": "own host",
        f"{discord}?template={private}": "template or key file",
        f"discord://123/{SECRET}?TEMPL%41TE=http://127.0.0.1:1/": "template or key file",
        f"mailtos://me:{SECRET}@mail.invalid?pgpprv={private}": "template or key file",
        f"fcm://project/device?keyfile={private}": "template or key file",
    }
    entries = "".join(f"  t{number}: {{url: '{url}'}}\n" for number, url in enumerate(causes, 2))
    lines = iter(refusal(f"notifications:\n{entries}").splitlines())
    for number, cause in enumerate(causes.values(), 2):
        if cause:
            line = next(lines)
            assert line.startswith(f"fleet.yaml:{number}: notifications.t{number}.url: ")
            assert cause in line
