"""Images from siblings.

A sibling's image is loaded with no name, and the usual pull follows. The registry says which image id the
name has, and the engine, finding that id here, downloads no layer. So a sibling is trusted with nothing.
"""

import asyncio
import contextlib
import hashlib
import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import IO

import orjson

from client.drivers.docker.engine import SLOW_S, Engine, EngineError, Json
from client.drivers.docker.pulled import PulledImages
from client.interfaces.sharing import IMAGES, Copy, Progress, Sharing

_IMAGE_ID = re.compile(r"sha256:[0-9a-f]{64}")
_READ_BYTES = 512 * 1024
_MAX_JSON_BYTES = 8 << 20
_SPARE_DISK_BYTES = 64 << 20
# How long a sibling's pull may be silent, where this node could go on with the image that it has.
_PATIENCE_WITH_A_COPY_S = 10.0
# An engine unpacks or packs a whole image with no word of its progress.
_LOAD_S = 600.0

Pull = Callable[[Progress], Awaitable[None]]


class SharedImages:
    """A `Cache` of the images that this node has pulled."""

    def __init__(self, engine: Engine, pulled: PulledImages, spool_folder: Path) -> None:
        self.engine, self.pulled, self.spool_folder = engine, pulled, spool_folder

    def keys(self) -> list[str]:
        return list(self.pulled.shared())

    async def describe(self, key: str) -> Copy | None:
        with contextlib.suppress(EngineError):
            if (image_id := self.pulled.shared().get(key)) and await self.pulled.id_of(image_id):
                return Copy(image_id)
        return None

    async def read(self, key: str) -> AsyncGenerator[bytes, None]:
        path = f"/images/{self.pulled.shared().get(key)}/get"
        try:
            async with self.engine.stream("GET", path, timeout_s=SLOW_S) as archive:
                async for piece in archive.iter_chunked(_READ_BYTES):
                    yield piece
        except EngineError as error:
            raise OSError(str(error)) from None

    async def pull(self, sharing: Sharing, name: str, login: Json, pull: Pull, advanced: Progress) -> None:
        """Raises EngineError."""
        wanted = _WantedImage(self, name, login, pull, advanced, bool(await self.pulled.id_of(name)))
        try:
            await sharing.obtain(wanted)
        finally:
            await wanted.drop_unnamed()


class _WantedImage:
    kind = IMAGES

    def __init__(
        self, images: SharedImages, name: str, login: Json, pull: Pull, advanced: Progress, is_here: bool
    ) -> None:
        self._images, self._engine, self._name, self._pull = images, images.engine, name, pull
        self.key = hashlib.sha256(orjson.dumps([name, login], option=orjson.OPT_SORT_KEYS)).hexdigest()
        self.patience_s, self._advanced = _PATIENCE_WITH_A_COPY_S if is_here else SLOW_S, advanced
        self._loaded: list[str] = []

    def advanced(self, done_bytes: int, total_bytes: int, next_within_s: float) -> None:
        self._advanced(done_bytes, total_bytes, next_within_s)

    def is_settled(self, *, fresh: bool) -> bool:
        return False

    async def fetch(self, advanced: Progress) -> bool:
        await self._pull(advanced)
        await self._images.pulled.share(self.key, await self._images.pulled.id_of(self._name))
        return True

    async def take(self, copy: Copy, pieces: AsyncIterator[bytes]) -> None:
        folder = self._images.spool_folder
        try:
            if not _IMAGE_ID.fullmatch(copy.digest):
                raise ValueError("it has no image id")
            if await self._images.pulled.id_of(copy.digest):
                return
            # The engine needs as much again.
            room_bytes = (shutil.disk_usage(folder).free - _SPARE_DISK_BYTES) // 2
            with tempfile.TemporaryFile(dir=folder) as spool:
                async for piece in pieces:
                    spool.write(piece)
                    if spool.tell() > room_bytes:
                        raise OSError("it does not fit on the node's disk")
                self.advanced(spool.tell(), spool.tell(), _LOAD_S)
                await self._load(await asyncio.to_thread(parts_of, spool, copy.digest), copy.digest)
        except EngineError as error:
            raise OSError(str(error)) from None

    async def _load(self, parts: list[tuple[int, IO[bytes]]], image_id: str) -> None:
        self._loaded.append(image_id)
        async with self._engine.stream(
            "POST", "/images/load", nameless_archive(parts), timeout_s=_LOAD_S
        ) as news:
            await news.read()
        if not await self._images.pulled.id_of(image_id):
            raise ValueError("the engine did not load it")

    async def drop_unnamed(self) -> None:
        """Those that the registry has not vouched for."""
        for image_id in self._loaded:
            with contextlib.suppress(EngineError):
                found = await self._engine.inspect("images", image_id)
                if found and not (found.get("RepoTags") or found.get("RepoDigests")):
                    await self._engine.call("DELETE", f"/images/{image_id}", timeout_s=SLOW_S)


def parts_of(saved: IO[bytes], image_id: str) -> list[tuple[int, IO[bytes]]]:
    """The config and the layers of a saved image, with their sizes. Raises ValueError.

    An id is the config's digest. The config lists the layers' digests, and the engine checks those.
    """
    saved.seek(0)
    try:
        archive = tarfile.TarFile(fileobj=saved)

        def part(name: str) -> tuple[int, IO[bytes]]:
            if (file := archive.extractfile(name)) is None:
                raise KeyError(name)
            size_bytes = file.seek(0, os.SEEK_END)
            file.seek(0)
            return size_bytes, file

        [manifest] = orjson.loads(part("manifest.json")[1].read(_MAX_JSON_BYTES))
        config = part(manifest["Config"])[1].read(_MAX_JSON_BYTES)
        if f"sha256:{hashlib.sha256(config).hexdigest()}" != image_id:
            raise ValueError("it is another image than the sibling said")
        return [(len(config), io.BytesIO(config)), *map(part, manifest["Layers"])]
    except (tarfile.TarError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("it is not a saved image") from None


async def nameless_archive(parts: list[tuple[int, IO[bytes]]]) -> AsyncIterator[bytes]:
    """Made anew, since an archive can also give images names, and so replace any that the engine has."""
    names = ["config.json", *(f"layer{number}.tar" for number in range(1, len(parts)))]
    manifest = orjson.dumps([{"Config": names[0], "Layers": names[1:]}])
    members = [*zip(names, parts, strict=True), ("manifest.json", (len(manifest), io.BytesIO(manifest)))]
    for name, (size_bytes, file) in members:
        header = tarfile.TarInfo(name)
        header.size = size_bytes
        yield header.tobuf()
        while piece := await asyncio.to_thread(file.read, _READ_BYTES):
            yield piece
        yield bytes(-size_bytes % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
