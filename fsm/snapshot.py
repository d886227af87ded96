"""The state as a series of small chunks, so that neither saving nor loading it stalls a server.

The first chunk is a header. Each later one is some rows of one table. All are msgpack.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from fsm.records.base import Record
from fsm.records.levels import LEVEL
from fsm.records.strict import StrictDecoder
from fsm.store import Store

_ROWS_PER_CHUNK = 250
_BYTES_PER_CHUNK = 256 * 1024

_encode = msgspec.msgpack.Encoder().encode


class UnreadableStateError(ValueError):
    pass


class _Version(Record, frozen=True):
    # The cluster's level, so that a release which lacks it refuses the state.
    format: int


class _Header(_Version, frozen=True):
    index: int
    now_ns: int
    # Table name to its number of rows.
    rows: dict[str, int]


class _Rows(Record, frozen=True):
    table: str
    rows: list[msgspec.Raw]


def chunks(store: Store) -> Iterator[bytes]:
    """Captures the state at once, which is cheap as rows never change, and encodes it on demand."""
    tables = {name: list(table.values()) for name, table in store.tables.items()}
    counts = {name: len(rows) for name, rows in tables.items()}
    return _encoded(_Header(store.cluster.level, store.index, store.now_ns, counts), tables)


def _encoded(header: _Header, tables: dict[str, list[Any]]) -> Iterator[bytes]:
    yield _encode(header)
    for name, rows in tables.items():
        batch: list[msgspec.Raw] = []
        size = 0
        for row in rows:
            batch.append(msgspec.Raw(_encode(row)))
            size += len(batch[-1])
            if len(batch) == _ROWS_PER_CHUNK or size >= _BYTES_PER_CHUNK:
                yield _encode(_Rows(name, batch))
                batch, size = [], 0
        if batch:
            yield _encode(_Rows(name, batch))


class StateLoader:
    """Builds a store from chunks. Both methods raise UnreadableStateError."""

    def __init__(self, level: int = LEVEL) -> None:
        self._level = level
        self._store = Store()
        self._header: _Header | None = None

    def feed(self, chunk: bytes) -> None:
        try:
            if self._header is None:
                self._header = _read_header(chunk, self._level)
                return
            batch = msgspec.msgpack.decode(chunk, type=_Rows)
            if (table := self._store.tables.get(batch.table)) is None:
                raise UnreadableStateError(f"it has a table {batch.table!r} that this release does not know")
            decode = StrictDecoder(table.row_type).decode
            for raw in batch.rows:
                row = decode(raw)
                table.set_unlogged(table.key_of(row), row)
        except (ValueError, RecursionError) as error:
            raise UnreadableStateError(str(error)) from None

    def finish(self) -> Store:
        store, header = self._store, self._header
        if header is None or any(
            len(table) != header.rows.get(table.name, 0) for table in store.tables.values()
        ):
            raise UnreadableStateError("some of its rows are missing")
        store.index, store.now_ns = header.index, header.now_ns
        return store


def _read_header(chunk: bytes, level: int) -> _Header:
    if (version := msgspec.msgpack.decode(chunk, type=_Version).format) > level:
        raise UnreadableStateError(f"its format is {version}, and this release reads up to {level}")
    return msgspec.msgpack.decode(chunk, type=_Header)


def digest(store: Store) -> str:
    """Cheaper than `fsm.digest`, and enough to compare replicas that all run one release."""
    return hashlib.sha256(b"".join(chunks(store))).hexdigest()
