"""Who gets in to the pages and the JSON API, and what is refused."""

import asyncio
import hashlib
import logging
import socket
import ssl

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from hashfleet_coordinator.api.http import server
from hashfleet_coordinator.api.web import guards, site
from hashfleet_coordinator.api.web.app import PAGE_MODULES
from hashfleet_coordinator.auth import sign_ins
from hashfleet_coordinator.errors import BadInput, CoordinatorError
from hashfleet_coordinator.options import WebOptions, parse_web_url
from hashfleet_proto.channels import Address
from tests.support.mocks.certificates import Identity


async def is_signed_in(client):
    response = await client.get("/revisions")
    assert response.status_code in (200, 303)
    return response.status_code == 200


async def test_a_link_works_once_and_its_sign_in_outlasts_a_restart_and_ends_with_its_token(
    serve, tmp_path, caplog, monkeypatch
):
    caplog.set_level(logging.INFO, "hashfleet_coordinator")
    async with serve() as hub, hub.client() as phone, hub.client() as stranger:
        (token_file := tmp_path / "phone-token").write_text(
            await hub.ctl("tokens", "create", "phone", "--role", "admin")
        )
        printed = await hub.try_ctl("--token-file", token_file, "web")
        link = printed.stdout.strip()
        assert "▄" in printed.stderr
        assert f"pages are at {hub.coordinator.site.url} " in caplog.text

        # A browser that only looks ahead does not use the link up.
        await stranger.head(link)
        await stranger.get(link, headers={"Sec-Purpose": "prefetch;prerender"})
        cookie = (await phone.get(link)).headers["set-cookie"].lower()
        assert "httponly" in cookie
        assert "samesite=lax" in cookie
        assert await is_signed_in(phone)
        assert "used already" in (await stranger.get(link)).text
        assert "incomplete" in (await stranger.get(link[:-3])).text
        monkeypatch.setattr(sign_ins, "LINK_LIFETIME_S", -1)
        assert "has expired" in (await stranger.get(await hub.ctl("web"))).text
        assert not await is_signed_in(stranger)

    async with serve() as hub, hub.client(cookies=phone.cookies) as phone:
        assert await is_signed_in(phone)
        assert (await phone.get("/sign-in?" + link.partition("?")[2])).status_code == 401
        await hub.ctl("tokens", "revoke", "phone")
        assert not await is_signed_in(phone)
    for secret in (link.partition("code=")[2], *phone.cookies.values()):
        assert secret not in caplog.text
        assert secret.encode() not in (tmp_path / "hub" / "history.db").read_bytes()


async def test_a_sign_in_holds_on_every_coordinator_until_it_signs_out(serve, postgres_url):
    async with serve("a", postgres_url) as first, serve("b", postgres_url) as second:
        path = "/sign-in?" + (await first.ctl("web")).partition("?")[2]
        async with first.client() as at_first, second.client() as at_second:
            answers = await asyncio.gather(at_first.get(path), at_second.get(path))
            assert sorted(each.status_code for each in answers) == [303, 401]
            at_first.cookies = at_second.cookies = at_first.cookies or at_second.cookies
            assert await is_signed_in(at_first)
            assert await is_signed_in(at_second)
            await at_first.post("/sign-out")
            async with asyncio.timeout(60):
                while await is_signed_in(at_second):
                    await asyncio.sleep(0.1)


async def test_every_route_needs_a_token_and_every_change_an_admin(serve):
    routes = [route for module in PAGE_MODULES for route in module.router.routes]
    async with serve() as hub:
        viewer_token = await hub.ctl("tokens", "create", "viewer", "--role", "read-only")
        join_token = hub.coordinator.credentials.join_token.encode()
        async with hub.client() as nobody, hub.client(join_token) as joiner, hub.client() as viewer:
            # As it comes from a file that Notepad saved, and a mail program wrapped.
            pasted = f"\ufeff{viewer_token[:50]}\r\n{viewer_token[50:]} "
            signed_in = await viewer.post("/sign-in", data={"token": pasted, "next": "//elsewhere.example"})
            assert signed_in.headers["location"] == "/"
            assert (await nobody.post("/sign-in", data={"token": join_token})).status_code == 403

            for route in routes:
                [method], path = route.methods, route.path_format.format(agent="a", address="b", number=1)
                assert (await nobody.request(method, path)).headers["location"].startswith("/sign-in")
                assert (await joiner.request(method, path)).status_code == 403
                assert method == "GET" or (await viewer.post(path)).status_code == 403
            assert "Review changes" not in (await viewer.get("/fleet-file")).text

            paths = (await viewer.get("/api/v1/openapi.json")).json()["paths"]
            assert len(paths) == 12
            for path, [method] in paths.items():
                assert (await nobody.request(method, path)).status_code == 401
                assert (await joiner.request(method, path)).status_code == 403
                assert (await viewer.request(method, path)).status_code == (200 if method == "get" else 403)


