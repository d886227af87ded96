"""Reading what the supervisor sends."""

import asyncio

from client.supervisor import wire


class Notices:
    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader, self._buffer = reader, bytearray()

    async def next(self) -> wire.Notice:
        """Raises OSError once the supervisor has gone."""
        while (body := wire.take_frame(self._buffer)) is None:
            if not (data := await self._reader.read(1 << 16)):
                raise ConnectionResetError("it closed the connection")
            self._buffer += data
        notice: wire.Notice = wire.decode_notice(body)
        return notice
