"""The fleet file's editor, with two people who share one token."""

import html
import re

from tests.support.mocks.quantus import QuantusPool

FILE = """\
pools:
  main:
    algorithm: quantus
    url: stratum+tcp://127.0.0.1:{port}
    user: qzOwner
    password: hunter2
profiles:
  default:
    power_limit_w: 300
    fan_percent: 50
  night:
    enabled: true
"""


def text_in(response):
    return html.unescape(re.search(r"(?s)<textarea[^>]*>\n(.*)</textarea>", response.text)[1])


async def test_two_people_who_edit_at_once_lose_nothing(serve):
    async with QuantusPool() as pool, serve() as hub, hub.client(hub.admin_token) as client:

        async def apply(base, text, **fields):
            form = {"base": base, "text": text.replace("\n", "\r\n"), "step": "apply", **fields}
            return await client.post("/fleet-file", data=form)

        await apply(0, FILE.format(port=pool.port))
        opened = text_in(await client.get("/fleet-file"))
        assert "hunter2" not in opened + (await client.get("/revisions/1")).text

        # One removes a profile and changes a key, and the other changes the key beside it.
        await apply(1, opened.replace("300", "280").partition("  night:")[0])
        assert (await apply(1, opened.replace("fan_percent: 50", "fan_percent: 70"))).status_code == 303
        merged = text_in(await client.get("/fleet-file"))
        assert merged.endswith("power_limit_w: 280\n    fan_percent: 70\n")

        mine = opened.replace("300", "250")
        clash = await apply(1, mine)
        assert clash.status_code == 409
        assert "You both changed profiles.default.power_limit_w." in clash.text
        assert text_in(clash).replace("\r", "") == mine
        # Overwriting covers only the values that were shown, not a still later change.
        await apply(3, merged.replace("280", "290"))
        assert (await apply(1, mine, overwrite=3)).status_code == 409
        assert (await apply(1, mine, overwrite=4)).status_code == 303
        assert text_in(await client.get("/fleet-file")) == merged.replace("280", "250")

        assert "pools.main" not in await hub.ctl("revisions", "--limit", "4")
        moved = await apply(5, merged.replace("127.0.0.1", "localhost"))
        assert "the stored password is not sent to a changed url" in moved.text
        assert (await client.post("/revisions/1/rollback", data={"seen": 4})).status_code == 409


async def test_set_up_reviews_a_doubtful_wallet_and_keeps_the_keys_of_a_respelt_pool(serve):
    async with QuantusPool() as pool, serve() as hub, hub.client(hub.admin_token) as client:
        form = {"base": 0, "coin": "QUAN", "url": f"127.0.0.1:{pool.port}"}
        review = await client.post("/setup", data=form | {"wallet": '"qzOwner"'})
        assert "no part of a wallet" in review.text

        await client.post(
            "/fleet-file", data={"base": 0, "text": FILE.format(port=pool.port), "step": "apply"}
        )
        await client.post("/setup", data=form | {"base": 1, "wallet": "qzOther", "step": "apply"})
        stored = text_in(await client.get("/fleet-file"))
        assert "qzOther" in stored
        assert "password" in stored
