"""Which rare transitions a run reached. A checker proves little about a path that no run takes."""

import itertools
from collections import Counter

from chaos.checkers.timeline import Life, Sight, Timeline, slot_of
from chaos.history.events import End, Led, Result
from chaos.history.view import AllocRow

TRANSITIONS = (
    "leader changed",
    "write with an unknown outcome",
    "snapshot restored",
    "allocation went unknown",
    "unknown allocation replaced",
    "replacement went unknown too",
    "canary went unknown",
    "window closed",
    "original returned unopposed",
    "original won",
    "replacement won",
    "ended while away",
    "stopped while away",
    "task fenced",
    "task restarted offline after a power cut",
    "failed allocation replaced",
    "placement blocked",
    "canaries promoted",
    "deployment failed",
    "drain completed",
    "disk pressure reported",
    "copy moved start-first",
    "prepared copy started",
    "scale-down kept a higher index",
    "copy preempted",
    "period launched",
    "job dispatched",
    "server replaced",
    "node rose to a new level",
    "timer launched a period",
    "node rolled a version back",
    "standby took over",
    "standby took over in the dark",
    "holder became a standby again",
)


def reached(timeline: Timeline) -> Counter[str]:
    counts: Counter[str] = Counter()
    counts["leader changed"] = max(0, sum(isinstance(e, Led) and e.leading for e in timeline.others) - 1)
    for operation in timeline.operations.values():
        counts["write with an unknown outcome"] += operation.answer.result is Result.UNKNOWN
        counts["snapshot restored"] += (operation.request.verb, operation.answer.result) == (
            "restore",
            Result.DONE,
        )
    for sight in timeline.sights:
        for before, alloc in sight.alloc_changes():
            counts.update(_of_allocation(sight, before, alloc))
        counts.update(_of_the_rest(sight))
    for processes in timeline.processes_of.values():
        for earlier, later in itertools.pairwise(processes):
            node, t = later.start.node, later.start.t
            offline = any(start < t < end for start, end in timeline.trouble.cuts(node))
            rebooted = earlier.how is End.FAULT and timeline.trouble.struck(
                node, "power-cut", earlier.end_t, t
            )
            counts["task restarted offline after a power cut"] += offline and rebooted
    counts["server replaced"] = sum(f.began.kind == "replace-server" for f in timeline.faults.values())
    counts["timer launched a period"] = sum(life.first.timed for life in timeline.lives.values())
    counts["node rolled a version back"] = sum(
        life.rows[-1][1].rolled_back for life in timeline.lives.values()
    )
    for life in (life for life in timeline.lives.values() if life.fails_over):
        counts.update(_of_failover(timeline, life))
    return +counts


def _of_failover(timeline: Timeline, life: Life) -> list[str]:
    names = ["holder became a standby again"] * any(row.tenures and row.ready for _, row in life.rows)
    if life.first.standby and (processes := timeline.processes_of.get(life.first.id)):
        is_dark = any(
            start < processes[0].start.t < end for start, end in timeline.trouble.cuts(life.first.node)
        )
        names += ["standby took over", *["standby took over in the dark"] * is_dark]
    return names


def _of_allocation(sight: Sight, before: AllocRow | None, alloc: AllocRow) -> list[str]:
    view = sight.view
    previous = view.allocs.get(alloc.previous)
    if prepared := sight.before.prepared.get(alloc.id):
        return [] if prepared.standby else ["prepared copy started"]
    if before is None:
        status = previous.status if previous else ""
        return {"unknown": ["unknown allocation replaced"], "failed": ["failed allocation replaced"]}.get(
            status, []
        )
    went, was_away = alloc.status == "unknown" != before.status, before.status == "unknown"
    slot = slot_of(view, alloc)
    opposed = any(
        o.wanted and o.id != alloc.id and slot_of(sight.before, o) == slot
        for o in sight.before.allocs.values()
    )
    back = was_away and before.wanted and alloc.status in ("running", "pending")
    facts = {
        "allocation went unknown": went,
        "replacement went unknown too": went and previous is not None and previous.status == "unknown",
        "canary went unknown": went and alloc.canary,
        "window closed": was_away and alloc.status == "lost",
        "original returned unopposed": back and alloc.live and not opposed,
        "original won": back and alloc.live and opposed,
        "replacement won": back and not alloc.live and opposed,
        "ended while away": was_away and alloc.status in ("complete", "failed"),
        "stopped while away": was_away
        and before.wanted
        and (alloc.desired, alloc.status) == ("stop", "unknown"),
        "copy moved start-first": before.surge and not alloc.surge,
        "scale-down kept a higher index": before.wanted
        and alloc.cause == "not-needed"
        and not (alloc.canary or alloc.surge)
        and any(
            o.live and (o.job, o.group) == (alloc.job, alloc.group) and o.number > alloc.number
            for o in view.allocs.values()
        ),
        "copy preempted": bool(alloc.preempted_by and not before.preempted_by),
        "task fenced": alloc.ending == "fenced" != before.ending,
    }
    return [name for name, happened in facts.items() if happened]


def _of_the_rest(sight: Sight) -> list[str]:
    names = [
        "placement blocked" for evaluation in sight.changed.evals.values() if evaluation.status == "blocked"
    ]
    names += ["disk pressure reported" for node in sight.changed.nodes.values() if node.disk_pressure]
    names += [
        "job dispatched" if v.is_dispatched else "period launched"
        for v in sight.changed.versions.values()
        if v.parent and not v.version
    ]
    names += [
        "node rose to a new level"
        for name, node in sight.changed.nodes.items()
        if node.level > sight.before.nodes.get(name, node).level
    ]
    for id_, deployment in sight.changed.deployments.items():
        before = sight.before.deployments.get(id_)
        if deployment.status == "failed":
            names.append("deployment failed")
        if before and any(
            before.groups[g].awaits_promotion and r.promoted for g, r in deployment.groups.items()
        ):
            names.append("canaries promoted")
    for name, node in sight.changed.nodes.items():
        if (
            name in sight.before.nodes
            and sight.before.nodes[name].draining
            and not (node.draining or node.eligible)
        ):
            names.append("drain completed")
    return names
