"""The database's tables, and records as their rows.

SQLite does not notice a flipped bit inside a value, so each body has a checksum.
"""

import contextlib
import hashlib
import logging
import sqlite3
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from client.cipher import CLEAR, Cipher
from client.errors import NodeError
from client.interfaces.database import Database, Statement
from client.state.records import AllocRecord, NodeRecord
from fsm.records.base import Record
from fsm.records.job import Job

log = logging.getLogger(__name__)

FORMAT = 2
SCHEMA: tuple[Statement, ...] = (
    (f"PRAGMA user_version = {FORMAT}", ()),
    ("CREATE TABLE node (only INTEGER PRIMARY KEY, body BLOB, checksum INTEGER)", ()),
    # By content, since a restore can give a version's index to another job.
    ("CREATE TABLE jobs (digest TEXT PRIMARY KEY, body BLOB, checksum INTEGER)", ()),
    ("CREATE TABLE allocs (id TEXT PRIMARY KEY, job TEXT, body BLOB, checksum INTEGER)", ()),
)
DROP_UNUSED_JOBS: Statement = ("DELETE FROM jobs WHERE digest NOT IN (SELECT job FROM allocs)", ())
# Stands in an allocation's body for the job, which has a row of its own.
_NO_JOB = Job("", "", ())

_R = TypeVar("_R", bound=Record)


@dataclass
class Stored:
    """All that a new agent finds."""

    node: NodeRecord | None = None
    # None where a record is damaged.
    allocs: dict[str, AllocRecord | None] = field(default_factory=dict)
    # It came from a database that can be written on: a sound one, with no job left to encrypt.
    intact: bool = False
    # It came from format 1's files.
    in_files: bool = False


def put_node(record: NodeRecord) -> Statement:
    return "REPLACE INTO node VALUES (1, ?, ?)", _encode(record)


def put_job(job: Job, cipher: Cipher) -> tuple[str, Statement]:
    """With its digest. It writes nothing if the row is there already."""
    body = msgspec.msgpack.encode(job)
    digest, body = hashlib.sha256(body).hexdigest(), cipher.encrypt(body)
    return digest, ("INSERT OR IGNORE INTO jobs VALUES (?, ?, ?)", (digest, body, zlib.crc32(body)))


def put_alloc(record: AllocRecord, job_digest: str) -> Statement:
    bare = replace(record, version=replace(record.version, job=_NO_JOB))
    return "REPLACE INTO allocs VALUES (?, ?, ?, ?)", (record.alloc.id, job_digest, *_encode(bare))


def delete_alloc(alloc_id: str) -> Statement:
    return "DELETE FROM allocs WHERE id = ?", (alloc_id,)


def read_all(database: Database, cipher: Cipher) -> Stored:
    """As much as can be read. Raises NodeError for a newer format, and sqlite3.Error."""
    ((found_format,),) = database.read("PRAGMA user_version")
    if found_format > FORMAT:
        raise NodeError(f"{database.path} was written by a newer release of moorage")
    stored = Stored(intact=True)
    for row in _rows(database, "SELECT body, checksum FROM node", stored):
        stored.node = _decode(NodeRecord, *row)
    jobs = {}
    for digest, body, checksum in _rows(database, "SELECT digest, body, checksum FROM jobs", stored):
        jobs[digest] = _decode(Job, body, checksum, cipher)
        if jobs[digest] and cipher.finds_in_clear(body):
            stored.intact = False
    for alloc_id, digest, *rest in _rows(database, "SELECT id, job, body, checksum FROM allocs", stored):
        if (record := _decode(AllocRecord, *rest)) and (job := jobs.get(digest)):
            stored.allocs[record.alloc.id] = replace(record, version=replace(record.version, job=job))
        else:
            stored.allocs[str(alloc_id)], stored.intact = None, False
            report_damage(f"the record of allocation {alloc_id} in {database.path} is damaged")
    return stored


def report_damage(what: object) -> None:
    log.error("%s; the allocation is stopped and left to the servers to replace", what)


def is_corruption(error: sqlite3.Error) -> bool:
    """As against a disk that is full or cannot be reached for now."""
    return type(error) is sqlite3.DatabaseError


def _rows(database: Database, query: str, stored: Stored) -> Iterator[tuple[Any, ...]]:
    try:
        yield from database.read(query)
    except sqlite3.Error as error:
        if not is_corruption(error):
            raise
        log.error("%s is damaged (%s); what could not be read counts as lost", database.path, error)
        stored.intact = False


def _encode(record: Record) -> tuple[bytes, int]:
    body = msgspec.msgpack.encode(record)
    return body, zlib.crc32(body)


def _decode(kind: type[_R], body: object, checksum: object, cipher: Cipher = CLEAR) -> _R | None:
    with contextlib.suppress(ValueError):
        if isinstance(body, bytes) and zlib.crc32(body) == checksum:
            return msgspec.msgpack.decode(cipher.decrypt(body), type=kind)
    return None
