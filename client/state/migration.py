"""Finding a node's state, which format 1 kept in a file for the node and one for each allocation.

The file `node` says which is in force. Until it is replaced by a marker the files are, whatever a database
beside them holds, so a crash at any step of the migration loses nothing. Release 0.1.0 refuses the marker,
so the files stay in force until the cluster's level has risen, and the machine can step back until then.
"""

import sqlite3
from collections.abc import Mapping

import msgspec

from client.cipher import Cipher
from client.errors import NodeError
from client.interfaces.database import Database
from client.state import files, tables
from client.state.records import AllocRecord, NodeRecord
from client.state.tables import Stored
from fsm.records.base import Record
from fsm.records.levels import with_stand_ins
from fsm.world import Disk

_NODE_FILE = "node"
_ALLOC_PREFIX = "alloc-"


def read_state(disk: Disk, database: Database, cipher: Cipher) -> Stored:
    """Writes nothing. Raises NodeError."""
    try:
        found = files.read(disk, _NODE_FILE, tables.FORMAT)
        if found is None or found[0] < tables.FORMAT:
            return _read_files(disk)
        stored = tables.read_all(database, cipher)
        if stored.node is None:
            raise files.DamagedFileError(f"{database.path} is damaged: the node's own record is lost")
    except (files.DamagedFileError, sqlite3.Error) as error:
        cause = error if isinstance(error, NodeError) else f"cannot read {database.path}: {error}"
        remedy = f"remove {disk.describe(_NODE_FILE)} to stop this node's tasks and join as a new node"
        raise NodeError(f"{cause}; {remedy}") from None
    return stored


def is_due(node: NodeRecord) -> bool:
    """The servers show no node above their own level."""
    return node.row is not None and node.row.info.level > 1


async def write_files(disk: Disk, node: NodeRecord | None, allocs: Mapping[str, AllocRecord | None]) -> None:
    """None stands for an unchanged node, or a removed allocation. Raises OSError."""
    if node:
        await _write_file(disk, _NODE_FILE, node)
    # With no transaction, only the order keeps a crash from saving a start and losing its stop.
    records = sorted(filter(None, allocs.values()), key=lambda record: record.ending is None)
    for record in records:
        await _write_file(disk, _ALLOC_PREFIX + record.alloc.id, record)
    for alloc_id, kept in allocs.items():
        if kept is None:
            await disk.remove(_ALLOC_PREFIX + alloc_id)


async def switch_to_database(disk: Disk) -> None:
    """Once the database holds everything. Raises OSError."""
    await disk.replace(_NODE_FILE, [files.pack(b"", tables.FORMAT)])


async def remove_old_files(disk: Disk) -> None:
    for name in _alloc_files(disk):
        await disk.remove(name)


async def _write_file(disk: Disk, name: str, record: Record) -> None:
    await disk.replace(name, [files.pack(msgspec.msgpack.encode(with_stand_ins(record, 1)))])


def _alloc_files(disk: Disk) -> list[str]:
    return [name for name in disk.names() if name.startswith(_ALLOC_PREFIX)]


def _read_files(disk: Disk) -> Stored:
    stored = Stored(files.load(disk, _NODE_FILE, NodeRecord))
    stored.in_files = stored.node is not None
    for name in _alloc_files(disk):
        alloc_id = name.removeprefix(_ALLOC_PREFIX)
        try:
            stored.allocs[alloc_id] = files.load(disk, name, AllocRecord)
        except files.DamagedFileError as error:
            tables.report_damage(error)
            stored.allocs[alloc_id] = None
    return stored
