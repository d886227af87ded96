"""Making rows share their equal parts. Decoding gives each its own copies: a third of an allocation's memory.

Only equal values are exchanged, so no reader can tell. A field at its default is left alone, since the
encoding leaves out only the very same object.
"""

from functools import lru_cache
from typing import Any

from msgspec.structs import force_setattr

from fsm.records.alloc import Alloc
from fsm.records.node import Node
from fsm.records.observation import Observation

_NO_DETAILS: dict[str, str] = {}
_REPEATED_FIELDS = (
    "node_id",
    "node_name",
    "room",
    "work",
    "eval_id",
    "deployment_id",
    "version_index",
    "run",
)


@lru_cache(maxsize=32_768)
def shared(value: Any) -> Any:
    """Bounded, where `sys.intern` may keep a string for ever."""
    return value


def share_alloc(_: str, old: Alloc | None, new: Alloc | None) -> None:
    if new is None:
        return
    if old is None:
        for name in _REPEATED_FIELDS:
            force_setattr(new, name, shared(getattr(new, name)))
        force_setattr(slot := new.slot, "job_id", shared(slot.job_id))
        force_setattr(slot, "group", shared(slot.group))
    if new.observed.tasks and (old is None or old.observed is not new.observed):
        _share_observation(new.observed)


def share_node(_: str, old: Node | None, new: Node | None) -> None:
    if new and (old is None or old.info is not new.info):
        for texts in (new.info.attributes, new.info.meta):
            texts.update({key: shared(text) for key, text in texts.items() if not key.startswith("unique.")})


def _share_observation(observed: Observation) -> None:
    force_setattr(observed, "version_index", shared(observed.version_index))
    for task in observed.tasks.values():
        if task.state != "pending":
            force_setattr(task, "state", shared(task.state))
        for event in task.events:
            force_setattr(event, "type", shared(event.type))
            force_setattr(event, "message", shared(event.message))
            if not event.details:
                force_setattr(event, "details", _NO_DETAILS)
