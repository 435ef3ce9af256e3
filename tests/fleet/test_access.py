"""Nobody gets in without a credential. The agents here are bare streams, which start much faster."""

import asyncio
import secrets
import socket
import ssl
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from hashfleet_coordinator.api.rpc.agents import AgentService
from hashfleet_coordinator.auth.authority import (
    CERTIFICATE_LIFE,
    RENEWAL_AGE,
    Authority,
    server_credentials,
)
from hashfleet_coordinator.errors import CoordinatorError
from hashfleet_coordinator.state_folder import StateFolder
from hashfleet_proto import protocol
from hashfleet_proto.channels import SERVER_NAME, Address, call_metadata, open_channel
from hashfleet_proto.tokens import Token, TokenError, read_token
from hashfleet_proto.v1 import agent_pb2, agent_pb2_grpc, device_pb2
from tests.support.in_process import serving
from tests.support.mocks.proxies import FaultProxy
from tests.support.waiting import eventually

Code = grpc.StatusCode


@pytest.fixture
def coordinator(fleet):
    return fleet.coordinator()


@pytest.fixture
async def connect(coordinator):
    """Opens a stream and returns it once it has been welcomed."""

    async def open_stream(name, key, token=None, **hello):
        token = token or read_token(coordinator.join_token)
        channel = await stack.enter_async_context(open_channel(Address.parse(coordinator.address), token))
        identity = {protocol.AGENT_NAME_KEY: name, protocol.AGENT_SECRET_KEY: key}
        stream = agent_pb2_grpc.AgentServiceStub(channel).Connect(metadata=call_metadata(token, identity))
        defaults = {
            "oldest_protocol": 1,
            "newest_protocol": 1,
            "devices": [device_pb2.DeviceInfo(address="cpu")],
        }
        await stream.write(agent_pb2.ConnectRequest(hello=agent_pb2.Hello(**defaults | hello)))
        assert (await stream.read()).welcome.protocol == protocol.NEWEST_PROTOCOL
        return stream

    async with AsyncExitStack() as stack:
        yield open_stream


async def refusal(awaitable):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await awaitable
    return caught.value.code(), caught.value.details()


async def ending(stream):
    async def read_to_the_end():
        while await stream.read() is not grpc.aio.EOF:
            pass

    return await refusal(read_to_the_end())


def new_key():
    return secrets.token_hex(32)


def create_token(coordinator, name, *flags):
    path = coordinator.state_dir.parent / f"{name}-token"
    path.write_text(coordinator.ctl("tokens", "create", name, *flags))
    return path


async def test_a_name_belongs_to_its_key_until_it_is_forgotten_or_removed(coordinator, connect):
    own_key, other_key = new_key(), new_key()
    stream = await connect("rig", own_key)
    code, words = await refusal(connect("rig", other_key))
    assert (code, "agents forget rig" in words) == (Code.FAILED_PRECONDITION, True)
    assert [row["state"] for row in coordinator.agents()] == ["connected"]

    assert "did you mean rig" in coordinator.try_ctl("agents", "forget", "rigg").stderr
    coordinator.ctl("agents", "forget", "rig")
    assert (await ending(stream))[0] is Code.NOT_FOUND
    assert coordinator.devices() == []
    await connect("rig", other_key)
    assert (await refusal(connect("rig", own_key)))[0] is Code.FAILED_PRECONDITION
    assert "keeps no log; upgrade it" in coordinator.try_ctl("agents", "logs", "rig").stderr

    coordinator.ctl("agents", "remove", "rig")
    for name, key in (("rig", other_key), ("renamed", other_key), ("rig", own_key)):
        code, words = await refusal(connect(name, key))
        assert (code, "rig was removed" in words) == (Code.PERMISSION_DENIED, True)
    assert coordinator.agents() == []
    await connect("rig", own_key, read_token(create_token(coordinator, "later", "--role", "join")))
    coordinator.ctl("agents", "forget", "rig")
    await connect("rig", other_key)


async def test_each_role_can_do_only_its_own_work(coordinator, connect):
    reader = create_token(coordinator, "dashboard", "--role", "read-only")
    assert coordinator.try_ctl("--token-file", reader, "status").returncode == 0
    for token, command in (
        (reader, ("tokens", "create", "more", "--role", "admin")),
        (reader, ("pause", "all")),
        (coordinator.join_token, ("devices",)),
        (coordinator.join_token, ("shares",)),
    ):
        result = coordinator.try_ctl("--token-file", token, *command)
        assert (result.returncode, "use an admin token" in result.stderr) == (1, True)
    for token in (reader, coordinator.admin_token):
        assert (await refusal(connect("rig", new_key(), read_token(token))))[0] is Code.PERMISSION_DENIED
    real = read_token(coordinator.join_token)
    forged = Token(real.id, new_key(), real.ca_der)
    assert (await refusal(connect("rig", new_key(), forged)))[0] is Code.UNAUTHENTICATED
    assert coordinator.agents() == []


