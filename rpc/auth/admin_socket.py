"""A socket in a node's data folder. Whoever can open it can read that folder, and needs no token."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator

NAME = "admin.sock"
_PEER_CREDENTIALS = struct.Struct("iII")


@contextlib.contextmanager
def listening(path: str) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as port:
        _remove(path)
        with short_name(path) as name:
            port.bind(name)
        try:
            # Nobody can connect before `listen`.
            os.chmod(path, 0o600)
            port.listen()
            yield port
        finally:
            _remove(path)


@contextlib.contextmanager
def short_name(path: str) -> Iterator[str]:
    """A socket's path may have 107 bytes at most, which a data folder's can exceed."""
    folder = os.open(os.path.dirname(path) or ".", os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def is_admin(connection: socket.socket | None) -> bool:
    """Checked as well as the file's mode, which a careless `chmod -R` would open."""
    if connection is None or connection.family != socket.AF_UNIX:
        return False
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    _, user, _ = _PEER_CREDENTIALS.unpack(credentials)
    return user in (0, os.geteuid())
