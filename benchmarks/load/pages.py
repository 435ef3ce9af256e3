"""Open pages: browsers that show the first screen, and ask for it again as its script does."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import ceil

import httpx
import numpy as np

from benchmarks.load.figures import PageLoads
from benchmarks.load.pacing import PATIENCE_S, RunFailed, ticks
from hashfleet_proto.channels import Address
from hashfleet_proto.tokens import Token

REFRESH_INTERVAL_S = 5


class OpenPages:
    def __init__(self, client: httpx.AsyncClient, count: int) -> None:
        self._client, self._count = client, count
        self._durations_s: list[float] = []
        self._largest_bytes = self._files_bytes = 0
        self._first_s = 0.0

    async def open(self, token: Token) -> None:
        """Sign in, and load the first screen with its files. The pages are compiled at the sign-in."""
        await self._client.post("/sign-in", data={"token": token.encode()})
        page, self._first_s = await self._load()
        for path in set(re.findall(r'"(/static/[^"]+)"', page.text)):
            self._files_bytes += len((await self._client.get(path)).raise_for_status().content)

    async def keep_refreshing(self, duration_s: float) -> None:
        async def refresh(number: int) -> None:
            times = ceil(duration_s / REFRESH_INTERVAL_S)
            async for _ in ticks(
                REFRESH_INTERVAL_S, times, min(REFRESH_INTERVAL_S, duration_s) * number / self._count
            ):
                self._durations_s.append((await self._load())[1])

        await asyncio.gather(*map(refresh, range(self._count)))

    def figures(self) -> PageLoads:
        median_s, p95_s = map(float, np.percentile(self._durations_s, [50, 95]))
        size_bytes = self._largest_bytes + self._files_bytes
        return PageLoads(self._count, len(self._durations_s), self._first_s, median_s, p95_s, size_bytes)

    async def _load(self) -> tuple[httpx.Response, float]:
        began = time.monotonic()
        page = await self._client.get("/")
        duration_s = time.monotonic() - began
        if page.status_code != 200 or b'class="chip ' not in page.content:
            raise RunFailed(f"the first screen came with status {page.status_code}, and no card on it")
        self._largest_bytes = max(self._largest_bytes, len(page.content))
        return page, duration_s


@asynccontextmanager
async def open_pages(address: Address, token: Token, count: int) -> AsyncIterator[OpenPages]:
    async with httpx.AsyncClient(base_url=f"http://{address}", timeout=PATIENCE_S, trust_env=False) as client:
        pages = OpenPages(client, count)
        await pages.open(token)
        yield pages
