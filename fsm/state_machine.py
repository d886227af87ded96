"""The state machine that Raft drives: bytes in, outcomes out, and word to whoever watches."""

import logging
from collections.abc import Callable, Iterator
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from fsm import snapshot
from fsm.apply import apply
from fsm.apply.cluster import begin_generation
from fsm.apply.history import keep_through_restore
from fsm.apply.identities import keep_identities
from fsm.commands import Entry, RestorePart
from fsm.raft.api import FatalError, Loader
from fsm.records.cluster import Outcome, Receipt, Refusal
from fsm.records.levels import LEVEL
from fsm.records.strict import StrictDecoder
from fsm.snapshot import StateLoader, UnreadableStateError
from fsm.store import Change, Store

# Gets one entry's changes, or None when the whole state has been replaced.
Watcher = Callable[[list[Change] | None], None]

_REMEMBERED_ENTRIES, _REMEMBERED_BYTES = 8, 1024 * 1024

_log = logging.getLogger("moorage.fsm")
_read_back = msgspec.msgpack.Decoder(Entry).decode
_table_name = attrgetter("table.name")
_decode = StrictDecoder(Entry).decode


def encode_entry(entry: Entry) -> bytes:
    """Raises ValueError for an entry that would not read back: in the log it would stop every replica."""
    return _encode_and_read(entry)[0]


def _encode_and_read(entry: Entry) -> tuple[bytes, Entry]:
    try:
        return (payload := msgspec.msgpack.encode(entry)), _read_back(payload)
    except (TypeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


class StateMachine:
    def __init__(self, supported_level: int = LEVEL) -> None:
        self.store, self.supported_level = Store(), supported_level
        self._watchers: dict[Watcher, tuple[str, ...]] = {}
        # The latest that this server has encoded, as they read back.
        self._encoded: dict[bytes, Entry] = {}
        # The restore under way: its id, how many chunks have been read, and their rows.
        self._restoring: tuple[str, int, StateLoader] | None = None

    @property
    def level(self) -> int:
        return self.store.cluster.level

    def watch(self, watcher: Watcher, *tables: str) -> Callable[[], object]:
        """With the names of `tables`, it is not told of an entry that changes none of them."""
        self._watchers[watcher] = tables
        return lambda: self._watchers.pop(watcher, None)

    def encode(self, entry: Entry) -> bytes:
        """As `encode_entry`, and applying the result here soon will not decode it again."""
        payload, read = _encode_and_read(entry)
        if len(payload) <= _REMEMBERED_BYTES:
            self._encoded[payload] = read
        if len(self._encoded) > _REMEMBERED_ENTRIES:
            del self._encoded[next(iter(self._encoded))]
        return payload

    def apply(self, term: int, payload: bytes) -> Outcome:
        try:
            entry = (self._encoded.pop(payload, None) if self._encoded else None) or _decode(payload)
        except ValueError as error:
            raise FatalError(
                f"a log entry was written by a newer moorage ({error}): upgrade this server"
            ) from None
        if entry.format > self.supported_level:
            raise FatalError(
                f"a log entry has format level {entry.format}, from a newer moorage: upgrade this server"
            )
        store = self.store
        outcome = apply(store, term, entry)
        if isinstance(entry.command, RestorePart) and store.changes and outcome.refusal is None:
            outcome = self._read_restore(entry.id, entry.command, outcome)
        elif self._restoring and not store.saved_chunks:
            self._restoring = None
        self._announce(list(store.changes) if store is self.store else None)
        return outcome

    def snapshot(self) -> Iterator[bytes]:
        return snapshot.chunks(self.store)

    def loader(self) -> Loader:
        return _SnapshotLoader(self)

    def replace(self, store: Store) -> None:
        self.store, self._restoring = store, None
        self._announce(None)

    def _read_restore(self, request_id: str, part: RestorePart, outcome: Outcome) -> Outcome:
        old = self.store
        restore_id, read, loader = self._restoring or ("", 0, StateLoader(self.level))
        if (restore_id, read) != (part.restore_id, part.number):
            # This replica has come from a snapshot since the restore began.
            read, loader = 0, StateLoader(self.level)
        self._restoring = None
        try:
            for number in range(read, part.number + 1):
                loader.feed(old.saved_chunks[number].data)
            if not part.last:
                self._restoring = (part.restore_id, part.number + 1, loader)
                return outcome
            new = loader.finish()
        except UnreadableStateError as error:
            for number in sorted(old.saved_chunks):
                old.saved_chunks.delete(number)
            outcome = Outcome(old.index, Refusal.INVALID, f"the snapshot cannot be restored: {error}")
        else:
            self.store = _succeed(old, new, part.epoch_floor)
            waits = "fenced placements wait until every node has reported or every lease has ended"
            outcome = Outcome(new.index, warnings=(waits,) if new.cluster.quarantine else ())
        if request_id in self.store.receipts:
            self.store.receipts.put(Receipt(request_id, outcome))
        return outcome

    def _announce(self, changes: list[Change] | None) -> None:
        changed_tables = set(map(_table_name, changes or ()))
        for watcher, tables in list(self._watchers.items()):
            if tables and changes is not None and changed_tables.isdisjoint(tables):
                continue
            try:
                watcher(changes)
            except MemoryError:
                raise
            except Exception:
                _log.exception("a bug in a watcher of the state")


def _succeed(old: Store, new: Store, epoch_floor: int) -> Store:
    """Indexes, time and the answers already given carry on across a restore."""
    new.index, new.now_ns = max(old.index, new.index) + 1, max(old.now_ns, new.now_ns)
    new.saved_chunks.clear()
    new.digests.clear()
    new.receipts.clear()
    new.receipts.update(old.receipts)
    keep_identities(new, old)
    keep_through_restore(new, old)
    if epoch_floor and new.identities:
        is_fresh = old.cluster.id != new.cluster.id or old.cluster.awaits_revocations
        new.clusters.put(replace(new.cluster, awaits_revocations=is_fresh))
    begin_generation(new, old, new.now_ns, epoch_floor)
    return new


class _SnapshotLoader:
    def __init__(self, machine: StateMachine) -> None:
        self._machine, self._loader = machine, StateLoader(machine.supported_level)

    def feed(self, chunk: bytes) -> None:
        try:
            self._loader.feed(chunk)
        except UnreadableStateError as error:
            raise FatalError(f"a snapshot cannot be read: {error}. Upgrade this server") from None

    def finish(self) -> None:
        try:
            self._machine.replace(self._loader.finish())
        except UnreadableStateError as error:
            raise FatalError(f"a snapshot cannot be read: {error}") from None
