"""A follower's part in its nodes' links. It holds their connections, and passes their messages on unread.

It never answers for the leader, so a lease rests on the leader's quorum round whichever way it travels.
"""

import asyncio
import contextlib

from fsm.world import Channel, ChannelClosedError, Network
from rpc.link.framing import RESTART, is_framed
from rpc.link.peers import PEER_VERSION, RELAY_ROUTE, TRUNK_ROUTE, Relay
from rpc.link.protocol import encode
from rpc.link.streams import splice
from rpc.link.trunk import Trunk

_DIAL_TIMEOUT_S = 3.0


class Relaying:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._line: _Line | None = None
        self._carried_singly: dict[Channel, None] = {}

    def hang_up(self) -> None:
        if self._line:
            self._line.close()
        for node in list(self._carried_singly):
            node.close()

    async def carry(self, node: Channel, hello: bytes, leader_address: str) -> bool:
        """One session. True if it ended with the line to the leader, and the node can begin another here."""
        if self._line is None or self._line.closed:
            self._line = _Line(self._network, leader_address)
        trunk = await self._line.trunk()
        with contextlib.closing(trunk.open(_DIAL_TIMEOUT_S)) as leader:
            _introduce(node, hello, leader)
            async with asyncio.TaskGroup() as tasks:
                upward = tasks.create_task(_pass_on(node, leader))
                upward.add_done_callback(lambda _: leader.close())
                knows_restart = await _pass_on(leader, node)
                upward.cancel()
        return knows_restart and trunk.closed

    async def carry_singly(self, node: Channel, hello: bytes, leader_address: str) -> None:
        """At level 1 the leader may know of no trunk."""
        self._carried_singly[node] = None
        try:
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                leader = await self._network.dial(leader_address, RELAY_ROUTE)
            _introduce(node, hello, leader)
            await splice(node, leader)
        finally:
            del self._carried_singly[node]


async def restart(node: Channel) -> None:
    """Returns once all that the node sent in its last session has been thrown away."""
    node.send(RESTART)
    while await node.receive() != RESTART:
        pass


def _introduce(node: Channel, hello: bytes, leader: Channel) -> None:
    leader.send(encode(Relay(PEER_VERSION, node.peer.address, node.peer.identity)))
    leader.send(hello)


async def _pass_on(source: Channel, sink: Channel) -> bool:
    """Until `source` closes. Returns whether the messages were of level 2."""
    framed = False
    try:
        while True:
            sink.send(message := await source.receive())
            framed = framed or is_framed(message)
            if sink.backlog:
                await sink.drained()
    except ChannelClosedError:
        return framed


class _Line:
    def __init__(self, network: Network, address: str) -> None:
        self._trunk: Trunk | None = None
        self._given_up = False
        self._settled = asyncio.Event()
        self._task = asyncio.create_task(self._run(network, address))

    @property
    def closed(self) -> bool:
        return self._trunk.closed if self._trunk else self._given_up

    def close(self) -> None:
        self._given_up = True
        self._task.cancel()
        self._settled.set()
        if self._trunk:
            self._trunk.close()

    async def trunk(self) -> Trunk:
        await self._settled.wait()
        if self._trunk is None:
            raise ChannelClosedError("the leader is out of reach")
        return self._trunk

    async def _run(self, network: Network, address: str) -> None:
        with contextlib.closing(self), contextlib.suppress(OSError):
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                self._trunk = Trunk(await network.dial(address, TRUNK_ROUTE))
            self._settled.set()
            await self._trunk.run()
