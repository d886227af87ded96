"""A tmpfs on each task's `secrets/`, so that what is put there never reaches the disk."""

import asyncio
import ctypes
import os
import stat
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from client.hooks.sandbox import Sandbox
from client.interfaces.host import TaskHandle, TaskHook

_MS_NOSUID_NODEV = 2 | 4
_MNT_DETACH_NOFOLLOW = 2 | 8

_libc = ctypes.CDLL(None, use_errno=True)


class SecretsFolders(TaskHook):
    """`engine_pids` gives each driver's engine, or 0. Nothing is mounted while it is `postponed`."""

    def __init__(self, engine_pids: Mapping[str, Callable[[], int]], postponed: Callable[[], bool]) -> None:
        self._engine_pids, self._postponed = engine_pids, postponed
        # Mounts of its own, as under systemd's PrivateTmp, would be hidden from the next agent.
        self._may_mount = os.geteuid() == 0 and _shares_mounts(os.getppid() or os.getpid())

    async def fetch(self, task: TaskHandle) -> None:
        if self._may_mount and not self._postponed():
            await asyncio.to_thread(self._mount, task)

    async def ended(self, alloc_folder: str) -> None:
        if self._may_mount:
            await asyncio.to_thread(unmount_secrets, alloc_folder)

    def _mount(self, task: TaskHandle) -> None:
        name, size_mb = task.task.name, max(1, task.task.resources.memory_mb)
        path = f"{task.alloc_folder}/{name}/secrets"
        engine_pid = self._engine_pids.get(task.task.driver)
        if os.path.ismount(path) or (engine_pid and not _shares_mounts(engine_pid())):
            return
        with Sandbox(task.alloc_folder, name).folder((name, "secrets"), create=False) as plain:
            old, by_descriptor = os.fstat(plain), f"/proc/self/fd/{plain}"
            options = f"size={size_mb}m,mode={stat.S_IMODE(old.st_mode):o},uid={old.st_uid},gid={old.st_gid}"
            # Root in a container may not mount. The folder then stays a plain one.
            failed = _libc.mount(
                b"secrets",
                by_descriptor.encode(),
                b"tmpfs",
                ctypes.c_ulong(_MS_NOSUID_NODEV),
                options.encode(),
            )
            if not failed and os.listdir(plain):
                _move_in(plain, path)


def unmount_secrets(alloc_folder: str | Path) -> None:
    for folder in Path(alloc_folder).glob("*/secrets"):
        _unmount(folder)


def _unmount(folder: str | Path) -> None:
    if os.path.ismount(folder):
        _libc.umount2(os.fsencode(folder), _MNT_DETACH_NOFOLLOW)


def _move_in(plain: int, mounted: str) -> None:
    """What an earlier release left on the disk, below the new mount. Only `cp` keeps owners and links."""
    source = f"/proc/self/fd/{plain}/"
    if subprocess.run(["cp", "-a", f"{source}.", mounted], pass_fds=[plain], check=False).returncode:
        _unmount(mounted)
    else:
        subprocess.run(
            ["rm", "-rf", *(source + name for name in os.listdir(plain))], pass_fds=[plain], check=False
        )


def _shares_mounts(pid: int) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/ns/mnt") == os.readlink("/proc/self/ns/mnt")
    except OSError:
        return False
