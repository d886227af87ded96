"""Writing and reading for a task, without ever leaving its folder or the one that its group shares.

A task controls those folders while the agent, often root, works in them. So a path is walked one name at
a time, each relative to the open folder before it, and no link is ever followed.
"""

import contextlib
import ctypes
import errno
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator

from jobspec.errors import quote

# The agent's own notes on a task. Neither the task nor the file API is shown them.
PRIVATE = "private"
_SHARED = "alloc"
_MAX_DEPTH = 128

Names = tuple[str, ...]
# A user's id and a group's, as `chown` takes them.
Owner = tuple[int, int]
KEEP_OWNER = (-1, -1)


class Sandbox:
    """Every method raises OSError."""

    def __init__(self, alloc_folder: str, task: str) -> None:
        self._root, self._task = alloc_folder, task

    def locate(self, path: str) -> Names:
        """As a job writes it. An absolute path outside the allocation counts from the task's folder."""
        if (path + "/").startswith(self._root + "/"):
            inside = path.removeprefix(self._root).lstrip("/")
        else:
            inside = f"{self._task}/{path}"
        return self.check(tuple(posixpath.normpath(inside).split("/")))

    def check(self, names: Names) -> Names:
        if names[:1] not in ((self._task,), (_SHARED,)) or "\0" in "".join(names):
            raise PermissionError(f"the path {_shown(names)} leaves the task's folder")
        if len(names) > _MAX_DEPTH:
            raise OSError(f"the path {_shown(names)} is more than {_MAX_DEPTH} folders deep")
        if names[:2] == self.private():
            raise PermissionError(f"the path {_shown(names)} is the agent's own")
        return names

    def private(self, *names: str) -> Names:
        return (self._task, PRIVATE, *names)

    def exists(self, names: Names) -> bool:
        try:
            with self.folder(names[:-1], create=False) as folder:
                os.stat(names[-1], dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            return False
        return True

    def read(self, names: Names, most_bytes: int = -1) -> bytes:
        with self.folder(names[:-1], create=False) as folder, _links_named(names):
            # Without O_NONBLOCK, a pipe in its place would hold the agent for ever.
            descriptor = os.open(names[-1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise OSError(f"{_shown(names)} is not a regular file")
            with open(descriptor, "rb", closefd=False) as file:
                return file.read(most_bytes)
        finally:
            os.close(descriptor)

    def write(
        self,
        names: Names,
        chunks: Iterable[bytes],
        mode: int,
        owner: Owner = KEEP_OWNER,
        folder_owner: Owner = KEEP_OWNER,
        *,
        sync: bool = True,
    ) -> None:
        """All or nothing. Whatever was there is replaced, never written through."""
        if len(names) < 2:
            raise OSError(f"{_shown(names)} is a folder")
        draft = f".moorage-{os.urandom(8).hex()}"
        with self.folder(names[:-1], owner=folder_owner) as folder:
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fchown(file.fileno(), *owner)
                    os.fchmod(file.fileno(), mode)
                    if sync:
                        os.fdatasync(file.fileno())
                os.replace(draft, names[-1], src_dir_fd=folder, dst_dir_fd=folder)
            except OverflowError:
                raise OSError(f"the uid or gid of {_shown(names)} is out of range") from None
            except IsADirectoryError:
                raise OSError(f"{_shown(names)} is a folder") from None
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)

    def sync(self) -> None:
        """Put on the disk all that was written without `sync`, with the rest of its file system."""
        with self.folder(()) as root:
            if ctypes.CDLL(None, use_errno=True).syncfs(root):
                raise OSError(number := ctypes.get_errno(), os.strerror(number))

    @contextlib.contextmanager
    def folder(self, names: Names, *, create: bool = True, owner: Owner = KEEP_OWNER) -> Iterator[int]:
        """The `owner` is that of the folders that it creates."""
        descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for depth, name in enumerate(names, 1):
                is_private = names[:depth] == self.private()
                outer, descriptor = (
                    descriptor,
                    _enter(descriptor, names[:depth], create, None if is_private else owner),
                )
                os.close(outer)
                if is_private and os.fstat(descriptor).st_uid != os.geteuid():
                    raise PermissionError(f"{quote(name)} in the task's folder is not the agent's own")
            yield descriptor
        finally:
            os.close(descriptor)


def _enter(outer: int, names: Names, create: bool, owner: Owner | None) -> int:
    """With no `owner`, a new folder is closed to all but the agent."""
    made = False
    if create:
        with contextlib.suppress(FileExistsError):
            os.mkdir(names[-1], 0o700, dir_fd=outer)
            made = True
    with _links_named(names):
        descriptor = os.open(names[-1], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
    try:
        if made and owner:
            os.fchmod(descriptor, 0o755)
            os.fchown(descriptor, *owner)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@contextlib.contextmanager
def _links_named(names: Names) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENOTDIR):
            raise PermissionError(f"{_shown(names)} is a link or a file, and is not followed") from None
        raise


def _shown(names: Names) -> str:
    return quote("/".join(names))
