"""I16: services follow their node's address."""

from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.setup import node_address


def services_follow_their_nodes_address(timeline: Timeline) -> Iterator[Violation]:
    for process in timeline.processes.values():
        start, life = process.start, timeline.lives.get(process.start.alloc)
        changes = [f.began.t for f in timeline.trouble.own_faults(start.node) if f.began.kind == "readdress"]
        if not (changes and start.address and life) or life.first_version.finishes:
            continue
        if start.address != node_address(len(changes)):
            need_s = max(2 * spec.kill_timeout_s + spec.shutdown_delay_s for spec in life.specs)
            since_t = max(changes[-1], start.t)
            due_t = timeline.trouble.in_step_by(start.node, since_t, 2 * need_s + timeline.prompt_s)
            if due_t < min(process.end_t, timeline.end_t):
                text = f"{process} still ran on {start.address}, which its node no longer had"
                yield Violation("I16", due_t, text, (start.node,))
