"""A node's real SQLite database, in memory. A transaction is one change of the simulated disk."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from chaos.sim.disk import SimDisk
from client.interfaces.database import Statement, run_transaction


class SimDatabase:
    """A `Database`. It outlasts its agents."""

    def __init__(self, disk: SimDisk) -> None:
        self._disk, self.path = disk, disk.describe("state.db")
        self.connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)

    def __del__(self) -> None:
        self.connection.close()

    def read(self, query: str) -> Iterator[tuple[Any, ...]]:
        return self.connection.execute(query)

    async def commit(self, statements: Sequence[Statement], *, anew: bool = False) -> None:
        def apply() -> None:
            if anew:
                self.connection.close()
                self.connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            run_transaction(self.connection, statements)

        await self._disk.write(apply)

    def close(self) -> None:
        """The next agent finds it as it is."""

    def alloc_ids(self) -> list[str]:
        return sorted(alloc_id for (alloc_id,) in self.read("SELECT id FROM allocs"))

    def damage(self, alloc_id: str) -> None:
        self.connection.execute("UPDATE allocs SET body = substr(body, 2) WHERE id = ?", (alloc_id,))