async def test_other_sites_guesses_and_large_requests_are_refused(serve, monkeypatch):
    async with serve(url="https://rigs.example") as hub:
        port = hub.coordinator.site.port
        async with hub.client(base_url=f"http://127.0.0.1:{port}") as browser:
            await browser.post("/sign-in", data={"token": hub.admin_token})
            del browser.headers["Origin"]
            page = await browser.get("/")
            assert "default-src 'none'" in page.headers["content-security-policy"]
            assert "unsafe" not in page.headers["content-security-policy"]

            for host, status in {
                "rebound.example": 403,
                "[": 403,
                "rigs.example": 200,
                "localhost:1": 200,
            }.items():
                assert (await browser.get("/revisions", headers={"Host": host})).status_code == status
            edit = {"base": 0, "text": "prices: {home: {per_kwh: 1}}", "step": "apply"}
            for headers in (
                {"Origin": "http://other.example"},
                {"Origin": "http://127.0.0.1:1"},
                {"Origin": "null"},
                {"Sec-Fetch-Site": "same-site"},
                {},
            ):
                assert (await browser.post("/fleet-file", data=edit, headers=headers)).status_code == 403
            browser.headers["Origin"] = "https://rigs.example"
            assert (await browser.post("/fleet-file", data=edit)).headers["location"] == "/revisions/1"

            async def chunks():
                yield b"x" * (guards.LARGEST_BODY_BYTES + 1)

            for body in (b"x" * (guards.LARGEST_BODY_BYTES + 1), chunks()):
                assert (await browser.post("/api/v1/pause", content=body)).status_code == 413

            wrong = {"Authorization": "Bearer hf1." + "0" * 16 + hub.admin_token[20:]}
            guesses = [(await browser.get("/api/v1/status", headers=wrong)).status_code for _ in range(25)]
            assert guesses[: guards.WRONG_GUESSES_BURST] == [401] * guards.WRONG_GUESSES_BURST
            assert 429 in guesses
            assert await is_signed_in(browser)

            # Silent connections make way for new ones.
            monkeypatch.setattr(server, "MOST_CONNECTIONS", 4)
            silent = [await asyncio.open_connection("127.0.0.1", port) for _ in range(8)]
            assert await is_signed_in(browser)
            assert await asyncio.wait_for(silent[0][0].read(), 30) == b""
            for _, writer in silent:
                writer.close()


async def test_an_address_that_is_not_loopback_gets_https_with_a_certificate_that_stays(serve, monkeypatch):
    # Tests listen only on loopback.
    monkeypatch.setattr(site, "is_loopback", lambda _: False)
    certificates = []
    for _ in range(2):
        async with serve() as hub:
            trust = ssl.create_default_context(cadata=hub.coordinator.credentials.authority.certificate_der)
            trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
            printed = await hub.try_ctl("web")
            async with hub.client(verify=trust) as browser:
                assert printed.stdout.startswith("https://")
                signed_in = await browser.get(printed.stdout.strip())
                assert "secure" in signed_in.headers["set-cookie"].lower()
                tls = signed_in.extensions["network_stream"].get_extra_info("ssl_object")
                certificates.append(tls.getpeercert(binary_form=True))
                assert hashlib.sha256(certificates[-1]).digest().hex(" ").upper() in printed.stderr
                assert (
                    "https://" in (await browser.get(f"http://127.0.0.1:{hub.coordinator.site.port}/")).text
                )
    assert certificates[0] == certificates[1]
    async with serve(plain_http=True) as hub, hub.client() as browser:
        assert (await browser.get("/sign-in")).url.scheme == "http"


async def test_the_owners_certificate_is_served_and_a_wrong_key_is_named(serve, tmp_path):
    own, other = Identity(), Identity()
    (tmp_path / "cert").write_text(own.pem)
    for name, key in {"key": own.key, "other": other.key}.items():
        (tmp_path / name).write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    async with serve(cert_file=tmp_path / "cert", key_file=tmp_path / "key") as hub, hub.client() as browser:
        tls = (await browser.get("/sign-in")).extensions["network_stream"].get_extra_info("ssl_object")
        assert hashlib.sha256(tls.getpeercert(binary_form=True)).hexdigest() == own.pin
    for key, cause in {"other": "its own key", "absent": "No such file"}.items():
        with pytest.raises(BadInput, match=cause):
            async with serve(cert_file=tmp_path / "cert", key_file=tmp_path / key):
                pass


def test_a_taken_port_is_a_warning_only_if_it_is_the_default(monkeypatch, caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = Address(*taken.getsockname())
        monkeypatch.setattr(site, "DEFAULT_WEB_PORT", address.port)
        with site.open_web_listener(WebOptions()) as listener:
            assert listener.getsockname()[0] == "127.0.0.1"
        assert f"{address} is taken" in caplog.text
        with pytest.raises(CoordinatorError, match="--web-listen"):
            site.open_web_listener(WebOptions(address))


def test_the_web_url_is_read_as_people_type_it():
    assert parse_web_url(" HTTPS://Rigs.Example:443/ ") == "https://rigs.example"
    assert parse_web_url("http://[fd00::1]:8433") == "http://[fd00::1]:8433"
    for wrong in ("rigs.example", "https://rigs.example/pages", "https://me:pw@rigs.example", "http://x:y"):
        with pytest.raises(ValueError, match="write it like"):
            parse_web_url(wrong)
