"""What needs a person."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fsm import words
from fsm.records.alloc import Alloc
from fsm.records.node import Node
from fsm.store import Store


class Problem(NamedTuple):
    text: str
    node_id: str = ""
    job_id: str = ""
    # "unprotected" where all runs, but one more failure would not be survived.
    kind: str = "fault"


def node_problems(node: Node) -> Iterator[Problem]:
    if node.info.disk_pressure:
        yield Problem(f"{node.info.name} takes no new work: {node.info.disk_pressure}", node.id)


def alloc_problems(store: Store, allocs: Iterable[Alloc]) -> list[Problem]:
    return sorted(
        Problem(f"{alloc.slot.name} on {alloc.node_name} {wrong}", alloc.node_id, alloc.job_id)
        for alloc in allocs
        if (wrong := words.trouble(alloc) or _rollback(store, alloc)) and _still_matters(store, alloc)
    )


def _rollback(store: Store, alloc: Alloc) -> str:
    """One that no revert has followed."""
    if alloc.rollback is None or (head := store.jobs.get(alloc.job_id)) is None:
        return ""
    is_behind = alloc.wanted and head.current == alloc.rollback.version_index
    return f"was rolled back to job version {alloc.job_version} on its node" if is_behind else ""


def _still_matters(store: Store, alloc: Alloc) -> bool:
    """Nothing has taken its place, and its job still asks for it."""
    slot, current = store.slots.get(alloc.slot), store.current(alloc.job_id)
    asked = current is not None and not current.stopped and alloc.run == current.run
    return asked and slot is not None and slot.holder == alloc.id
