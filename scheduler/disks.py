"""Which copy has a slot's sticky disk. It is worked out from the slot's copies, so it needs no record.

A successor takes the disk only once its predecessor has ended, and may itself be stopped before that. So
each copy lists where the data may be, and the list is passed on until a copy is known to have taken it.
"""

from collections.abc import Mapping

from fsm.records.alloc import Alloc, DiskSource, Slot, StopCause
from fsm.records.job import JobVersion
from fsm.store import Store
from scheduler.job_state import age

_MAX_SOURCES = 16


def disk_sources(
    current: JobVersion, slot: Slot | None, copies: Mapping[str, Alloc]
) -> tuple[DiskSource, ...]:
    """Newest first. The first that has taken the disk has the data."""
    if (holder := _last_holder(current, slot, copies)) is None:
        return ()
    own = (DiskSource(holder.id, holder.node_id, holder.node_name),)
    if holder.took_disk:
        return own
    # A level 1 node does not say whether a copy that never started had taken it.
    never_took = holder.dead and (holder.observed.received or not holder.observed.was_received)
    sources = (() if never_took else own) + holder.disk_sources
    return sources if len(sources) <= _MAX_SOURCES else (*sources[: _MAX_SOURCES - 1], sources[-1])


def _last_holder(current: JobVersion, slot: Slot | None, copies: Mapping[str, Alloc]) -> Alloc | None:
    """A stop or a lower count drops the slot, and only a purge forgets its copies."""
    if slot and slot.run >= current.create_index:
        return copies[slot.holder]

    def rank(alloc: Alloc) -> tuple[bool, tuple[int, str]]:
        passed_on = alloc.next_id or (
            alloc.stop and alloc.stop.cause in (StopCause.DUPLICATE, StopCause.REPLACED)
        )
        return not passed_on, age(alloc)

    return max(
        (alloc for alloc in copies.values() if alloc.run >= current.create_index), key=rank, default=None
    )


def keeps_a_disk(store: Store, alloc: Alloc) -> bool:
    """Then its row stays, and with it the folder on its node."""
    current, key = store.current(alloc.job_id), alloc.slot
    group = current and current.job.group(key.group)
    if not (current and group and group.ephemeral_disk.is_kept) or key.is_extra:
        return False
    slot, copies = store.slots.get(key), store.allocs_by_slot[key]
    if (current.job.type.finishes and not slot) or (key.node_id and key.node_id not in store.nodes):
        return False
    sources = disk_sources(current, slot, copies)
    is_last = bool(sources) and alloc is _last_holder(current, slot, copies)
    return is_last or any(source.alloc_id == alloc.id for source in sources)


def is_being_migrated(store: Store, alloc: Alloc) -> bool:
    """Whether a successor on another node has yet to fetch its disk, or is about to be placed."""
    slot = store.slots.get(alloc.slot)
    if slot is None or alloc.slot.node_id or not store.group_of(alloc).ephemeral_disk.migrate:
        return False
    holder = store.allocs[slot.holder]
    if holder.id == alloc.id:
        return alloc.took_disk and alloc.stop is not None and alloc.stop.cause is StopCause.MIGRATED
    return holder.may_fetch_disk(alloc.id) is not None
