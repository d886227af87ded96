"""When a new allocation must wait. The servers count what a stopping one holds as free, but it is not yet."""

from collections.abc import Iterable

from client.allocs.local_alloc import LocalAlloc
from fsm.records.alloc import Alloc
from fsm.records.node import Room


def obstacle(new: LocalAlloc, neighbours: Iterable[LocalAlloc], capacity: Room) -> LocalAlloc | None:
    """An allocation on its way out that holds a slot, a port or room that `new` needs."""
    holders = [
        other
        for other in neighbours
        if other is not new and other.record.admitted and not other.observed.dead
    ]
    for other in holders:
        # The order to stop the holder of an address may be yet to come.
        if other.is_stand_in or not _addresses(other).isdisjoint(_addresses(new)):
            return other
    stopping = [other for other in holders if other.stopping]
    for other in stopping:
        if other.id == new.alloc.previous_id or other.alloc.slot == new.alloc.slot:
            return other
        if _share_a_port(other.alloc, new.alloc):
            return other
    if stopping and not fit([new.alloc.room, *(other.alloc.room for other in holders)], capacity):
        return stopping[0]
    return None


def holder_of_fallbacks_port(local: LocalAlloc, fallback: LocalAlloc) -> LocalAlloc | None:
    """The servers reserve only the ports of the version that runs."""
    others = (other for other in local.neighbours() if other is not local and other.record.admitted)
    return next((other for other in others if not _addresses(other).isdisjoint(_addresses(fallback))), None)


def _addresses(local: LocalAlloc) -> set[tuple[str, int]]:
    """With those that it is about to take by going back."""
    own = local.group.readdressed(local.alloc, local.node.info.networks)
    addresses = {(port.host_ip, port.value) for port in own.ports}
    return addresses | _addresses(local.fallback) if local.record.rolls_back and local.fallback else addresses


def _share_a_port(one: Alloc, other: Alloc) -> bool:
    # Whatever the address: a task may well listen on all of them.
    return not {port.value for port in one.ports}.isdisjoint(port.value for port in other.ports)


def fit(rooms: list[Room], capacity: Room) -> bool:
    return (
        sum(room.cpu for room in rooms) <= capacity.cpu
        and sum(room.memory_mb for room in rooms) <= capacity.memory_mb
        and sum(room.disk_mb for room in rooms) <= capacity.disk_mb
    )
