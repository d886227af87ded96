"""Links that can be cut and healed, and no more, so that `moorage dev` need not wait for Toxiproxy.

Each link is a folder, and each cut a file in it. So any process can cut, while one carries the bytes.
"""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from chaos.live.link import Link, links_of

_HEAL_POLL_S = 0.05
_PIECE_BYTES = 64 * 1024


class PlainLinks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loop: asyncio.AbstractEventLoop | None = None

    @contextlib.contextmanager
    def carrying(self) -> Iterator[None]:
        """The links that are added meanwhile work until it ends."""
        started, stop = threading.Event(), asyncio.Event()

        async def run() -> None:
            self._loop = asyncio.get_running_loop()
            started.set()
            await stop.wait()

        self._folder.mkdir()
        (thread := threading.Thread(target=asyncio.run, args=[run()], daemon=True)).start()
        started.wait()
        try:
            yield
        finally:
            assert self._loop
            self._loop.call_soon_threadsafe(stop.set)
            thread.join()

    def add(self, link: Link, listen: str, upstream: str) -> None:
        assert self._loop, "only the process that carries the links adds one"
        (self._folder / link.name).mkdir()
        port = socket.create_server(_split(listen))
        asyncio.run_coroutine_threadsafe(self._serve(port, link, upstream), self._loop)

    def all(self) -> list[Link]:
        return sorted(Link.named(path.name) for path in self._folder.iterdir())

    def cut(self, name: str, peers: Collection[str] | None = None) -> None:
        for link in links_of(self.all(), name, peers):
            (self._folder / link.name / name).touch()

    def heal(self, name: str | None = None) -> None:
        for cut in self._folder.glob(f"*/{name or '*'}"):
            cut.unlink(missing_ok=True)

    async def _serve(self, port: socket.socket, link: Link, upstream: str) -> None:
        async with await asyncio.start_server(partial(self._connect, link, upstream), sock=port) as server:
            await server.serve_forever()

    async def _connect(
        self, link: Link, upstream: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(*_split(upstream))
            await asyncio.gather(self._carry(link, reader, far_writer), self._carry(link, far_reader, writer))

    async def _carry(self, link: Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        """A cut connection says nothing, not even that it has ended. It is closed when the cut is healed."""
        with contextlib.closing(sink):
            with contextlib.suppress(OSError):
                while (data := await source.read(_PIECE_BYTES)) and not self._is_cut(link):
                    sink.write(data)
                    await sink.drain()
            while self._is_cut(link):
                await asyncio.sleep(_HEAL_POLL_S)

    def _is_cut(self, link: Link) -> bool:
        return any((self._folder / link.name).iterdir())


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)