async def test_an_ended_token_enrols_nobody_but_enrolled_agents_stay(coordinator, connect):
    garage, key = read_token(create_token(coordinator, "garage")), new_key()
    brief = read_token(create_token(coordinator, "brief", "--expires", "1ms"))
    await connect("rig", key, garage)
    coordinator.ctl("tokens", "revoke", "garage")

    assert "has been revoked" in (await refusal(connect("late", new_key(), garage)))[1]
    assert "has expired" in (await refusal(connect("late", new_key(), brief)))[1]
    await connect("rig", key, garage)
    listed = coordinator.ctl("tokens", "list", "--format", "csv")
    assert all(
        words in listed for words in ("garage,join,revoked", "brief,join,expired", "admin,admin,valid")
    )
    assert garage.secret not in listed + coordinator.log + coordinator.ctl("events")


async def test_a_revoked_agent_loses_its_stream_and_stays_out_after_a_restart(coordinator, connect):
    key = new_key()
    stream = await connect("rig", key)
    coordinator.ctl("tokens", "revoke", "--agent", "rig")
    assert (await ending(stream))[0] is Code.PERMISSION_DENIED
    coordinator.ctl("tokens", "revoke", "admin")
    assert "revoked" in coordinator.try_ctl("status").stderr

    # A new admin token replaces the revoked one, so the fleet's owner is never locked out.
    coordinator.stop()
    coordinator.start()
    coordinator.wait_until_serving()
    assert (await refusal(connect("rig", key)))[0] is Code.PERMISSION_DENIED
    assert [row["state"] for row in coordinator.agents()] == ["revoked"]


async def test_versions_work_together_or_say_which_to_upgrade(coordinator, connect):
    await connect("newer", new_key(), newest_protocol=9, version="9.0")
    too_new = await refusal(connect("rig", new_key(), oldest_protocol=8, newest_protocol=9))
    too_old = await refusal(connect("rig", new_key(), oldest_protocol=0, newest_protocol=0))
    assert "upgrade the coordinator" in too_new[1]
    assert "upgrade the agent" in too_old[1]
    assert [(row["agent"], row["version"]) for row in coordinator.agents()] == [("newer", "9.0")]


async def test_an_agent_past_a_limit_is_cut_off_alone(coordinator, connect):
    await connect("good", new_key())
    many = [device_pb2.DeviceInfo(address=f"0000:{bus:03x}:00.0") for bus in range(300)]
    assert (await refusal(connect("wide", new_key(), devices=many)))[0] is Code.RESOURCE_EXHAUSTED
    assert (await refusal(connect("n" * 254, new_key())))[0] is Code.UNAUTHENTICATED

    flood = agent_pb2.ConnectRequest(shares=[agent_pb2.Share()] * (protocol.MAX_SHARES_PER_MESSAGE + 1))
    huge = agent_pb2.ConnectRequest(shares=[agent_pb2.Share(solution=bytes(protocol.MAX_REQUEST_BYTES))])
    for name, message in (("flood", flood), ("huge", huge)):
        stream = await connect(name, new_key())
        await stream.write(message)
        assert (await ending(stream))[0] is Code.RESOURCE_EXHAUSTED

    def connected():
        return [row["agent"] for row in coordinator.agents() if row["state"] == "connected"]

    await eventually(lambda: connected() == ["good"], "only the good agent to be left")


async def test_the_connection_of_a_host_that_has_vanished_is_closed(coordinator):
    def connections():
        port = Address.parse(coordinator.address).port
        opened = psutil.Process(coordinator.process.pid).net_connections()
        return sum(each.laddr.port == port and each.status == "ESTABLISHED" for each in opened)

    token = read_token(coordinator.join_token)
    async with (
        FaultProxy(Address.parse(coordinator.address)) as proxy,
        open_channel(Address("127.0.0.1", proxy.port), token) as channel,
    ):
        identity = {protocol.AGENT_NAME_KEY: "rig", protocol.AGENT_SECRET_KEY: new_key()}
        stream = agent_pb2_grpc.AgentServiceStub(channel).Connect(metadata=call_metadata(token, identity))
        await stream.write(agent_pb2.ConnectRequest(hello={"oldest_protocol": 1, "newest_protocol": 1}))
        await stream.read()
        proxy.stall()
        # This ends its stream as 45 s of silence would.
        coordinator.ctl("agents", "forget", "rig")
        await eventually(lambda: connections() == 1, "the vanished host's connection alone")
        await eventually(lambda: connections() == 0, "the coordinator to close it")


