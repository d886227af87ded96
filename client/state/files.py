"""What a node keeps on disk: a file for itself and one for each allocation, each replaced whole."""

import asyncio
import logging
import struct
import zlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from client.errors import NodeError, UnsavedError
from client.interfaces.host import RestartCause
from client.wakeup import Wakeup
from fsm.records.alloc import Alloc
from fsm.records.base import SECOND, Record
from fsm.records.job import JobVersion
from fsm.records.node import LocalDrain, Node
from fsm.records.observation import Ending, Observation
from fsm.world import Disk

log = logging.getLogger(__name__)

NODE_FILE = "node"
FACTS_FILE = "facts"
ALLOC_PREFIX = "alloc-"

FORMAT = 1
_MAGIC = b"moorage-node"
# The magic, the format and the body's checksum.
_HEADER = struct.Struct(f"!{len(_MAGIC)}sHI")
_RETRY_S = 1.0


class NodeRecord(Record, frozen=True):
    id: str
    # Counts the agent's starts.
    incarnation: int = 0
    cluster_id: str = ""
    # The policy in force. It is stricter than the configured one until the servers know of the change.
    fence_ns: int = 0
    servers: tuple[str, ...] = ()
    heartbeat_ns: int = SECOND
    last_contact_ns: int = 0
    # The servers' last word on this node.
    row: Node | None = None
    meta: dict[str, str | None] = {}
    # A local drain, or its cancellation, until the servers have recorded it.
    drain: LocalDrain | None = None
    drain_number: int = 0
    drain_started_ns: int = 0


class TaskProgress(Record, frozen=True):
    """What the node needs to know of a task beyond what it reports."""

    # The number of the last run whose exit has been acted on.
    settled: int = 0
    # The number of the last run that we or a reboot ended. Its exit says nothing about the task.
    interrupted: int = 0
    # It ran to a successful end of its own.
    finished: bool = False
    # Why it was asked to restart, from the request until its next run begins.
    restart: RestartCause | None = None
    # The allocation is starting over, so what this task did before does not let later tasks start.
    starts_over: bool = False
    restart_at_ns: int = 0
    # The restart policy's present interval.
    interval_start_ns: int = 0
    attempts: int = 0


class AllocRecord(Record, frozen=True):
    alloc: Alloc
    version: JobVersion
    boot_id: str
    observed: Observation
    progress: dict[str, TaskProgress] = {}
    # It has stopped waiting for those that it replaces.
    admitted: bool = False
    # The supervisor holds a lease for it.
    leased: bool = False
    # After a power cut it starts nothing until the servers, or the offline rules, allow it.
    awaits_servers: bool = False
    # Why it is ending. Once set, only poststop tasks start.
    ending: Ending | None = None
    skip_delays: bool = False
    # It must go at once: no delays, no order, no poststop tasks.
    abrupt: bool = False
    # The servers have its end on record.
    retired: bool = False


class DamagedFileError(NodeError):
    pass


_R = TypeVar("_R", bound=Record)


def load(disk: Disk, name: str, kind: type[_R]) -> _R | None:
    """None if there is no such file. Raises DamagedFileError, or NodeError for a newer format."""
    try:
        data = disk.read(name)
        magic, version, checksum = _HEADER.unpack_from(data)
        if magic == _MAGIC and version > FORMAT:
            raise NodeError(f"{disk.describe(name)} was written by a newer release of moorage")
        if magic != _MAGIC or checksum != zlib.crc32(data[_HEADER.size :]):
            raise ValueError("its checksum is wrong")
        return msgspec.msgpack.decode(data[_HEADER.size :], type=kind)
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise NodeError(f"cannot read {disk.describe(name)}: {error.strerror}") from None
    except (OSError, ValueError, struct.error) as error:
        reason = "it is cut short" if isinstance(error, struct.error) else error
        raise DamagedFileError(f"{disk.describe(name)} is damaged: {reason}") from None


class Durable(Generic[_R]):
    """A record that changes in memory at once, and follows on disk, several changes to a write."""

    def __init__(self, disk: Disk, name: str, now: _R, saved: _R | None, changed: Wakeup) -> None:
        self._disk, self._name, self._changed = disk, name, changed
        self._changes = 0 if now is saved else 1
        self._saved_changes = 0
        self.now, self.saved = now, saved

    def change(self, **fields: Any) -> None:
        if any(getattr(self.now, name) != value for name, value in fields.items()):
            self.now = msgspec.structs.replace(self.now, **fields)
            self._changes += 1
            self._changed.notify()

    async def flush(self, timeout_s: float | None = None) -> bool:
        """Wait until the changes made so far are on disk."""
        changes = self._changes
        return await self._changed.until(lambda: self._saved_changes >= changes, timeout_s)

    async def commit(self, timeout_s: float = 3.0) -> None:
        """`flush`, for a caller that somebody is waiting on."""
        if not await self.flush(timeout_s):
            raise UnsavedError(
                f"the change is in force, but {self._disk.describe(self._name)} cannot be written"
            )

    async def save(self) -> None:
        """Once, now. Raises OSError."""
        record, changes = self.now, self._changes
        body = msgspec.msgpack.encode(record)
        await self._disk.replace(self._name, [_HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body)), body])
        self.saved, self._saved_changes = record, changes

    async def keep_saved(self, on_saved: Callable[[], None] | None = None) -> None:
        """Until cancelled. A disk that fails holds up what must be durable, and nothing else."""
        failing = False
        while True:
            await self._changed.until(lambda: self._saved_changes < self._changes)
            try:
                await self.save()
            except OSError as error:
                if not failing:
                    log.error("cannot write %s, trying on: %s", self._disk.describe(self._name), error)
                failing = True
                await asyncio.sleep(_RETRY_S)
                continue
            failing = False
            if on_saved:
                on_saved()
            self._changed.notify()
