"""Putting a download in a task's folder, unpacked if it is an archive. This blocks: run it in a thread."""

import bz2
import contextlib
import gzip
import lzma
import os
import posixpath
import stat
import struct
import sys
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from client.hooks.sandbox import Names, Owner, Sandbox
from jobspec.errors import quote

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_MEMBERS = 100_000
_COMPRESSED: dict[str, Callable[[IO[bytes]], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": zstd.open,
}
_ZSTD_TARS = ("tar.zst", "tzst")
_TARS = ("tar.gz", "tar.bz2", "tar.xz", "tgz", "tbz2", "txz", "tar", *_ZSTD_TARS)
# Longest first.
KINDS = (*_TARS, "zip", *_COMPRESSED)
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile),
    *(lzma.LZMAError, zlib.error, zstd.ZstdError, EOFError),
)
_NO_ROOM = "it does not fit on the node's disk"


class ArchiveError(Exception):
    pass


class _Member(NamedTuple):
    name: str
    mode: int
    # None for a folder or a link.
    open: Callable[[], Any] | None = None
    link: str = ""


class Unpacker:
    """Raises ArchiveError or OSError."""

    def __init__(self, sandbox: Sandbox, owner: Owner, room_bytes: int) -> None:
        self._sandbox, self._owner, self._room_bytes = sandbox, owner, room_bytes
        self.cancelled = threading.Event()

    def as_file(self, source: IO[bytes], kind: str, target: Names) -> None:
        with _damage_named(kind):
            files = [member for member in _members(source, kind) if member.open]
            if len(files) != 1:
                raise ArchiveError(f'mode "file" needs an archive of one file, and this has {len(files)}')
            self._write(files[0], target, sync=True)

    def into_folder(self, source: IO[bytes], kind: str, folder: Names, only: str = "") -> None:
        """`only` names the one folder of the archive whose contents are wanted, and may be a glob."""
        with _damage_named(kind):
            self._place_all(_members(source, kind), folder, only)

    def copy_folder(self, tree: Path, folder: Names, only: str) -> None:
        self._place_all(_not_too_many(_tree_members(tree)), folder, only)

    def copy_file(self, tree: Path, name: str, target: Names) -> None:
        for member in _tree_members(tree):
            if member.open and _split(member.name) == _split(name):
                return self._write(member, target, sync=True)
        raise ArchiveError(f"it has no file {quote(name)}")

    def _place_all(self, members: Iterator[_Member], folder: Names, only: str) -> None:
        patterns, chosen = _split(only), None
        for member in members:
            names = _split(member.name)
            top, rest = names[: len(patterns)], names[len(patterns) :]
            if not rest or not (top == patterns or all(map(fnmatchcase, top, patterns))):
                continue
            if chosen not in (None, top):
                raise ArchiveError(f"the archive has more than one folder {quote(only)}")
            chosen = top
            self._place(member, self._sandbox.check((*folder, *rest)))
        if patterns and not chosen:
            raise ArchiveError(f"the archive has no folder {quote(only)}")
        # Once, since a flush for each of thousands of files takes minutes on a slow card.
        self._sandbox.sync()

    def _place(self, member: _Member, target: Names) -> None:
        if member.open:
            self._write(member, target, sync=False)
        elif member.link:
            # It may point anywhere, as a virtualenv's do: the agent never follows a link.
            with self._sandbox.folder(target[:-1], owner=self._owner) as folder:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(target[-1], dir_fd=folder)
                os.symlink(member.link, target[-1], dir_fd=folder)
        else:
            with self._sandbox.folder(target, owner=self._owner):
                self._spend(4096)

    def _write(self, member: _Member, target: Names, *, sync: bool) -> None:
        assert member.open
        if (source := member.open()) is None:
            raise ArchiveError(f"{quote(member.name)} in the archive links to what is not a file")
        # Never setuid, setgid or writable by others.
        mode = member.mode & 0o755 or 0o644
        self._sandbox.write(target, self._chunks(source), mode, self._owner, self._owner, sync=sync)

    def _chunks(self, source: IO[bytes]) -> Iterator[bytes]:
        while chunk := source.read(1 << 20):
            self._spend(len(chunk))
            yield chunk

    def _spend(self, size_bytes: int) -> None:
        self._room_bytes -= size_bytes
        if self._room_bytes < 0 or self.cancelled.is_set():
            raise ArchiveError(_NO_ROOM)


def decompress(source: Path, kind: str, target: Path, room_bytes: int) -> None:
    with _damage_named(kind), source.open("rb") as packed, target.open("wb") as file:
        unpacked = _COMPRESSED[kind](packed)
        while chunk := unpacked.read(1 << 20):
            if file.tell() + len(chunk) > room_bytes:
                raise ArchiveError(_NO_ROOM)
            file.write(chunk)
        file.flush()
        os.fdatasync(file.fileno())


def holds_many(kind: str) -> bool:
    return kind not in ("", *_COMPRESSED)


def _split(path: str) -> Names:
    names = posixpath.normpath(path).split("/")
    if ".." in names or "\0" in path:
        raise ArchiveError(f"{quote(path)} in the archive leaves the task's folder")
    return tuple(name for name in names if name not in ("", "."))


def _members(source: IO[bytes], kind: str) -> Iterator[_Member]:
    if not kind:
        yield _Member("", 0o644, lambda: source)
    elif kind in _COMPRESSED:
        yield _Member("", 0o644, partial(_COMPRESSED[kind], source))
    elif kind == "zip":
        yield from _not_too_many(_zip_members(zipfile.ZipFile(source)))
    elif kind in _TARS:
        source = _COMPRESSED["zst"](source) if kind in _ZSTD_TARS else source
        # Left open, since its members are read later. Closing it would not close `source` anyway.
        yield from _not_too_many(_tar_members(tarfile.TarFile.open(fileobj=source)))
    else:
        raise ArchiveError(f"archives of type {quote(kind)} are not supported")


def _not_too_many(members: Iterator[_Member]) -> Iterator[_Member]:
    yield from islice(members, MAX_MEMBERS)
    if next(members, None):
        raise ArchiveError(f"the archive has more than {MAX_MEMBERS:,} members")


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    for info in archive:
        if info.isreg() or info.islnk():
            yield _Member(info.name, info.mode, partial(archive.extractfile, info))
        elif info.isdir() or info.issym():
            yield _Member(info.name, info.mode, link=info.linkname)
        else:
            raise ArchiveError(f"{quote(info.name)} in the archive is a device or a pipe")


def _tree_members(tree: Path) -> Iterator[_Member]:
    """Links are given as links, and never entered."""
    for parent, folders, files in os.walk(tree):
        for path in (Path(parent, name) for name in (*folders, *files)):
            name, mode = str(path.relative_to(tree)), path.lstat().st_mode
            if stat.S_ISREG(mode):
                with path.open("rb") as file:
                    yield _Member(name, mode, partial(lambda opened: opened, file))
            else:
                yield _Member(name, mode, link=os.readlink(path) if stat.S_ISLNK(mode) else "")


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        mode = info.external_attr >> 16
        if stat.S_ISLNK(mode):
            yield _Member(info.filename, mode, link=os.fsdecode(archive.open(info).read(4096)))
        else:
            yield _Member(info.filename, mode, None if info.is_dir() else partial(archive.open, info))


@contextlib.contextmanager
def _damage_named(kind: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, KeyError, ValueError, OverflowError, RuntimeError, struct.error) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise ArchiveError(f"it is not a readable {kind} archive: {reason}") from None
