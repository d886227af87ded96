"""A node whose disk is full says so, gets no new work, obeys stops, and recovers unaided."""

from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.checkers.trouble import SLOWEST_RATE

# How often a node looks at its disk, with time to tell the servers.
_NOTICE_S = 7.0
# In a stop, a node gives its disk a second at each of a few steps.
_DISK_WAITS_S = 4.0


def pressure_is_reported(timeline: Timeline) -> Iterator[Violation]:
    trouble = timeline.trouble
    for fault in timeline.faults.values():
        for node in fault.began.hosts if fault.began.kind == "full-disk" else ():
            start_t, need_s = fault.began.t, _NOTICE_S + timeline.prompt_s
            if _only_trouble(timeline, node, start_t, start_t + need_s):
                for t, view in timeline.shown(start_t + need_s, fault.end_t):
                    # Level 1 has no field for it.
                    if (row := view.nodes.get(node)) and row.level > 1 and not row.disk_pressure:
                        yield Violation("Disk", t, f"{node} does not say that its disk is full", (node,))
                    break
            well_t = trouble.in_step_by(node, fault.end_t, need_s)
            for t, view in timeline.shown(well_t, well_t + 1):
                if (
                    node in view.nodes
                    and view.nodes[node].disk_pressure
                    and not trouble.within(node, well_t, t)
                ):
                    yield Violation("Disk", t, f"{node} has room again, and does not say so", (node,))


def _only_trouble(timeline: Timeline, node: str, start_t: float, end_t: float) -> bool:
    trouble = timeline.trouble
    faults = [
        f for f in trouble.own_faults(node) if f.began.t <= end_t and start_t <= f.end_t + trouble.recovery_s
    ]
    servers_are_well = not any(start <= end_t and start_t <= end for start, end in trouble.of_servers)
    return (
        len(faults) == 1 and end_t < faults[0].end_t and servers_are_well and not timeline.restored(0, end_t)
    )


def full_disks_get_no_work(timeline: Timeline) -> Iterator[Violation]:
    """A plan that was made a moment before the report may still be committed."""
    for life in timeline.lives.values():
        sight, node = life.rows[0][0], life.first.node
        if not timeline.trouble.struck(node, "full-disk", 0, sight.t) or timeline.restored(0, sight.t):
            continue
        if life.first.timed:
            # Its node may have launched it long before the servers heard of it.
            continue
        views = [view for _, view in timeline.shown(sight.after_t - timeline.prompt_s, sight.t)]
        if views and all(node in view.nodes and view.nodes[node].disk_pressure for view in views):
            yield Violation("Disk", sight.t, f"{life.first} was placed on a full disk", (node,))


def stops_need_no_disk(timeline: Timeline) -> Iterator[Violation]:
    for alloc_id, life in timeline.lives.items():
        node = life.first.node
        known_t = next((sight.t for sight, row in life.rows if row.desired == "stop"), None)
        if known_t is None or not timeline.trouble.struck(node, "full-disk", known_t, known_t):
            continue
        need_s = max(2 * spec.kill_timeout_s + spec.shutdown_delay_s for spec in life.specs) / SLOWEST_RATE
        due_t = known_t + need_s + _DISK_WAITS_S + timeline.prompt_s
        for process in (
            timeline.processes_of.get(alloc_id, ()) if _only_trouble(timeline, node, known_t, due_t) else ()
        ):
            if process.start.t < known_t and due_t < process.end_t:
                yield Violation("Disk", due_t, f"{process} was not stopped while its disk was full", (node,))
