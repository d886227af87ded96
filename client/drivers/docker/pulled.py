"""The images that this node has pulled, and for which jobs. It never removes any other."""

import asyncio
import contextlib
import logging
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from client.drivers.docker.engine import SLOW_S, Engine, EngineError
from client.interfaces.host import ImageUse
from fsm.records.base import Record

log = logging.getLogger(__name__)


class _Image(Record, frozen=True):
    # The names that the node's tasks know it by, which still lead to it.
    names: tuple[str, ...] = ()
    uses: tuple[ImageUse, ...] = ()
    # Those by which siblings may ask for it.
    keys: tuple[str, ...] = ()


class PulledImages:
    """An `Images`. To lose its file is only to keep those images."""

    def __init__(self, engine: Engine, path: Path, delay_s: float) -> None:
        self._engine, self._path, self.delay_s = engine, path, delay_s
        self._saving = asyncio.Lock()
        # By id.
        self._images: dict[str, _Image] = {}
        # By key, the ids of those that are pulled and not yet `provided`.
        self._fresh: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self._images = msgspec.msgpack.decode(path.read_bytes(), type=dict[str, _Image])

    async def id_of(self, name: str) -> str:
        """Empty if the engine has no such image. Raises EngineError."""
        found = await self._engine.inspect("images", name)
        return found["Id"] if found else ""

    async def provided(self, name: str, id_before: str, use: ImageUse) -> None:
        """A task is about to use an image, which may just have been pulled."""
        image_id, images = await self.id_of(name), dict(self._images)
        if (old := images.get(id_before)) and id_before != image_id:
            # The tag has moved on, and no job can name the old image by it any more.
            names = tuple(other for other in old.names if other != name)
            images[id_before] = _Image(names, old.uses if names else ())
        is_own_name = not id_before or (old is not None and name in old.names)
        if image_id and (is_own_name or image_id in images):
            image = images.get(image_id, _Image())
            if is_own_name and name not in image.names:
                image = replace(image, names=(*image.names, name))
            images[image_id] = image if use in image.uses else replace(image, uses=(*image.uses, use))
        await self._keep(images)

    async def share(self, key: str, image_id: str) -> None:
        """The key leads to this image now, and to no other."""
        self._fresh[key] = image_id
        await self._keep(self._images)

    def shared(self) -> dict[str, str]:
        """By key, an image's id."""
        return {key: id_ for id_, image in self._images.items() for key in image.keys} | self._fresh

    def pulled(self) -> dict[str, tuple[ImageUse, ...]]:
        return {image_id: image.uses for image_id, image in self._images.items()}

    async def remove(self, image_id: str) -> None:
        """By name and without force, so the engine keeps one that somebody else has tagged or uses."""
        try:
            names = [name for name in self._images[image_id].names if await self.id_of(name) == image_id]
            found = await self._engine.inspect("images", image_id)
            for name in names or ([image_id] if found and not found.get("RepoTags") else []):
                await self._engine.call("DELETE", f"/images/{name}", timeout_s=SLOW_S)
                log.info("docker: removed the unused image %s", name)
        except EngineError as error:
            log.debug("docker: cannot remove the image %s yet: %s", image_id, error)
            return
        await self._keep({other: image for other, image in self._images.items() if other != image_id})

    async def _keep(self, images: dict[str, _Image]) -> None:
        for key, image_id in list(self._fresh.items()):
            if image_id in images:
                del self._fresh[key]
                images = {
                    id_: replace(
                        image, keys=(*(k for k in image.keys if k != key), *[key] * (id_ == image_id))
                    )
                    for id_, image in images.items()
                }
        if images != self._images:
            self._images = images
            async with self._saving:
                await asyncio.to_thread(self._write, msgspec.msgpack.encode(self._images))

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            (draft := self._path.with_suffix(".unfinished")).write_bytes(data)
            os.replace(draft, self._path)
