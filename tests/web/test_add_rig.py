"""The page that makes an invitation."""

import html
import re

from tests.support.archives import make_archive


async def test_the_page_says_what_is_missing_and_then_gives_a_line_with_the_chosen_flags(serve, tmp_path):
    form = {
        "labels": " site = <b>shed</b>,",
        "allow_tuning": "on",
        "lifetime_s": "86400",
        "address": "127.0.0.1",
    }
    async with serve() as hub, hub.client(hub.admin_token) as browser:
        assert 'href="/add-rig"' in (await browser.get("/")).text
        refused = await browser.post("/add-rig", data=form)
        assert refused.status_code == 409
        assert "archives add" in refused.text
        assert "&lt;b&gt;shed" in refused.text

        await hub.ctl("archives", "add", make_archive(tmp_path / "a.tar.gz"))
        assert (await browser.post("/add-rig", data=form | {"labels": "shed"})).status_code == 400
        page = await browser.post("/add-rig", data=form)
        assert "no-store" in page.headers["cache-control"]
        url = re.search(r"\(u=(\S+);", html.unescape(page.text))[1]
        script = (await browser.get(url)).text
        assert "'--label=site=<b>shed</b>' --allow-tuning\n" in script
