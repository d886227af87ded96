"""A node's dial over real sockets: through a proxy, and with TLS resumed."""

import asyncio
import base64
import contextlib
import socket

import pytest

from fsm.world import TurnedAwayError
from jobspec.config import AgentConfig, ServerConfig, TlsConfig
from rpc.auth.founding import Founding
from rpc.auth.joining import NodePass
from rpc.auth.secrets import new_secret
from rpc.auth.tls import link_tls
from rpc.link.connectors import Direct, HttpProxy
from rpc.link.protocol import NODE_ROUTE
from rpc.link.websocket import WebSocketNetwork


class Proxy:
    def __init__(self):
        self.carried = []

    async def serve(self, reader, writer):
        with contextlib.closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            if base64.b64encode(b"bosun:p@ss") not in head:
                return writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            far_reader, far_writer = await asyncio.open_connection(*head.split()[1].decode().split(":"))
            writer.write(b"HTTP/1.0 200 Connection established\r\n\r\n")
            self.carried.append(carried := bytearray())
            await asyncio.gather(
                self._carry(reader, far_writer, carried), self._carry(far_reader, writer, carried)
            )
        return None

    async def _carry(self, reader, writer, carried):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                carried += data
                writer.write(data)


def test_tls_runs_through_a_proxy_from_end_to_end_and_is_resumed(tmp_path):
    (founding := Founding(tmp_path)).equip_server(tmp_path / "s", "127.0.0.1")
    trust = {"rpc": True, "ca_file": str(founding.ca_file)}
    own = TlsConfig(
        **trust, cert_file=str(tmp_path / "s/server.pem"), key_file=str(tmp_path / "s/server-key.pem")
    )

    async def echo(route, channel):
        channel.send(await channel.receive())

    async def admit(node):
        pass

    async def main(port):
        address, proxy = f"127.0.0.1:{port.getsockname()[1]}", Proxy()
        server = WebSocketNetwork(port, {}, link_tls(AgentConfig("s", "", tls=own, server=ServerConfig())))
        node = WebSocketNetwork(None, {}, link_tls(AgentConfig("n", "", tls=TlsConfig(**trust))))
        server.check_node, node.node_pass = admit, lambda: NodePass(new_secret(), new_secret())
        serving = asyncio.create_task(server.serve(echo))
        async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as front, asyncio.timeout(30):
            at = f"127.0.0.1:{front.sockets[0].getsockname()[1]}"
            node.node_connector = HttpProxy(f"http://{at}", Direct())
            with pytest.raises(TurnedAwayError, match="answered 407"):
                await node.dial(address, NODE_ROUTE)
            node.node_connector = HttpProxy(
                f"http://bosun:p%40ss@{at.replace('127.0.0.1', 'localhost')}", Direct()
            )
            sizes = []
            for _ in range(2):
                channel = await node.dial(address, NODE_ROUTE)
                sizes.append(len(proxy.carried[-1]))
                channel.send(b"in the clear")
                assert await channel.receive() == b"in the clear"
            await node.close()
        serving.cancel()
        assert not any(b"in the clear" in carried or b"Bearer" in carried for carried in proxy.carried)
        return sizes

    with socket.create_server(("127.0.0.1", 0)) as port:
        first, second = asyncio.run(main(port))
    assert second < first - 300, "the second needs no certificate"
