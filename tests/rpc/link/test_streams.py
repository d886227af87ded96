import asyncio

import msgspec
import pytest

from fsm.world import ChannelClosedError, Peer
from rpc.link import protocol
from rpc.link.streams import MAX_STREAMS, WINDOW_BYTES, Streams


def linked():
    accepted = []
    node = Streams(Peer("server"), lambda frame: server.take(frame), accepted.append, odd=True)
    server = Streams(Peer("node"), node.take, accepted.append, odd=False)
    return node, server, accepted


def test_a_slow_reader_holds_up_its_own_stream_only_and_loses_nothing():
    async def main():
        node, _, accepted = linked()
        slow, quick = node.open(), node.open()
        frames = [bytes([n]) * 10_000 for n in range(100)]
        for frame in frames:
            slow.send(frame)
        slow.close()
        assert slow.backlog >= 1_000_000 - WINDOW_BYTES - 10_000
        quick.send(b"through")
        assert await accepted[1].receive() == b"through"
        assert [await accepted[0].receive() for _ in frames] == frames
        with pytest.raises(ChannelClosedError):
            await accepted[0].receive()

    asyncio.run(main())


def test_a_sender_that_ignores_its_credit_is_cut_off():
    sent = []
    server = Streams(Peer("node"), sent.append, lambda stream: None, odd=False)
    server.take(protocol.StreamFrame(1, opens=True))
    for _ in range(4):
        server.take(protocol.StreamFrame(1, data=bytes(WINDOW_BYTES)))
    assert sent == [protocol.StreamFrame(1, closes=True)]


def test_streams_are_limited_in_number():
    node, _, _ = linked()
    for _ in range(MAX_STREAMS):
        node.open()
    with pytest.raises(ChannelClosedError, match="already carries"):
        node.open()


@pytest.mark.parametrize("frame", [{"t": "FromTheFuture"}, {"t": "Heartbeat", "n": "one"}, 7])
def test_a_frame_that_is_not_understood_is_never_skipped(frame):
    with pytest.raises(protocol.MalformedFrameError):
        protocol.decode_from_node(msgspec.msgpack.encode(frame))
