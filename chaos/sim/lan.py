"""A simulated node's `Lan`. A node is found at "name/ip:port", and only while it has that IP address."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from chaos.sim.addresses import SimAddresses
from chaos.sim.host import RPC_PORT, SimHost
from chaos.sim.network import SimChannel
from client.interfaces.lan import SiblingKey, fingerprint
from fsm.world import Channel, ChannelClosedError, Network, Peer
from rpc.link.protocol import NODE_ROUTE

_ROUTE = "sibling"


class SimLan:
    def __init__(
        self, host: SimHost, network: Network, addresses: SimAddresses, subnet: dict[str, "SimLan"]
    ) -> None:
        """`subnet` has the latest of each host that hears this one's announcements."""
        self._host, self._network, self._addresses, self._subnet = host, network, addresses, subnet
        self._process = host.agent
        self._certificate, self._trusted = b"", list[bytes]()
        self._heard: Callable[[str, bytes], None] | None = None
        subnet[host.name] = self

    async def new_key(self) -> SiblingKey:
        return SiblingKey(self._host.chance.randbytes(300), b"private")

    def trust(self, own: SiblingKey, certificates: Sequence[bytes]) -> None:
        self._certificate, self._trusted = own.certificate, list(certificates)

    def address(self, own_ip: str) -> str:
        return f"{self._host.name}/{own_ip}:{RPC_PORT}"

    async def dial(self, address: str) -> Channel:
        name = address.partition("/")[0]
        if (other := self._subnet.get(name)) and address != other.address(other._ip):
            await asyncio.Event().wait()
        channel = await self._network.dial(f"{name}:{RPC_PORT}", _ROUTE)
        try:
            return await self._shake_hands(channel)
        except BaseException:
            channel.close()
            raise

    async def serve(self, accept: Callable[[Channel], Awaitable[None]]) -> None:
        async def take(route: str, channel: Channel) -> None:
            with contextlib.suppress(ChannelClosedError):
                await accept(await self._shake_hands(channel))

        await self._network.serve(take)

    def announce(self, own_ip: str, port: int, data: bytes) -> None:
        own = self._host.name
        for name, other in self._subnet.items():
            path = self._host.network.path(own, name)
            if name != own and other._heard and path.cut_since is None and not path.refusing:
                other._process.call_soon(
                    other._heard, f"{own}/{own_ip}", (path.garble and path.garble()) or data
                )

    async def listen(self, heard: Callable[[str, bytes], None]) -> None:
        self._heard = heard

    async def connect_to_server(self, address: str) -> Channel:
        return await self._network.dial(address, NODE_ROUTE)

    async def dial_through(self, connect: Callable[[], Awaitable[Channel]], address: str) -> Channel:
        """Only whole frames are simulated, so the bare connection is the link."""
        return await connect()

    @property
    def _ip(self) -> str:
        return self._addresses.current("").networks["default"]

    async def _shake_hands(self, channel: Channel) -> Channel:
        assert isinstance(channel, SimChannel)
        channel.send(self._certificate)
        if (shown := await channel.receive()) not in self._trusted:
            raise ChannelClosedError("its certificate is not trusted")
        channel.peer = Peer(channel.peer.address, fingerprint(shown))
        return channel
