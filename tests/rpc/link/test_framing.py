import asyncio
import hashlib
import random
from collections import deque

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fsm.world import SystemClock
from rpc.link import compression, digests
from rpc.link.framing import CONTROL, REPORTS, Framer
from rpc.link.protocol import MalformedFrameError, TemplateData

LIMIT = 100_000


class End:
    def __init__(self):
        self.inbox, self.frames = deque(), []
        self.framer = Framer(self, SystemClock(), LIMIT)
        self.framer.chunking = True

    def send(self, message):
        self.other.inbox.append(message)

    async def receive(self):
        return self.inbox.popleft()


def joined():
    one, other = End(), End()
    one.other, other.other = other, one
    return one, other


def deliver(*ends):
    async def main():
        while busy := [end for end in ends if end.inbox]:
            for end in busy:
                if (frame := await end.framer.receive()) is not None:
                    end.frames.append(frame)

    asyncio.run(main())


@seed(1)
@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([0, 5, 95, 96, 1200, 9000]), st.booleans())))
def test_each_lane_arrives_whole_and_in_order(plan):
    (one, other), noise, lanes = joined(), random.Random(1), (CONTROL, REPORTS, 1, 2)
    frames = [bytes([lane]) + (noise.randbytes(size) if mixed else bytes(size)) for lane, size, mixed in plan]
    for frame in frames:
        one.framer.send(frame, lanes[frame[0]])
    deliver(one, other)
    assert sorted(other.frames, key=lambda frame: frame[0]) == sorted(frames, key=lambda frame: frame[0])


def test_control_overtakes_reports_which_overtake_the_rest():
    (one, other), noise = joined(), random.Random(1).randbytes
    for size, lane in ((20_000, 1), (30_000, REPORTS), (5000, CONTROL)):
        one.framer.send(noise(size), lane)
    deliver(one, other)
    assert [len(frame) for frame in other.frames] == [5000, 30_000, 20_000]


@pytest.mark.parametrize(
    "messages",
    [
        [b"\x00"],
        [b"\x01\x05\x05"],
        [b"\x01"],
        [b"\x7f"],
        [b"\x05not zstd"],
        [b"\x05" + compression.compress(bytes(LIMIT + 1))],
        [b"\x08" + number.to_bytes(4) for number in range(LIMIT // 100)],
    ],
    ids=["receipt", "edit", "short edit", "kind", "damaged", "too large", "never finished"],
)
def test_a_bad_message_is_an_error(messages):
    one, _ = joined()
    one.inbox.extend(messages)
    with pytest.raises(MalformedFrameError):
        deliver(one)


def test_the_dictionary_never_changes():
    assert hashlib.sha256(compression.DICTIONARY.dict_content).hexdigest()[:16] == "999400b9ca976cdb"


def test_a_held_value_is_left_out_once_and_only_if_it_is_the_same():
    held = digests.value_digests(TemplateData({"a": {"k": "1"}, "b": {"k": "1"}}, {"a": ()}))
    now = TemplateData({"a": {"k": "1"}, "b": {"k": "2"}}, {"a": ()})
    assert digests.without_held(now, held) == TemplateData({"b": {"k": "2"}})
    back = TemplateData({"b": {"k": "1"}})
    assert digests.without_held(back, held) == back
