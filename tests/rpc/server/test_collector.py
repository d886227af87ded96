"""A leader's garbage collections stay short, and what it freezes does not leak."""

import asyncio
import gc
import itertools
import socket
import weakref

import pytest

from chaos.sim.loop import SimLoop
from fsm.world import ChannelClosedError
from rpc.link.protocol import NODE_ROUTE
from rpc.link.websocket import WebSocketNetwork
from rpc.server.collector import Collector

HANDSHAKE = (
    f"GET /v1/{NODE_ROUTE} HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
).encode()
CLOSE = b"\x88\x80\0\0\0\0"


@pytest.fixture(autouse=True)
def own_collector():
    thresholds, callbacks = gc.get_threshold(), list(gc.callbacks)
    gc.freeze()
    gc.disable()
    yield
    gc.callbacks[:] = callbacks
    gc.set_threshold(*thresholds)
    gc.unfreeze()
    gc.enable()


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize(("took_s", "frozen"), [(1.0, True), (0.01, False)])
def test_what_survives_a_slow_collection_is_not_walked_again_until_the_term_ends(took_s, frozen):
    collector = Collector(itertools.count(0.0, took_s).__next__)
    gc.callbacks.append(collector.on_collection)
    collector.set_leading(True)
    alive = weakref.ref(cycle := Cycle())
    gc.collect()
    del cycle
    gc.collect()
    assert bool(alive()) == frozen

    async def step_down():
        collector.set_leading(False)
        await asyncio.sleep(61)

    SimLoop().run(step_down())
    assert alive() is None


@pytest.mark.parametrize("last_words", [b"", CLOSE])
def test_a_link_that_ends_is_freed_with_no_collection(last_words):
    def remains():
        kinds = ("_Connection", "WebSocketResponse", "WebSocketChannel", "RequestHandler")
        return [name for each in gc.get_objects() if (name := type(each).__name__) in kinds]

    async def accept(route, channel):
        with pytest.raises(ChannelClosedError):
            await channel.receive()

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as port:
            serving = asyncio.create_task(WebSocketNetwork(port, {}).serve(accept))
            reader, writer = await asyncio.open_connection(*port.getsockname())
            writer.write(HANDSHAKE)
            await reader.readuntil(b"\r\n\r\n")
            assert remains()
            if last_words:
                writer.write(last_words)
                await reader.read()
            writer.close()
            async with asyncio.timeout(20):
                while remains():
                    await asyncio.sleep(0.02)
            serving.cancel()

    asyncio.run(main())
