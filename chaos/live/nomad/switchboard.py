"""Sends each of Nomad's connections through the proxy of its own link.

Every Nomad agent dials a server at the one address that the server advertises. The switchboard listens
there, and tells the dialer by the process that owns the other end.
"""

import asyncio
import contextlib
import threading
from collections.abc import Iterator, Sequence
from functools import partial

import psutil

from chaos.live.link import Link
from chaos.live.member import Member
from chaos.live.ports import HOST

_CHUNK_BYTES = 1 << 16


class Switchboard:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._dialers: list[Member] = []
        self._routes: dict[Link, int] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """In a thread, so that a busy runner does not delay Nomad's traffic."""
        ended = asyncio.Event()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(ended.wait())

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(ended.set)
            thread.join()

    def listen(self, server: str, port: int) -> None:
        listening = asyncio.start_server(partial(self._connect, server), HOST, port)
        asyncio.run_coroutine_threadsafe(listening, self._loop).result()

    def route(self, dialer: Member, ports: dict[str, int]) -> None:
        """`ports` has, by server, where this agent's connections are to go."""
        self._routes |= {Link(dialer.name, server): port for server, port in ports.items()}
        self._dialers = [*self._dialers, dialer]

    async def _connect(self, server: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            source = writer.get_extra_info("peername")
            dialer = source and await asyncio.to_thread(_owner, self._dialers, source)
            if dialer:
                far_reader, far_writer = await asyncio.open_connection(
                    HOST, self._routes[Link(dialer, server)]
                )
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


def _owner(agents: Sequence[Member], source: tuple[str, int]) -> str | None:
    """None if it has hung up already."""
    pids = {each.pid for each in psutil.net_connections("tcp4") if each.laddr == source}
    return next((agent.name for agent in agents if agent.pid in pids - {None}), None)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
