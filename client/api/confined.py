"""Opening what lies in an allocation's folder, and nothing else, although its tasks control that folder.

A path is walked one name at a time, each relative to the open folder before it, and the kernel is never
allowed to follow a link. So no link, and no swap of a folder for one, leads outside or into `secrets/`.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rpc.http.errors import ApiError

_HIDDEN_TASK_FOLDERS = ("secrets", "private")
_MAX_LINKS = 32
_MAX_DEPTH = 128


def status(root: Path, path: str) -> os.stat_result:
    with _located(root, path) as handle:
        return os.fstat(handle)


def open_file(root: Path, path: str) -> BinaryIO:
    with _located(root, path) as handle:
        mode = os.fstat(handle).st_mode
        # Opening a pipe would block, and opening a device may have effects.
        if not stat.S_ISREG(mode):
            raise ApiError(
                400, f'file "{path}" is {"a directory" if stat.S_ISDIR(mode) else "not a regular file"}'
            )
        return open(f"/proc/self/fd/{handle}", "rb", buffering=0)


def list_folder(root: Path, path: str) -> list[tuple[str, os.stat_result]]:
    with _located(root, path) as handle, os.scandir(f"/proc/self/fd/{handle}") as entries:
        found = []
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                found.append((entry.name, entry.stat(follow_symlinks=False)))
        return sorted(found, key=lambda pair: pair[0])


@contextlib.contextmanager
def _located(root: Path, path: str) -> Iterator[int]:
    """A handle that names the file without opening it."""
    if "\0" in path:
        raise ApiError(400, "A path cannot hold a NUL")
    handles: list[int] = []
    try:
        handles.append(os.open(root, os.O_PATH | os.O_DIRECTORY))
        _walk(root, path, handles)
        yield handles[-1]
    except OSError as error:
        code = {FileNotFoundError: 404, PermissionError: 403}.get(type(error), 400)
        raise ApiError(code, f"{path}: {(error.strerror or 'cannot be read').lower()}") from None
    finally:
        for handle in handles:
            os.close(handle)


def _walk(root: Path, path: str, handles: list[int]) -> None:
    names, links = path.split("/")[::-1], 0
    escapes = ApiError(403, "Path escapes the alloc directory")
    while names:
        name = names.pop()
        if name == ".." and len(handles) == 1:
            raise escapes
        if name == "..":
            os.close(handles.pop())
        elif name in _HIDDEN_TASK_FOLDERS and len(handles) == 2 and not _is_shared_folder(handles):
            raise ApiError(403, f"Reading secret file prohibited: {path}")
        elif name not in ("", "."):
            handles.append(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=handles[-1]))
        if stat.S_ISLNK(os.fstat(handles[-1]).st_mode):
            target, links = os.readlink("", dir_fd=handles[-1]), links + 1
            os.close(handles.pop())
            if target.startswith("/"):
                if not Path(target).is_relative_to(root):
                    raise escapes
                target = "../" * (len(handles) - 1) + str(Path(target).relative_to(root))
            names += target.split("/")[::-1]
        if links > _MAX_LINKS or len(handles) > _MAX_DEPTH:
            raise ApiError(400, f"{path}: too many levels of links or folders")


def _is_shared_folder(handles: list[int]) -> bool:
    return os.path.samestat(os.fstat(handles[1]), os.stat("alloc", dir_fd=handles[0], follow_symlinks=False))
