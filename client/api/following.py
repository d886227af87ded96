"""Reading a file or a rotated log from some offset on, and following it as it grows."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from client.api import confined
from rpc.http.errors import ApiError

CHUNK_BYTES = 48 * 1024
# A reader sees nothing of a piece until all of it has come, which for a full one takes 40 s on a thin link.
_FIRST_CHUNK_BYTES = 4 * 1024
_POLL_S = 0.1
_LOG_FOLDER = "alloc/logs"


class Piece(NamedTuple):
    """With neither data nor an event, it says only that there is nothing new."""

    file: str
    data: bytes = b""
    # Just past the data.
    offset: int = 0
    event: str = ""


Pieces = AsyncGenerator[Piece, None]


async def read_file(root: Path, path: str, file: BinaryIO, *, follow: bool) -> Pieces:
    """From the file's present position."""
    while True:
        for data in _chunks(file):
            yield Piece(path, data, file.tell())
        if not follow:
            return
        now = os.fstat(file.fileno())
        if now.st_size < file.tell():
            file.seek(0)
            yield Piece(path, event="file truncated")
        elif now.st_size == file.tell() and not _still_at(root, path, now):
            yield Piece(path, event="file deleted")
            return
        else:
            yield Piece(path)
            await asyncio.sleep(_POLL_S)


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    size = _FIRST_CHUNK_BYTES
    while data := file.read(size):
        yield data
        size = min(2 * size, CHUNK_BYTES)


def _still_at(root: Path, path: str, opened: os.stat_result) -> bool:
    try:
        return os.path.samestat(opened, confined.status(root, path))
    except ApiError:
        return False


class Log:
    """One output of one task: files numbered upwards, of which the oldest get deleted."""

    def __init__(self, root: Path, task: str, stream: str) -> None:
        self._root, self._stem = root, f"{task}.{stream}."

    def sizes(self) -> dict[int, int]:
        """By number, in order."""
        found = {}
        for name, status in confined.list_folder(self._root, _LOG_FOLDER):
            if name.startswith(self._stem) and (number := name.removeprefix(self._stem)).isdecimal():
                found[int(number)] = status.st_size
        return dict(sorted(found.items()))

    async def read(self, offset: int, *, from_end: bool, follow: bool) -> Pieces:
        sizes = self.sizes()
        total = sum(sizes.values())
        number, position = _locate(sizes, max(total - offset, 0) if from_end else min(offset, total))
        while follow or number <= max(sizes, default=-1):
            if (file := self._open(number)) is not None:
                with file:
                    file.seek(position)
                    async for piece in self._read_one(number, file, follow):
                        yield piece
                number, position = number + 1, 0
            elif later := self._later(number):
                number, position = later[0], 0
            elif follow:
                yield Piece(self._path(number))
                await asyncio.sleep(_POLL_S)
            else:
                return

    async def _read_one(self, number: int, file: BinaryIO, follow: bool) -> Pieces:
        while True:
            # Looked at before reading: once a later file exists, this one has all that it will ever get.
            finished = not follow or self._exists(number + 1) or not os.fstat(file.fileno()).st_nlink
            for data in _chunks(file):
                yield Piece(self._path(number), data, file.tell())
            if finished:
                return
            yield Piece(self._path(number))
            await asyncio.sleep(_POLL_S)

    def _exists(self, number: int) -> bool:
        if (file := self._open(number)) is not None:
            file.close()
        return file is not None

    def _later(self, number: int) -> list[int]:
        return [other for other in self.sizes() if other > number]

    def _path(self, number: int) -> str:
        return f"{_LOG_FOLDER}/{self._stem}{number}"

    def _open(self, number: int) -> BinaryIO | None:
        try:
            return confined.open_file(self._root, self._path(number))
        except ApiError as error:
            if error.status == 404:
                return None
            raise


def _locate(sizes: dict[int, int], offset: int) -> tuple[int, int]:
    """The file that holds an offset into the whole log, and the offset into that file."""
    for number, size in sizes.items():
        if offset <= size:
            return number, offset
        offset -= size
    return 0, 0
