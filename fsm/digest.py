"""Comparing replicas: a digest of the whole state, and the servers whose digests stand apart."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from fsm.records.canonical import canonical
from fsm.store import Store

_ROWS_PER_STEP = 100


def digest_in_steps(store: Store) -> Iterator[str]:
    """Captures the state at once. Yields "" after each bounded step, and the digest last."""
    tables = {name: list(table.values()) for name, table in store.tables.items()}
    return _steps({"": [(store.index, store.now_ns)], **tables})


def digest(store: Store) -> str:
    return next(filter(None, digest_in_steps(store)))


def _steps(tables: dict[str, list[Any]]) -> Iterator[str]:
    # A sum does not depend on the order of the rows, nor on empty tables that a later release adds.
    total = 0
    for name, rows in tables.items():
        for count, row in enumerate(rows, 1):
            total += int.from_bytes(hashlib.blake2b(name.encode() + canonical(row), digest_size=16).digest())
            if count % _ROWS_PER_STEP == 0:
                yield ""
    yield f"{total % 2**128:032x}"


class Mismatch(NamedTuple):
    # Server ids: those that a majority contradicts, or else all that have reported.
    servers: tuple[str, ...] = ()
    outvoted: bool = False


def mismatch(store: Store, member_ids: Collection[str]) -> Mismatch:
    """By the latest check."""
    digests = {id: store.digests[id].digest for id in sorted(member_ids) if id in store.digests}
    counts = Counter(digests.values())
    if len(counts) <= 1:
        return Mismatch()
    ((common, count),) = counts.most_common(1)
    if 2 * count <= len(member_ids):
        return Mismatch(tuple(digests))
    return Mismatch(tuple(id for id, each in digests.items() if each != common), outvoted=True)
