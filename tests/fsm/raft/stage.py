"""Deterministic scenes on the simulator: whole clusters, or one real server among scripted peers."""

import asyncio
import contextlib
import random
from collections.abc import Callable

import pytest

from chaos.raft.cluster import RaftCluster, until
from chaos.sim.host import SimHost
from chaos.sim.loop import CrashError, SimLoop
from chaos.sim.network import SimNetwork
from fsm.raft import messages
from fsm.raft.api import RAFT_ROUTE, Member
from fsm.raft.journal import Journal
from fsm.raft.log import DATA, roster_command
from fsm.raft.messages import Beat, Echo, Hello, Ping, Pong, PreVote, PreVoteRequest, Vote, VoteRequest
from fsm.raft.roster import Roster
from fsm.world import ChannelClosedError

ROSTER = Roster(tuple(Member(name, name, f"{name}:4647") for name in ("s1", "p2", "p3")))


def play(scene, seed=1):
    loop = SimLoop()
    network = SimNetwork(loop, random.Random(seed))
    network.dead_share = network.late_share = 0.0
    return loop.run(scene(network))


def simulated(scene) -> Callable[[], None]:
    """Makes a test of `async def scene(network)`."""

    def test():
        play(scene)

    test.__doc__ = scene.__doc__
    return test


def guarded_by(*removals: tuple[object, str, object], failure: str):
    """Makes two tests of a scene: it passes, and with the guard patched out it ends in this failure."""

    def decorate(scene):
        @pytest.mark.parametrize("guard", ["in place", "removed"])
        def test(guard, monkeypatch):
            if guard == "in place":
                play(scene)
                return
            for removal in removals:
                monkeypatch.setattr(*removal)
            with pytest.raises((AssertionError, CrashError), match=failure):
                play(scene)

        test.__doc__ = scene.__doc__
        return test

    return decorate


def entries(first_index, term, count):
    return [
        (DATA + b"t%di%d" % (term, index), index, term) for index in range(first_index, first_index + count)
    ]


def on_disk(server):
    """The log that the server would start from after a power cut at this instant."""
    return Journal(server.host.disk, lambda: "blank").log


def begin(coroutine):
    """Start a request. The task's result is the answer or the error."""

    async def outcome():
        try:
            return await coroutine
        except Exception as error:
            return error

    return asyncio.ensure_future(outcome())


async def write_many(cluster, leader, count, padding=0):
    await asyncio.gather(*(leader.write(cluster.payload(padding)) for _ in range(count)))


class Puppet:
    """Speaks the servers' protocol, but says only what the test tells it to, beyond keeping its links up."""

    def __init__(self, network, name):
        self.host = SimHost(network, name)
        self.hello = Hello(messages.VERSION, name, name, self.host.address, "cluster", 3, ())
        self.votes = False
        self.heard = []
        self.calling = self.called = None
        self._unread = asyncio.Queue()
        self.host.start(self._main)

    def ask(self, message):
        self.calling.send(messages.encode(message))

    def answer(self, message):
        self.called.send(messages.encode(message))

    async def next(self, kind):
        async with asyncio.timeout(30):
            while not isinstance(message := await self._unread.get(), kind):
                pass
        return message

    def all(self, kind):
        return [message for message in self.heard if isinstance(message, kind)]

    async def _main(self, world):
        async def accept(_, channel):
            self.called = channel
            await self._listen(channel)

        serving = asyncio.create_task(world.network.serve(accept))
        while not serving.done():
            await asyncio.sleep(0.02)
            with contextlib.suppress(OSError):
                self.calling = await world.network.dial("s1:4647", RAFT_ROUTE)
                await self._listen(self.calling)

    async def _listen(self, channel):
        channel.send(messages.encode(self.hello))
        with contextlib.suppress(ChannelClosedError):
            while True:
                message = messages.decode(await channel.receive())
                self.heard.append(message)
                self._unread.put_nowait(message)
                if reply := self._reflex(message):
                    channel.send(messages.encode(reply))

    def _reflex(self, message):
        match message:
            case Ping():
                return Pong()
            case PreVoteRequest() if self.votes:
                return PreVote(0, message.attempt, True)
            case VoteRequest() if self.votes:
                return Vote(message.term, True)
            case Beat() if self.votes and message.round:
                return Echo(message.term, message.round)
        return None


async def among_puppets(network, **settings):
    """A follower s1 in term 1, whose log ends with the roster at index 2, and its two peers."""
    cluster = RaftCluster(network, 0, **settings)
    server = cluster.add(start=False)
    journal = Journal(server.host.disk, lambda: "s1")
    journal.log.bind("cluster")
    journal.log.set_term(1, None)
    journal.log.add((roster_command(ROSTER), 2, 1))
    await journal.write()
    server.start()
    puppets = Puppet(network, "p2"), Puppet(network, "p3")
    await until("links", lambda: all(puppet.calling and puppet.called for puppet in puppets))
    await asyncio.sleep(0.02)
    return server, *puppets


async def leading_puppets(network, **settings):
    """s1 leads. p2 has accepted its log, in the stream returned last; p3 has answered no append."""
    server, p2, p3 = await among_puppets(network, **settings)
    p2.votes = p3.votes = True
    first = await p2.next(messages.Append)
    p2.answer(messages.Accepted(first.term, first.stream, first.previous_index + len(first.entries)))
    await until("s1 to lead", lambda: server.leading)
    return server, p2, p3, first.stream
