"""Loopback proxies: one that makes faults, and a SOCKS5 one."""

import asyncio

from tests.support.mocks.base import Server, on_loop


class FaultProxy(Server):
    """Stands before a TCP mock. `hang_up` drops what is open, and `refusing` drops what comes."""

    def __init__(self, upstream, *, split=False):
        self.upstream, self.split, self.refusing = upstream, split, False
        self._flowing = asyncio.Event()
        self._flowing.set()

    @property
    def keys(self):
        return self.upstream.keys | {
            "url": self.upstream.url.replace(f":{self.upstream.port}", f":{self.port}")
        }

    @on_loop
    def stall(self):
        """Keep connections open and pass nothing on."""
        self._flowing.clear()

    @on_loop
    def resume(self):
        self._flowing.set()

    async def serve(self, reader, writer):
        if self.refusing:
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.upstream.port)
        pumps = [
            asyncio.create_task(self._pump(*ends)) for ends in ((reader, far_writer), (far_reader, writer))
        ]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            far_writer.close()
            await asyncio.gather(*pumps, return_exceptions=True)

    async def _pump(self, reader, writer):
        while data := await reader.read(23 if self.split else 65536):
            await self._flowing.wait()
            writer.write(data)
            await writer.drain()
            if self.split:
                await asyncio.sleep(0.001)
        await self._flowing.wait()


class SocksProxy(FaultProxy):
    """Records the destination that is asked for, and always connects to its own mock."""

    user, password = "tunnel", "tunnel-secret"

    def __init__(self, upstream):
        super().__init__(upstream)
        self.destinations = []

    async def serve(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await counted()
        writer.write(b"\x05\x02")
        await reader.readexactly(1)
        if (await counted(), await counted()) != (self.user.encode(), self.password.encode()):
            writer.write(b"\x01\x01")
            return
        writer.write(b"\x01\x00")
        by_name = (await reader.readexactly(4))[3] == 3
        host = (await counted()).decode() if by_name else ".".join(map(str, await reader.readexactly(4)))
        self.destinations.append((host, int.from_bytes(await reader.readexactly(2))))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        await super().serve(reader, writer)
