"""Frames that break the protocol, as a server or a sibling with a bug would send them to a node."""

import random
from collections.abc import Sequence

from msgspec.structs import replace

from client.site import frames
from fsm.records.alloc import Alloc
from rpc.link import protocol
from rpc.link.failover import Absent, Gossip
from rpc.link.protocol import LINK_VERSION, Ack, Desired, FailoverFrame, Frame, Revision, Welcome

# Of the true messages, the share that has a wrong one before it.
_SHARE = 0.4
_NOT_MSGPACK = b"\x81\xc1"
_UNKNOWN = 10**12


def from_a_server(chance: random.Random, allocs: Sequence[Alloc]) -> bytes | None:
    """`allocs` are the node's own. The frame is bare, which a node reads at any level."""
    if chance.random() >= _SHARE:
        return None
    wrong: list[Frame] = [
        Welcome(LINK_VERSION + 1, "", 0),
        Welcome(LINK_VERSION, "another cluster", 0),
        Ack(0, 1, Revision()),
        Desired(Revision(0, -1)),
        Desired(Revision(0, -1), whole=True),
        FailoverFrame(Absent("nobody")),
    ]
    for alloc in allocs[:1]:
        jobless = replace(alloc, id="jobless", version_index=_UNKNOWN, fallback=None)
        wrong.append(Desired(Revision(_UNKNOWN), allocs=(jobless,)))
    return chance.choice([_NOT_MSGPACK, *map(protocol.encode, wrong)])


def from_a_sibling(chance: random.Random) -> bytes | None:
    if chance.random() >= _SHARE:
        return None
    wrong = (frames.RelayRequest(), frames.GossipFrame(Gossip("nobody", "nobody else")))
    return chance.choice([_NOT_MSGPACK, *map(frames.encode, wrong)])
