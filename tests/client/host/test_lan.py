"""Siblings' TLS on real loopback sockets, on a port of its own and on a server's."""

import asyncio
import contextlib
import socket
import ssl
from functools import partial

import pytest

from client.host.lan import LocalLan
from client.interfaces.lan import MAX_FRAME_BYTES, SiblingKey, fingerprint
from fsm.world import ChannelClosedError
from jobspec.config import AgentConfig, ClientConfig, ServerConfig
from rpc.auth.certificates import self_signed
from rpc.link.protocol import NODE_ROUTE
from rpc.link.websocket import WebSocketNetwork


def new_key():
    pair = self_signed()
    return SiblingKey(ssl.PEM_cert_to_DER_cert(pair.certificate.decode()), pair.key)


async def echo(channel):
    with contextlib.suppress(ChannelClosedError):
        while True:
            channel.send(channel.peer.identity.encode() + await channel.receive())


@contextlib.asynccontextmanager
async def agent(key, trusted, *, server=False):
    with socket.create_server(("127.0.0.1", 0)) as port:
        address = f"127.0.0.1:{port.getsockname()[1]}"
        roles = {"client": ClientConfig(site="a"), "server": ServerConfig() if server else None}
        network = WebSocketNetwork(port, {})
        lan = LocalLan(AgentConfig("n", "/", rpc_bind=address, rpc_advertise=address, **roles), network)
        lan.trust(key, [b"no certificate", *(each.certificate for each in trusted)])
        tasks = [asyncio.create_task(lan.serve(echo))]
        if server:
            tasks.append(asyncio.create_task(network.serve(lambda route, channel: echo(channel))))
        await asyncio.sleep(0)
        try:
            yield lan, network, address
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, network.close(), return_exceptions=True)


async def ask(dialing, frame=b"?"):
    with contextlib.closing(await dialing) as channel:
        channel.send(frame)
        return channel.peer.identity, await channel.receive()


@pytest.mark.parametrize("server", [False, True])
def test_siblings_know_each_other_and_nobody_else(server):
    async def main():
        one, other, stranger = new_key(), new_key(), new_key()
        async with (
            agent(one, [other], server=server) as (_, _, address),
            agent(other, [one]) as (sibling, network, _),
            agent(stranger, [one]) as (outsider, _, elsewhere),
        ):
            names = fingerprint(one.certificate), fingerprint(other.certificate).encode() + b"?"
            assert await ask(sibling.dial(address)) == names
            for dialing in (outsider.dial(address), sibling.dial(elsewhere), sibling.dial("no:where")):
                with pytest.raises(OSError):
                    await ask(dialing)
            with pytest.raises(ChannelClosedError):
                await ask(sibling.dial(address), bytes(MAX_FRAME_BYTES + 1))
            with contextlib.nullcontext() if server else pytest.raises(OSError):
                assert await ask(network.dial(address, NODE_ROUTE)) == ("", b"?")
            if server:
                carrier = partial(outsider.connect_to_server, address)
                assert await ask(sibling.dial_through(carrier, address)) == ("", b"?")

    asyncio.run(asyncio.wait_for(main(), 60))
