"""What is due on one node: windows that have ended, and the next step of its drain."""

from fsm.commands import AdvanceDrain, CloseWindows
from fsm.records.alloc import Reach
from fsm.records.node import Drain, Node, NodeStatus
from fsm.store import Store


def review(store: Store, node: Node, now_ns: int) -> CloseWindows | AdvanceDrain | int:
    """The command that is due, or else the time at which one will be (0 for none)."""
    allocs = store.allocs_by_node[node.id].values()
    deadlines = [alloc.lost_at_ns for alloc in allocs if alloc.reach is Reach.UNKNOWN and alloc.lost_at_ns]
    if any(deadline <= now_ns for deadline in deadlines):
        return CloseWindows(node.id)
    if node.drain:
        if step := _drain_step(store, node, node.drain, now_ns):
            return step
        if node.drain.force_at_ns > now_ns:
            deadlines.append(node.drain.force_at_ns)
    return min(deadlines, default=0)


def _drain_step(store: Store, node: Node, drain: Drain, now_ns: int) -> AdvanceDrain | None:
    remaining = [alloc for alloc in store.allocs_by_node[node.id].values() if not alloc.terminal]
    others_remain = any(not alloc.slot.node_id for alloc in remaining)
    if not (others_remain if drain.spec.ignore_system_jobs else remaining):
        return AdvanceDrain(node.id, node.modify_index, complete=True)
    forced = 0 < drain.force_at_ns <= now_ns
    if not (drain.system_jobs_leave or drain.spec.ignore_system_jobs) and (forced or not others_remain):
        return AdvanceDrain(node.id, node.modify_index, complete=False)
    return None


def needs_review(node: Node) -> bool:
    return node.drain is not None or node.status is NodeStatus.DISCONNECTED
