"""What is due on one node: giving up its unknown copies, and the next step of its drain."""

from fsm import words
from fsm.commands import AdvanceDrain, CloseWindows, GiveUp
from fsm.records.alloc import Alloc, Reach
from fsm.records.node import Drain, Node, NodeStatus
from fsm.store import Store
from scheduler.disks import is_being_migrated


def review(store: Store, node: Node, now_ns: int) -> CloseWindows | GiveUp | AdvanceDrain | int:
    """The command that is due, or else the time at which one will be (0 for none)."""
    unknown = [alloc for alloc in store.allocs_by_node[node.id].values() if alloc.reach is Reach.UNKNOWN]
    if superseded := {alloc.id: why for alloc in unknown if (why := _why_superseded(store, alloc))}:
        return GiveUp(dict(sorted(superseded.items())))
    deadlines = [alloc.lost_at_ns for alloc in unknown if alloc.lost_at_ns and not node.braked_until_ns]
    if any(deadline <= now_ns for deadline in deadlines):
        return CloseWindows(node.id)
    if node.drain:
        if step := _drain_step(store, node, node.drain, now_ns):
            return step
        if node.drain.force_at_ns > now_ns:
            deadlines.append(node.drain.force_at_ns)
    return min(deadlines, default=0)


def _why_superseded(store: Store, alloc: Alloc) -> str:
    """A group with no `lost_after` is waited for only while its copy would be kept on its return."""
    if alloc.held or alloc.lease_ns or store.group_of(alloc).disconnect.lost_after_ns:
        return ""
    if alloc.stop:
        if _may_yet_be_kept(store, alloc):
            return ""
        return "it was told to stop while its node was away"
    for other in (
        () if store.group_of(alloc).fails_over or alloc.timer_id else store.allocs_by_slot.sorted(alloc.slot)
    ):
        if (other.live and other.healthy) or (other.finished and other.create_index > alloc.create_index):
            return f"{words.short(other.id)} on {other.node_name} has taken its place"
    return ""


def _may_yet_be_kept(store: Store, alloc: Alloc) -> bool:
    """Its site went dark around an update, and nobody knows which side of it the site is on."""
    current, is_withdrawn = store.current(alloc.job_id), alloc.stop is not None and alloc.stop.withdrawn
    is_held = bool(alloc.slot.site) and store.nodes[alloc.node_id].went_dark
    return is_held and bool(current and not current.stopped) and (alloc.made_way_unheard or is_withdrawn)


def _drain_step(store: Store, node: Node, drain: Drain, now_ns: int) -> AdvanceDrain | None:
    forced, allocs = 0 < drain.force_at_ns <= now_ns, store.allocs_by_node[node.id].values()
    # Whoever waits for the drain may switch the machine off.
    sends = not forced and node.status is NodeStatus.READY
    remaining = [a for a in allocs if not a.terminal or (sends and is_being_migrated(store, a))]
    others_remain = any(not alloc.slot.node_id for alloc in remaining)
    if not (others_remain if drain.spec.ignore_system_jobs else remaining):
        return AdvanceDrain(node.id, node.modify_index, complete=True)
    if not (drain.system_jobs_leave or drain.spec.ignore_system_jobs) and (forced or not others_remain):
        return AdvanceDrain(node.id, node.modify_index, complete=False)
    return None
