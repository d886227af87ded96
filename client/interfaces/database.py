"""The node's SQLite database. The simulator keeps it in memory, behind its slow and failing disk."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

Statement = tuple[str, tuple[object, ...]]


class Database(Protocol):
    @property
    def path(self) -> str: ...

    def read(self, query: str) -> Iterator[tuple[Any, ...]]:
        """Only before the first `commit`. Raises sqlite3.Error."""

    async def commit(self, statements: Sequence[Statement], *, anew: bool = False) -> None:
        """All or nothing, and durable once it returns. With `anew`, they build a database to replace this.

        Raises OSError or sqlite3.Error.
        """

    def close(self) -> None: ...


def run_transaction(connection: sqlite3.Connection, statements: Sequence[Statement]) -> None:
    with connection:
        connection.execute("BEGIN")
        for sql, values in statements:
            connection.execute(sql, values)
