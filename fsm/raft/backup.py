"""The file that `operator snapshot save` writes: the whole state, compressed chunk by chunk."""

import contextlib
import zlib
from collections.abc import Iterator

import msgspec

from fsm import snapshot
from fsm.raft import frames
from fsm.raft.frames import DamageError, NewerFormatError, Read
from fsm.snapshot import StateLoader, UnreadableStateError
from fsm.store import Store

_KIND = b"moorage snapshot"
_GZIP_MAGIC = b"\x1f\x8b"
# A chunk becomes one entry of the log.
_MOST_CHUNK_BYTES = 24 << 20


class UnusableBackupError(Exception):
    """Its message completes "the snapshot ..."."""


class _Head(msgspec.Struct):
    saved_ns: int


def pieces(store: Store, now_ns: int) -> Iterator[bytes]:
    """Captures the state at once. Joined, the pieces are the file, and each takes a bounded time to make."""
    return _encoded(_Head(now_ns), snapshot.chunks(store))


def _encoded(head: _Head, chunks: Iterator[bytes]) -> Iterator[bytes]:
    yield frames.preamble(_KIND) + frames.pack(head)
    for chunk in chunks:
        yield frames.frame(zlib.compress(chunk, 1))
    yield frames.END


class Backup:
    """Everything here raises UnusableBackupError."""

    def __init__(self, read: Read) -> None:
        self._read = read
        if read(0, len(_GZIP_MAGIC)) == _GZIP_MAGIC:
            raise UnusableBackupError(
                "is a gzip file, perhaps from Nomad: moorage reads only its own snapshots"
            )
        with _explained():
            frames.check_preamble(read, _KIND)
            body, self._offset = frames.read_frame(read, frames.FIRST_FRAME)
            self.saved_ns = frames.unpack(body, _Head).saved_ns

    def chunks(self) -> Iterator[bytes]:
        with _explained():
            for body in frames.bodies_to_end(self._read, self._offset):
                inflater = zlib.decompressobj()
                chunk = inflater.decompress(body, _MOST_CHUNK_BYTES)
                if not inflater.eof:
                    raise DamageError("a chunk is incomplete or too large")
                yield chunk

    def load_in_steps(self) -> Iterator[Store | None]:
        """None after each chunk, and the state at the end."""
        loader = StateLoader()
        with _explained():
            for chunk in self.chunks():
                loader.feed(chunk)
                yield None
            yield loader.finish()

    def load(self) -> Store:
        return next(store for store in self.load_in_steps() if store is not None)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (DamageError, zlib.error) as error:
        raise UnusableBackupError(f"is damaged: {error}") from None
    except NewerFormatError as error:
        raise UnusableBackupError(str(error)) from None
    except UnreadableStateError as error:
        raise UnusableBackupError(f"cannot be read: {error}") from None
