"""The cache of downloads, as siblings see it: a folder for each key, with the whole file and its digest."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from pathlib import Path

from client.interfaces.sharing import Copy

FORMAT = 1
WHOLE, TAG, DIGEST = "whole", "whole.tag", "whole.digest"
_READ_BYTES = 512 * 1024


class ArtifactCache:
    """A `Cache`. It offers only files that have a digest beside them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / f"v{FORMAT}"

    def keys(self) -> list[str]:
        return [path.parent.name for path in self.folder.glob(f"*/{DIGEST}")]

    async def describe(self, key: str) -> Copy | None:
        entry = self.folder / key
        with contextlib.suppress(OSError, ValueError):
            tag = (entry / TAG).read_text() if (entry / TAG).exists() else ""
            return Copy((entry / DIGEST).read_text(), (entry / WHOLE).stat().st_size, tag)
        return None

    async def read(self, key: str) -> AsyncGenerator[bytes, None]:
        with (self.folder / key / WHOLE).open("rb") as file:
            while piece := await asyncio.to_thread(file.read, _READ_BYTES):
                yield piece
