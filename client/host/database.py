"""The node's database, as a file."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from client.interfaces.database import Statement, run_transaction

# Room that the database and its log each keep in hand, so that they can be written on a full disk.
_RESERVE_BYTES = 512 * 1024
_SETTINGS = (
    # The log's index is then in memory, and not in a mapped file that a full disk could refuse to grow.
    "locking_mode = EXCLUSIVE",
    "journal_mode = WAL",
    "synchronous = FULL",
    # A job may hold secrets.
    "secure_delete = ON",
    "cache_size = -256",
    # In pages of 4 KiB. The log starts again from its beginning before it has used its reserve.
    "wal_autocheckpoint = 64",
)


class DatabaseFile:
    """A `Database`. Its folder's lock keeps other agents out."""

    def __init__(self, path: Path) -> None:
        self._path, self.path = path, str(path)
        self._connection: sqlite3.Connection | None = None
        self._reserved = False
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="database")

    def read(self, query: str) -> Iterator[tuple[Any, ...]]:
        return self._connect().execute(query)

    async def commit(self, statements: Sequence[Statement], *, anew: bool = False) -> None:
        work = self._replace if anew else self._commit
        await asyncio.get_running_loop().run_in_executor(self._writer, work, statements)

    def close(self) -> None:
        self._writer.shutdown()
        self._disconnect()

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            with contextlib.ExitStack() as undo:
                connection = sqlite3.connect(
                    f"{self._path.as_uri()}?mode=rw", uri=True, isolation_level=None, check_same_thread=False
                )
                undo.callback(connection.close)
                for setting in _SETTINGS:
                    connection.execute(f"PRAGMA {setting}")
                undo.pop_all()
            self._connection, self._reserved = connection, False
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _commit(self, statements: Sequence[Statement]) -> None:
        connection = self._connect()
        run_transaction(connection, statements)
        if not self._reserved:
            with contextlib.suppress(sqlite3.OperationalError):
                # Neither file ever shrinks, and both use their free pages again.
                connection.execute(f"CREATE TABLE IF NOT EXISTS reserve AS SELECT zeroblob({_RESERVE_BYTES})")
                connection.execute("DROP TABLE reserve")
                self._reserved = True

    def _replace(self, statements: Sequence[Statement]) -> None:
        draft = Path(f"{self._path}.unfinished")
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.execute("PRAGMA journal_mode = MEMORY")
            run_transaction(connection, statements)
        self._disconnect()
        # The old database's log must never be applied to the new one.
        Path(f"{self._path}-wal").unlink(missing_ok=True)
        self._sync_folder()
        draft.replace(self._path)
        self._sync_folder()
        self._commit(())

    def _sync_folder(self) -> None:
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
