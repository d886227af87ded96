"""Allocations' folders on a real disk."""

import asyncio
import contextlib
import errno
import hashlib
import os
import shutil
import stat
import subprocess
import threading
import uuid
from collections.abc import AsyncGenerator, Iterator, Sequence
from pathlib import Path

from client.hooks.sandbox import Sandbox
from client.hooks.secrets_folder import unmount_secrets
from client.interfaces.host import DamagedDiskError
from client.supervisor.spawn import SpawnError, find_account
from fsm.records.job import Task
from jobspec.drivers import CONTAINER_DRIVERS, DEFAULT_USER, ISOLATING_DRIVERS

# A task of any user may write in these. Only their unguessable path keeps other users out.
_OPEN = 0o777
# And may not swap what the agent made there for a link that the agent would follow.
_OPEN_BUT_STICKY = 0o1777
_UNLISTABLE = 0o711
# Ends the name of the folder where another node's disk arrives, out of reach of every task.
_INCOMING = ".incoming"
_SPARE_BYTES = 64 << 20


class LocalFolders:
    """A `Folders`."""

    def __init__(self, root: Path) -> None:
        self._root, self._creating = root, threading.Lock()

    def path(self, alloc_id: str) -> str:
        return f"{self._root}/{alloc_id}"

    async def create(self, alloc_id: str, tasks: Sequence[Task]) -> None:
        await asyncio.to_thread(self._create, alloc_id, tasks)

    def _create(self, alloc_id: str, tasks: Sequence[Task]) -> None:
        # One at a time: a task must not start in a folder whose mode another thread has yet to set.
        with self._creating:
            self._make_folders(alloc_id, tasks)

    def _make_folders(self, alloc_id: str, tasks: Sequence[Task]) -> None:
        folder = self.path(alloc_id)
        _make(str(self._root), _UNLISTABLE)
        _make(folder, 0o755)
        _make(f"{folder}/alloc", _OPEN_BUT_STICKY)
        for name, mode in (("data", _OPEN), ("logs", 0o755), ("tmp", _OPEN_BUT_STICKY)):
            _make(f"{folder}/alloc/{name}", mode)
        for task in tasks:
            _make_task_folder(f"{folder}/{task.name}", task)

    async def inherit(self, alloc_id: str, previous_id: str, tasks: Sequence[Task]) -> None:
        await self.create(alloc_id, tasks)
        for part in _kept_parts(tasks):
            old, new = Path(self.path(previous_id), part), Path(self.path(alloc_id), part)
            if old.is_dir() and not old.is_symlink():
                # The successor's artifacts may be there already, and they are the newer files.
                await asyncio.to_thread(_lay_over, new, old)
                # A move, so that it needs no room and a crash leaves no half copy.
                old.replace(new)

    async def copy_downloads(self, alloc_id: str, source_id: str, tasks: Sequence[Task]) -> None:
        await asyncio.to_thread(self._copy_downloads, alloc_id, source_id, tasks)

    def _copy_downloads(self, alloc_id: str, source_id: str, tasks: Sequence[Task]) -> None:
        """By way of a folder that no task has touched, since `cp` would follow a link that one has left."""
        self._create(alloc_id, tasks)
        folder, staging = Path(self.path(alloc_id)), Path(self.path(alloc_id + _INCOMING), "downloads")
        _remove_tree(str(staging.parent))
        staging.parent.mkdir(0o700)
        parts = ["alloc", *(task.name for task in tasks)]
        for part in parts:
            (staging / part).mkdir(parents=True)
            entries = [each for each in Path(self.path(source_id), part).iterdir() if each.name != "secrets"]
            # Only `cp` keeps owners and links.
            copy = subprocess.run(["cp", "-a", *entries, staging / part], capture_output=True, check=False)
            if copy.returncode:
                _remove_tree(str(staging.parent))
                raise OSError(copy.stderr.decode(errors="replace").partition("\n")[0])
        for part in parts:
            _lay_over(staging / part, folder / part)
        _remove_tree(str(staging.parent))
        Sandbox(str(folder), "").sync()

    async def clear_tasks(self, alloc_id: str, *, keep_local: bool) -> None:
        await asyncio.to_thread(_clear_tasks, Path(self.path(alloc_id)), keep_local)

    async def pack(self, alloc_id: str, tasks: Sequence[Task]) -> tuple[int, AsyncGenerator[bytes, None]]:
        from client.host import disk_archive

        folder = Path(self.path(alloc_id))
        folder.stat()
        listing = await asyncio.to_thread(disk_archive.members, folder, _kept_parts(tasks))

        async def chunks() -> AsyncGenerator[bytes, None]:
            packed = disk_archive.pack(folder, listing)
            while chunk := await asyncio.to_thread(next, packed, b""):
                yield chunk

        return await asyncio.to_thread(disk_archive.packed_bytes, listing), chunks()

    async def received_bytes(self, alloc_id: str, source_id: str) -> int:
        archive = self._archive(alloc_id, source_id)
        _make(str(self._root), _UNLISTABLE)
        archive.parent.mkdir(0o700, exist_ok=True)
        archive.touch()
        return archive.stat().st_size

    async def receive(self, alloc_id: str, source_id: str, data: bytes) -> None:
        await asyncio.to_thread(self._append, self._archive(alloc_id, source_id), data)

    def _append(self, archive: Path, data: bytes) -> None:
        # Unpacking needs the same room again.
        if shutil.disk_usage(archive).free < archive.stat().st_size + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with archive.open("ab") as file:
            file.write(data)

    async def unpack(self, alloc_id: str, source_id: str, sha256: bytes) -> str:
        await asyncio.to_thread(_unpack, self._archive(alloc_id, source_id), sha256)
        return f"{alloc_id}{_INCOMING}/disk"

    def _archive(self, alloc_id: str, source_id: str) -> Path:
        return Path(self.path(alloc_id + _INCOMING), f"{source_id}.tar")

    async def remove(self, alloc_id: str) -> None:
        await asyncio.to_thread(unmount_secrets, self.path(alloc_id))
        await asyncio.to_thread(_remove_tree, self.path(alloc_id + _INCOMING))
        await asyncio.to_thread(_remove_tree, self.path(alloc_id))

    def used_percent(self) -> float:
        try:
            usage = shutil.disk_usage(self._root)
        except OSError:
            return 0.0
        return 100 * usage.used / max(1, usage.used + usage.free)


