"""A sticky disk as one tar stream, the same each time, and back. It follows no link in either direction."""

import os
import stat
import tarfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from client.hooks.sandbox import KEEP_OWNER, Owner, Sandbox
from client.interfaces.host import DamagedDiskError

_CHUNK_BYTES = 256 * 1024
_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}


def members(folder: Path, parts: Sequence[str]) -> list[tarfile.TarInfo]:
    """Sockets, pipes and devices hold no data, and are left out."""
    found, waiting = [], [part for part in reversed(parts) if os.path.lexists(folder / part)]
    while waiting:
        status = os.lstat(folder / (name := waiting.pop()))
        if (kind := _TYPES.get(stat.S_IFMT(status.st_mode))) is None or (
            name in parts and kind != tarfile.DIRTYPE
        ):
            continue
        member = tarfile.TarInfo(name)
        member.type, member.mode, member.mtime = kind, stat.S_IMODE(status.st_mode), status.st_mtime
        member.uid, member.gid = status.st_uid, status.st_gid
        member.size = status.st_size if member.isreg() else 0
        if member.issym():
            member.linkname = os.readlink(folder / name)
        elif member.isdir():
            waiting += sorted((f"{name}/{inner}" for inner in os.listdir(folder / name)), reverse=True)
        found.append(member)
    return found


def packed_bytes(listing: list[tarfile.TarInfo]) -> int:
    return sum(len(member.tobuf()) + member.size + -member.size % tarfile.BLOCKSIZE for member in listing)


def pack(folder: Path, listing: list[tarfile.TarInfo]) -> Iterator[bytes]:
    chunk = bytearray()
    for member in listing:
        for data in _packed(folder, member):
            chunk += data
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk) + bytes(2 * tarfile.BLOCKSIZE)


def _packed(folder: Path, member: tarfile.TarInfo) -> Iterator[bytes]:
    yield member.tobuf()
    if member.isreg():
        *above, name = member.name.split("/")
        with Sandbox(str(folder), above[0]).folder(tuple(above), create=False) as parent:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        with open(descriptor, "rb") as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")
        yield bytes(-member.size % tarfile.BLOCKSIZE)


def unpack(archive: Path, folder: Path) -> None:
    """Into an empty folder that no task can reach. Owners are kept, and a file's set-id bits are not."""
    sandbox, folders = Sandbox(str(folder), ""), []
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                _extract(tar, member, sandbox)
                folders += [member] if member.isdir() else []
        # Last and from the inside, since a folder may be read-only.
        for member in reversed(folders):
            with sandbox.folder(_names(member), create=False) as descriptor:
                os.fchown(descriptor, *_owner(member))
                os.fchmod(descriptor, member.mode)
                os.utime(descriptor, (member.mtime, member.mtime))
    except (tarfile.TarError, ValueError, OverflowError) as error:
        raise DamagedDiskError(f"it cannot be unpacked: {error}") from None
    sandbox.sync()


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, sandbox: Sandbox) -> None:
    names = _names(member)
    with sandbox.folder(names if member.isdir() else names[:-1]) as parent:
        if member.isdir():
            return
        if member.issym():
            os.symlink(member.linkname, names[-1], dir_fd=parent)
            os.chown(names[-1], *_owner(member), dir_fd=parent, follow_symlinks=False)
        elif member.isreg() and (file := tar.extractfile(member)):
            chunks = iter(partial(file.read, _CHUNK_BYTES), b"")
            sandbox.write(names, chunks, member.mode & 0o777, _owner(member), sync=False)
        else:
            raise ValueError("it holds what is no file, folder or link")
        os.utime(names[-1], (member.mtime, member.mtime), dir_fd=parent, follow_symlinks=False)


def _names(member: tarfile.TarInfo) -> tuple[str, ...]:
    names = tuple(member.name.split("/"))
    if len(names) < 3 - member.isdir() or any(name in ("", ".", "..") for name in names):
        raise ValueError("a path in it leaves the disk")
    return names


def _owner(member: tarfile.TarInfo) -> Owner:
    return (member.uid, member.gid) if os.geteuid() == 0 else KEEP_OWNER
