import json
import logging
import sys

import pytest

from hashfleet_coordinator.notifications import delivery
from tests.support.fleet import free_port, run
from tests.support.mocks.receiver import SECRET


async def test_a_failure_is_named_without_the_url(receiver, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    receiver.status = 401
    assert "refused the login" in await delivery.send(receiver.url, "title", "body", "info")
    closed = f"127.0.0.1:{free_port()}"
    failure = await delivery.send(
        f"mailto://me:{SECRET}@{closed}?from=me@mail.invalid", "title", "body", "info"
    )
    assert failure == "E-Mail refused the connection; check its host and port"
    receiver.status = 302
    assert await delivery.call_heartbeat(receiver.heartbeat_url) == "it answered with HTTP status 302"
    assert "cannot be reached" in await delivery.call_heartbeat(f"http://{closed}/{SECRET}")
    assert SECRET not in caplog.text + str(capfd.readouterr())


async def test_a_target_that_hangs_is_given_up(receiver):
    receiver.answering.clear()
    assert await delivery.send(receiver.url, "title", "body", "info", 1) == "it did not answer within 1 s"
    assert await delivery.call_heartbeat(receiver.heartbeat_url, 0.1) == "it did not answer within 0.1 s"


_CONFINED = """
import json, pathlib, socket, subprocess, sys, requests
from hashfleet_coordinator.notifications.apprise_child import confine, send

# Telegram and Discord have fixed addresses, so their requests are caught here. No connection is allowed.
confine(may_connect=False)
found = {}
def post(url, data, **_):
    found[url.split("/")[2]] = json.loads(data)
    reply = requests.Response()
    reply.status_code, reply._content = 200, b'{"ok": true}'
    return reply
requests.post = post
for url in ("tgram://123456789:abcdef/987654321", "discord://123456789/abcdef"):
    assert send(url, "title", "<b>bold</b> ||hidden||", "info") == ""

own = pathlib.Path(sys.argv[1])
for name, act in {
    "read": own.read_text,
    "write": lambda: own.with_name("new").write_text(""),
    "run": lambda: subprocess.run(["true"]),
    "local socket": lambda: socket.socket(socket.AF_UNIX).connect(str(own)),
}.items():
    try:
        act()
    except PermissionError as error:
        found[name] = str(error)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def confined(tmp_path_factory):
    private = tmp_path_factory.mktemp("confined") / "private"
    private.write_text(SECRET)
    result = run(sys.executable, "-P", "-c", _CONFINED, private)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("act", ["read", "write", "run", "local socket"])
def test_the_sender_cannot_reach_into_its_host(confined, act):
    assert confined[act].startswith("a notification may not use")


def test_markup_stays_text_on_telegram_and_discord(confined):
    assert "&lt;b&gt;bold" in confined["api.telegram.org"]["text"]
    assert r"\|\|hidden" in confined["discord.com"]["content"]
    assert "http" not in str(confined["discord.com"])
