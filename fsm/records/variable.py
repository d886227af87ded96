"""Variables, as the log and the snapshots hold them."""

from fsm.records.base import Record


class Variable(Record, frozen=True):
    path: str
    key_id: str
    # The items, encrypted under a key that never enters the log.
    sealed: bytes
    create_ns: int = 0
    modify_ns: int = 0
    create_index: int = 0
    modify_index: int = 0
