"""The link's own WebSocket, against aiohttp's (which release 0.1.0 uses) and against bare bytes."""

import asyncio
import contextlib
import random
import socket

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fsm.world import ChannelClosedError, Peer
from rpc.link.protocol import NODE_ROUTE
from rpc.link.websocket import WebSocketNetwork
from rpc.link.websocket_channel import WebSocketChannel
from rpc.link.websocket_frames import BINARY, CONTINUATION, NO_MASK, PING, PONG, FrameReader, frame

# On each side of every way to write a length.
MESSAGES = [random.Random(size).randbytes(size) for size in (0, 1, 125, 126, 65_535, 65_536, 1_500_000)]


@contextlib.asynccontextmanager
async def served(accept):
    with socket.create_server(("127.0.0.1", 0)) as port:
        network = WebSocketNetwork(port, {})
        serving = asyncio.create_task(network.serve(accept))
        try:
            async with asyncio.timeout(60):
                yield network, f"127.0.0.1:{port.getsockname()[1]}"
        finally:
            await network.close()
            serving.cancel()
            await asyncio.wait([serving])


async def echo(route, channel):
    with contextlib.suppress(ChannelClosedError):
        while True:
            channel.send(await channel.receive())


async def all_of(channel):
    messages = []
    with contextlib.suppress(ChannelClosedError):
        while True:
            messages.append(await channel.receive())
    return messages


def test_it_serves_aiohttps_client():
    async def main():
        async with (
            served(echo) as (_, address),
            aiohttp.ClientSession() as http,
            http.ws_connect(f"http://{address}/v1/{NODE_ROUTE}", autoping=False) as peer,
        ):
            for message in MESSAGES:
                await peer.send_bytes(message)
                assert await peer.receive_bytes() == message
            await peer.ping(b"there?")
            assert (await peer.receive())[:2] == (aiohttp.WSMsgType.PONG, b"there?")
            await peer.send_str("text")
            assert (await peer.receive()).type is aiohttp.WSMsgType.CLOSE

    asyncio.run(main())


@pytest.mark.parametrize("route", [NODE_ROUTE, "raft"])
def test_it_dials_aiohttps_server(route):
    async def handle(request):
        await (peer := web.WebSocketResponse()).prepare(request)
        await peer.send_bytes(b"first")
        for _ in MESSAGES:
            await peer.send_bytes(await peer.receive_bytes())
        return peer

    async def main():
        async with RawTestServer(handle) as server:
            network = WebSocketNetwork(None, {})
            channel = await network.dial(f"127.0.0.1:{server.port}", route)
            for message in MESSAGES:
                channel.send(message)
            assert await all_of(channel) == [b"first", *MESSAGES]
            await network.close()

    asyncio.run(main())


def test_what_was_sent_before_a_close_reaches_a_reader_who_is_late():
    sent = [number.to_bytes(2) for number in range(1000)]

    async def accept(route, channel):
        for message in sent:
            channel.send(message)

    async def main():
        async with served(accept) as (network, address):
            assert await all_of(await network.dial(address, NODE_ROUTE)) == sent

    asyncio.run(main())


def test_a_reader_who_falls_behind_holds_the_sender_back():
    async def main():
        may_read, count = asyncio.Event(), 600

        async def accept(route, channel):
            await may_read.wait()
            channel.send(bytes(len([await channel.receive() for _ in range(count)])))

        async with served(accept) as (network, address):
            channel = await network.dial(address, "raft")
            for _ in range(count):
                channel.send(bytes(100_000))
            draining = asyncio.create_task(channel.drained())
            assert not (await asyncio.wait([draining], timeout=0.2))[0]
            assert channel.backlog > 10_000_000
            may_read.set()
            await draining
            assert len(await channel.receive()) == count

    asyncio.run(main())


def test_a_peer_that_pings_and_does_not_read_is_owed_only_its_last_pong():
    async def main():
        near, far = socket.socketpair()
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=near)
        channel = WebSocketChannel(transport, Peer("far"), 1000, lambda: NO_MASK)
        channel.send(large := bytes(2_000_000))
        await asyncio.sleep(0)
        backlog = channel.backlog
        for number in range(100):
            channel.data_received(frame(PING, bytes([number]), NO_MASK))
        assert channel.backlog == backlog

        reader, writer = await asyncio.open_connection(sock=far)
        expected = frame(BINARY, large, NO_MASK) + frame(PONG, bytes([99]), NO_MASK)
        assert await asyncio.wait_for(reader.readexactly(len(expected)), 60) == expected
        writer.close()
        await channel.gone

    asyncio.run(main())


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "no moorage RPC port"),
        (b"HTTP/1.1 200 OK\r\n\r\n", "no moorage RPC port"),
        (b"HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: x\r\n\r\n", "no moorage RPC port"),
        (b"HTTP/1.1 101 Swi", "it hung up"),
    ],
)
def test_a_port_that_answers_otherwise_is_named(answer, why):
    async def reply(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        writer.close()

    async def main():
        async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
            address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            with pytest.raises(ConnectionError, match=why):
                await WebSocketNetwork(None, {}).dial(address, NODE_ROUTE)

    asyncio.run(main())


def read(data, most_bytes=1000):
    """A byte at a time."""
    reader, frames = FrameReader(most_bytes), []
    for byte in data:
        reader.unread.append(byte)
        frames += filter(None, [reader.next()])
    return frames


def test_the_examples_of_rfc_6455_are_read_as_binary_messages():
    masked = bytes.fromhex("828537fa213d7f9f4d5158")
    assert frame(BINARY, b"Hello", masked[2:6]) == masked
    assert read(masked) == [(BINARY, b"Hello")]
    assert read(b"\x82\x7e\x01\x00" + bytes(256)) == [(BINARY, bytes(256))]
    fragmented = b"\x02\x03Hel" + b"\x89\x00" + b"\x80\x02lo" + b"\x82\x01!"
    assert read(fragmented) == [(CONTINUATION, b""), (PING, b""), (BINARY, b"Hello"), (BINARY, b"!")]


@pytest.mark.parametrize(
    "data",
    [
        b"\x82\x7f" + (2**63).to_bytes(8),
        b"\x82\x0b",
        b"\x02\x06sixsix\x80\x06",
        b"\x80\x00",
        b"\x02\x00\x82\x00",
        b"\xc2\x00",
        b"\x81\x00",
        b"\x09\x00",
        b"\x89\x7e\x00\x7e",
    ],
)
def test_a_bad_frame_is_refused_by_its_head(data):
    with pytest.raises(ValueError, match="WebSocket frame"):
        read(data, most_bytes=10)
