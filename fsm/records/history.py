"""The history: who changed what, and what befell the nodes and their tasks."""

from fsm.records.base import Instant, Record
from fsm.records.levels import since


@since(2)
class Event(Record, frozen=True):
    # Such as "write", "exec", "cut" or "crash". The manual lists them.
    kind: str
    text: str
    # Set on all that somebody asked for.
    actor: str = ""
    job_id: str = ""
    node_id: str = ""
    node_name: str = ""
    time_ns: Instant = 0
    # Its place in the table that holds it, whether on a node or in the state.
    number: int = 0
