"""A real HTTP client, a front server that relays, and a handler at the far end of a stream."""

import asyncio
import contextlib
from dataclasses import dataclass

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fsm.world import Peer
from rpc.http.errors import ApiError
from rpc.http.exchange import Exchange
from rpc.http.routes import answer
from rpc.link import tunnel
from rpc.link.streams import Streams


@dataclass
class Rig:
    client: aiohttp.ClientSession
    near: Streams
    far: Streams

    def cut(self):
        self.near.close()
        self.far.close()


@contextlib.asynccontextmanager
async def rig(handler, *, serve=tunnel.serve, greeting_s=60):
    soon, serving = asyncio.get_running_loop().call_soon, []

    def accept(channel):
        serving.append(asyncio.create_task(serve(channel, lambda r: answer(Exchange(r, {}), handler))))

    near = Streams(Peer("far"), lambda frame: soon(far.take, frame), accept, odd=True)
    far = Streams(Peer("near"), lambda frame: soon(near.take, frame), accept, odd=False)

    async def relay(call):
        try:
            return await tunnel.relay(call, near.open(), greeting_s=greeting_s)
        except tunnel.TunnelError as error:
            raise ApiError(502, f"{type(error).__name__}: {error}") from None

    async with asyncio.timeout(60), RawTestServer(lambda r: answer(Exchange(r, {}), relay)) as front:
        async with aiohttp.ClientSession(front.make_url("/")) as client:
            yield Rig(client, near, far)
        # Nothing is left running at the far end once the caller has gone.
        await asyncio.gather(*serving)


def test_a_request_and_its_reply_cross_whole():
    body = bytes(range(256)) * 8192

    async def echo(call):
        call.headers["X-Seen"] = f"{call.request.raw_path} {call.request.headers['X-Nomad-Token']}"
        call.headers["X-From"] = tunnel.tunnelled_from(call.request).address
        return web.Response(body=await call.raw_body(), headers=call.headers)

    async def main():
        async with (
            rig(echo) as r,
            r.client.put("/a%2Fb?x=1", data=body, headers={"X-Nomad-Token": "t"}) as reply,
        ):
            assert await reply.read() == body
            assert (reply.headers["X-Seen"], reply.headers["X-From"]) == ("/a%2Fb?x=1 t", "near")

    asyncio.run(main())


def test_an_error_keeps_its_code_and_text_on_a_websocket_too():
    async def refuse(_):
        raise ApiError(404, "no such thing ☂")

    async def main():
        async with rig(refuse) as r:
            upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
            for headers in ({}, upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="}):
                async with r.client.get("/", headers=headers) as reply:
                    assert (reply.status, await reply.text()) == (404, "no such thing ☂")

    asyncio.run(main())


def test_a_reader_that_stalls_stops_its_own_stream_and_no_other():
    made = 0

    async def endless():
        nonlocal made
        while True:
            made += 1
            yield b"x" * 65536

    async def handler(call):
        return await call.stream("text/plain", endless()) if call.text("endless") else "pong"

    async def main():
        async with rig(handler) as r, r.client.get("/?endless=1") as stalled:
            before = -1
            while made != before:
                before = made
                for _ in range(5):
                    async with r.client.get("/") as reply:
                        assert await reply.json() == "pong"
            assert made < 1000, "only the sockets' buffers and one window are filled"
            await stalled.content.readexactly((before + 10) * 65536)

    asyncio.run(main())


def test_a_cut_breaks_a_stream_instead_of_ending_it():
    async def one_then_nothing():
        yield b"first"
        await asyncio.Future()

    async def main():
        async with (
            rig(lambda call: call.stream("text/plain", one_then_nothing())) as r,
            r.client.get("/") as reply,
        ):
            assert await reply.content.readexactly(5) == b"first"
            r.cut()
            with pytest.raises(aiohttp.ClientPayloadError):
                await reply.read()

    asyncio.run(main())


def test_a_cut_before_the_reply_leaves_the_outcome_unknown():
    async def main():
        async def cut(_):
            r.cut()
            await asyncio.Future()

        async with rig(cut) as r, r.client.get("/") as reply:
            assert (await reply.text()).startswith("TunnelError")

    asyncio.run(main())


@pytest.mark.parametrize(("greeting", "complaint"), [(None, "no answer"), (b"moorage-tunnel/2", "upgrade")])
def test_nothing_is_sent_to_a_silent_or_newer_peer(greeting, complaint):
    frames = []

    async def serve(channel, _):
        if greeting:
            channel.send(greeting)
        with contextlib.suppress(ConnectionError):
            while True:
                frames.append(await channel.receive())

    async def main():
        async with (
            rig(None, serve=serve, greeting_s=60 if greeting else 0.01) as r,
            r.client.put("/") as reply,
        ):
            text = await reply.text()
        assert text.startswith("NotSentError") and complaint in text

    asyncio.run(main())
    assert frames == [tunnel.GREETING]


def test_a_websocket_carries_messages_and_its_close():
    async def shout(call):
        socket = web.WebSocketResponse()
        await socket.prepare(call.request)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4000, message=b"done")
        return socket

    async def main():
        async with rig(shout) as r, r.client.ws_connect("/") as socket:
            await socket.send_str("ahoy")
            await socket.send_bytes(b"\xff" * 1_000_000)
            assert await socket.receive_str() == "AHOY"
            assert await socket.receive_bytes() == b"\xff" * 1_000_000
            closing = await socket.receive()
            assert (closing.data, closing.extra) == (4000, "done")

    asyncio.run(main())


def test_a_cut_at_any_moment_of_a_handshake_is_no_internal_error(caplog):
    async def cut_after(turns, delay):
        async def accept(call):
            for _ in range(turns):
                await asyncio.sleep(0)
            socket = web.WebSocketResponse()
            await socket.prepare(call.request)
            await socket.receive()
            return socket

        async def serve(channel, handle):
            serving = asyncio.create_task(tunnel.serve(channel, handle))
            for _ in range(delay):
                await asyncio.sleep(0)
            r.cut()
            await serving

        async with rig(accept, serve=serve) as r:
            try:
                async with r.client.ws_connect("/") as socket:
                    assert (await socket.receive()).type is aiohttp.WSMsgType.CLOSE
            except aiohttp.WSServerHandshakeError as refusal:
                assert refusal.status == 502

    for turns in (0, 3):
        for delay in range(20):
            asyncio.run(cut_after(turns, delay))
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