def _kept_parts(tasks: Sequence[Task]) -> list[str]:
    return ["alloc/data", *(f"{task.name}/local" for task in tasks)]


def _clear_tasks(folder: Path, keep_local: bool) -> None:
    unmount_secrets(folder)
    tasks = [each for each in folder.iterdir() if each.name != "alloc"]
    doomed = (
        [each for task in tasks for each in task.iterdir() if each.name != "local"] if keep_local else tasks
    )
    for path in doomed:
        _remove_tree(str(path)) if path.is_dir() and not path.is_symlink() else path.unlink()


def _unpack(archive: Path, sha256: bytes) -> None:
    from client.host import disk_archive

    folder = archive.with_name("disk")
    _remove_tree(str(folder))
    folder.mkdir()
    try:
        with archive.open("rb") as file:
            if hashlib.file_digest(file, "sha256").digest() != sha256:
                raise DamagedDiskError("its checksum is wrong")
        disk_archive.unpack(archive, folder)
    except DamagedDiskError:
        archive.unlink()
        raise
    archive.unlink()


def _lay_over(upper: Path, lower: Path) -> None:
    """Moves all that is in one folder into another. No task may be running in either."""

    def is_folder(path: Path) -> bool:
        return path.is_dir() and not path.is_symlink()

    waiting, emptied = [(upper, lower)], []
    while waiting:
        source, target = waiting.pop()
        for entry in list(source.iterdir()):
            existing = target / entry.name
            if is_folder(entry) and is_folder(existing):
                waiting.append((entry, existing))
                emptied.append(entry)
                continue
            if is_folder(existing):
                _remove_tree(str(existing))
            elif is_folder(entry):
                existing.unlink(missing_ok=True)
            entry.replace(existing)
    for folder in reversed(emptied):
        folder.rmdir()


def _make(path: str, mode: int) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)
        # A running container may have swapped it for a link already.
        with _opened(path) as folder:
            os.fchmod(folder, mode)


def _make_task_folder(folder: str, task: Task) -> None:
    # Only its image knows which user a container runs as.
    known_user = task.driver not in CONTAINER_DRIVERS
    user = task.user or (DEFAULT_USER if task.driver in ISOLATING_DRIVERS else "")
    # Programs are looked for in these, so no other user may write there.
    writable = 0o775 if known_user else _OPEN
    # The engine mounts what is inside. The path is no secret: any user can read a container's mounts.
    _make(folder, writable | stat.S_ISVTX if known_user else 0o700)
    _make(f"{folder}/local", writable)
    _make(f"{folder}/tmp", _OPEN_BUT_STICKY)
    _make(f"{folder}/secrets", 0o700 if known_user else _OPEN)
    if known_user and user and os.geteuid() == 0:
        # The start reports an unknown user.
        with contextlib.suppress(SpawnError):
            account = find_account(user)
            for path, owner in ((folder, -1), (f"{folder}/local", -1), (f"{folder}/secrets", account.pw_uid)):
                os.chown(path, owner, account.pw_gid, follow_symlinks=False)


def _remove_tree(path: str) -> None:
    """Moves each inner folder to the top before emptying it: `shutil.rmtree` fails on a deep tree."""
    with contextlib.ExitStack() as cleanup:
        try:
            top = cleanup.enter_context(_opened(path))
        except FileNotFoundError:
            return
        waiting = _unlink_files(top)
        while waiting:
            with _opened(name := waiting.pop(), top) as folder:
                for inner in _unlink_files(folder):
                    waiting.append(uuid.uuid4().hex)
                    os.rename(inner, waiting[-1], src_dir_fd=folder, dst_dir_fd=top)
            os.rmdir(name, dir_fd=top)
    os.rmdir(path)


def _unlink_files(folder: int) -> list[str]:
    """Returns the names that are left, which are those of folders."""
    left = []
    for name in os.listdir(folder):
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            left.append(name)
            # Tasks leave read-only folders behind, and only root can empty those as they are.
            if not os.access(name, os.R_OK | os.W_OK | os.X_OK, dir_fd=folder):
                os.chmod(name, 0o700, dir_fd=folder)
    return left


@contextlib.contextmanager
def _opened(path: str, within: int | None = None) -> Iterator[int]:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=within)
    try:
        yield folder
    finally:
        os.close(folder)
