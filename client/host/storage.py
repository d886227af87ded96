"""The file system under the data folder: whether it has room, and what the node can do without."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

# A disk is nearly full below a twentieth of its size, or below these on a large one.
_LOW_SHARE = 0.05
_LOW_BYTES = 256 << 20
_LOW_INODES = 1000
# How much more it then needs to count as well again, so that it does not flap.
_RECOVERY = 1.5


class LocalStorage:
    """A `Storage`."""

    def __init__(self, data_dir: Path, drop_downloads: Callable[[], Awaitable[None]]) -> None:
        self._data_dir, self._drop_downloads = data_dir, drop_downloads
        self._was_low = False

    async def trouble(self) -> str:
        return await asyncio.to_thread(self._trouble)

    async def is_low(self) -> bool:
        await self.trouble()
        return self._was_low

    async def drop_downloads(self) -> None:
        await self._drop_downloads()

    async def drop_old_logs(self) -> None:
        await asyncio.to_thread(self._drop_old_logs)

    def _trouble(self) -> str:
        try:
            disk = os.statvfs(self._data_dir)
        except OSError as error:
            return f"the disk cannot be read: {error.strerror}"
        if disk.f_flag & os.ST_RDONLY:
            return "the disk is read-only"
        self._was_low = bool(lack := self._lack(disk))
        return lack

    def _lack(self, disk: os.statvfs_result) -> str:
        margin = _RECOVERY if self._was_low else 1
        if disk.f_bavail < margin * min(disk.f_blocks * _LOW_SHARE, _LOW_BYTES / disk.f_frsize):
            return "the disk is full or nearly so"
        if disk.f_favail < margin * min(disk.f_files * _LOW_SHARE, _LOW_INODES):
            return "the disk is running out of inodes"
        return ""

    def _drop_old_logs(self) -> None:
        with contextlib.ExitStack() as cleanup:
            rotated: list[tuple[int, int, str]] = []
            for alloc in self._data_dir.glob("alloc/*/alloc"):
                with contextlib.suppress(OSError):
                    # By descriptor, since a task could swap the folder for a link.
                    folder = os.open(alloc / "logs", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                    cleanup.callback(os.close, folder)
                    rotated += _rotated_logs(folder)
            for _, folder, name in sorted(rotated):
                with contextlib.suppress(OSError):
                    if not self._lack(os.statvfs(self._data_dir)):
                        return
                    os.unlink(name, dir_fd=folder)


def _rotated_logs(folder: int) -> list[tuple[int, int, str]]:
    """All but the newest file of each stream, each with its time and its folder."""
    streams: dict[str, list[tuple[int, str]]] = {}
    for name in os.listdir(folder):
        stream, _, index = name.rpartition(".")
        if stream.endswith((".stdout", ".stderr")) and index.isdecimal():
            streams.setdefault(stream, []).append((int(index), name))
    old = [name for files in streams.values() for _, name in sorted(files)[:-1]]
    return [(os.lstat(name, dir_fd=folder).st_mtime_ns, folder, name) for name in old]
