"""Offline timers. The servers place a timer, which starts nothing, and its node launches each period."""

from msgspec.structs import replace

from fsm.records.alloc import Alloc, SlotKey
from fsm.records.base import SECOND, Record
from fsm.records.job import Job
from fsm.records.levels import since


@since(2)
class TimerRun(Record, frozen=True):
    """All that a node says of a run that it has launched. The rest follows from its timer."""

    alloc_id: str
    timer_id: str
    # Both are by the node's date.
    period_ns: int
    launched_ns: int
    # No other run was using the room that the timer reserves.
    in_timers_room: bool = True


def periodic_child(parent: Job, period_ns: int) -> Job:
    suffix = f"/periodic-{period_ns // SECOND}"
    return replace(
        parent, id=parent.id + suffix, name=parent.name + suffix, parent_id=parent.id, periodic=None
    )


def alloc_of_run(run: TimerRun, timer: Alloc, child: Job, site: str) -> Alloc:
    """It still names the timer's job version. The servers give it the child's."""
    key = SlotKey(child.id, timer.slot.group, timer.slot.index)
    return Alloc(
        run.alloc_id,
        replace(key, node_id=timer.node_id) if child.type.per_node else replace(key, site=site),
        timer.node_id,
        timer.node_name,
        timer.room,
        timer.version_index,
        0,
        timer.run,
        timer.work,
        ports=timer.ports,
        epoch=timer.epoch,
        score=timer.score,
        timer_id=timer.id,
        in_timers_room=run.in_timers_room,
        create_ns=run.launched_ns,
        modify_ns=run.launched_ns,
    )