@pytest.mark.daemon
async def test_a_stream_that_is_ended_during_its_welcome_is_told_why(tmp_path, monkeypatch):
    write = AgentService._write

    async def end_once_writing(service, agent, *rest):
        asyncio.get_running_loop().call_soon(
            service._fleet.end_stream, agent, CoordinatorError("stopping"), 0
        )
        await write(service, agent, *rest)

    monkeypatch.setattr(AgentService, "_write", end_once_writing)
    async with serving(tmp_path) as served:
        token = served.coordinator.credentials.join_token
        async with open_channel(StateFolder(tmp_path).address(), token) as channel:
            for number in range(10):
                identity = {protocol.AGENT_NAME_KEY: f"rig{number}", protocol.AGENT_SECRET_KEY: new_key()}
                stream = agent_pb2_grpc.AgentServiceStub(channel).Connect(
                    metadata=call_metadata(token, identity)
                )
                await stream.write(
                    agent_pb2.ConnectRequest(hello={"oldest_protocol": 1, "newest_protocol": 1})
                )
                assert await ending(stream) == (Code.UNAVAILABLE, "stopping")


async def test_health_checks_need_no_token_but_do_need_tls(coordinator):
    request = health_pb2.HealthCheckRequest()
    async with open_channel(
        Address.parse(coordinator.address), read_token(coordinator.join_token)
    ) as channel:
        answer = await health_pb2_grpc.HealthStub(channel).Check(request)
    assert answer.status == health_pb2.HealthCheckResponse.SERVING
    async with grpc.aio.insecure_channel(coordinator.address, [("grpc.enable_http_proxy", 0)]) as channel:
        assert (await refusal(health_pb2_grpc.HealthStub(channel).Check(request)))[0] is Code.UNAVAILABLE


def test_another_fleets_token_stops_an_agent_with_one_message(fleet, coordinator):
    foreign = fleet.folder / "foreign-token"
    foreign.write_text(Token("0" * 16, new_key(), Authority.generate().certificate_der).encode())
    agent = fleet.agent("rig", coordinator, token=foreign)
    assert agent.wait() == 1
    assert agent.log.count("is not the one that made this token") == 1


async def test_a_certificate_is_renewed_well_before_it_expires():
    authority, now = Authority.generate(), datetime.now(UTC) - RENEWAL_AGE
    server = grpc.aio.server()
    port = server.add_secure_port("127.0.0.1:0", server_credentials(authority, lambda: now))
    await server.start()
    client = ssl.create_default_context(cadata=authority.certificate_der)
    client.verify_flags &= ~ssl.VERIFY_X509_STRICT
    client.set_alpn_protocols(["h2"])

    def expiry():
        with client.wrap_socket(
            socket.create_connection(("127.0.0.1", port)), server_hostname=SERVER_NAME
        ) as tls:
            return ssl.cert_time_to_seconds(tls.getpeercert()["notAfter"])

    first = await asyncio.to_thread(expiry)
    assert await asyncio.to_thread(expiry) == first
    now += RENEWAL_AGE
    assert await asyncio.to_thread(expiry) == int((now + CERTIFICATE_LIFE).timestamp()) > first
    await server.stop(None)


def test_a_token_file_is_read_as_people_save_it(tmp_path):
    token = Token("1" * 16, new_key(), Authority.generate().certificate_der)
    text, path = token.encode(), tmp_path / "token"
    path.write_bytes(f"\ufeff  {text[:70]}\r\n{text[70:]}\r\n\r\n".encode())
    assert read_token(path) == token
    for broken, cause in (
        (text.replace("hf1", "hf2", 1), "newer"),
        (text[5:], "not a"),
        (text[:-1], "cut short"),
    ):
        path.write_text(broken)
        with pytest.raises(TokenError, match=cause) as caught:
            read_token(path)
        assert token.secret not in str(caught.value)


def test_a_token_given_in_place_of_its_file_is_not_repeated():
    token = Token("1" * 16, new_key(), Authority.generate().certificate_der)
    with pytest.raises(TokenError, match="in place of a file") as caught:
        read_token(Path(token.encode()))
    assert token.secret not in str(caught.value)
