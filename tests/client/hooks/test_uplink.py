import asyncio
import socket

import pytest

from chaos.sim.loop import SimLoop
from client.hooks import uplink
from client.hooks.uplink import Uplink, Window


def test_downloads_share_the_operators_rate():
    shared, loop = Uplink(max_kbps=80), SimLoop()

    async def download():
        for _ in range(100_000 // shared.chunk_bytes):
            await shared.ration(shared.chunk_bytes)

    async def both():
        await asyncio.gather(download(), download())

    loop.run(both())
    assert loop.now == pytest.approx(20, abs=0.3)


def test_the_window_follows_the_rate_at_which_bytes_come(monkeypatch):
    now_s = 0
    monkeypatch.setattr(uplink.time, "monotonic", lambda: now_s)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as near,
    ):
        window, sizes = Window(near), []
        for bytes_per_s in (1000, 20_000_000):
            now_s += 1
            window.took(bytes_per_s)
            sizes.append(near.getsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP))
        assert sizes[0] == 2 * near.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        assert sizes[1] >= 4_000_000
