"""I9, I10 and I12: what the servers say matches what happened, and itself."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

from chaos.checkers.fencing import fence_s
from chaos.checkers.timeline import Life, Sight, Timeline, Violation
from chaos.checkers.trouble import SLOWEST_RATE
from chaos.history.events import End, Swept
from chaos.history.view import AllocRow, NodeRow

_SUMMARY_NAMES = {"pending": "Starting"}


def silent_nodes_are_noticed(timeline: Timeline) -> Iterator[Violation]:
    setup, trouble = timeline.setup, timeline.trouble
    # A new leader gives every node three heartbeats, and a node that is only deaf beats on for a while.
    need_s = (timeline.silence_s + 3 * setup.heartbeat_s) / SLOWEST_RATE + timeline.prompt_s
    for node in setup.node_names:
        for cut_t, heal_t in trouble.silences(node):
            # A node on a slow link is given eight round trips more, each rounded up to a power of two.
            due_t = trouble.servers_done_by(cut_t, need_s + 16 * trouble.round_trip_s(node, cut_t))
            for t, view in timeline.shown(due_t, heal_t):
                if (
                    node in view.nodes
                    and view.nodes[node].status == "ready"
                    and not timeline.restored(cut_t, t)
                ):
                    yield Violation(
                        "I9", t, f"{node} is shown ready, although cut off since {cut_t:.1f}s", (node,)
                    )
                    break


def nodes_in_touch_are_ready(timeline: Timeline) -> Iterator[Violation]:
    trouble, grace_s = timeline.trouble, timeline.setup.grace_s
    for sight in timeline.sights:
        for name, node in sight.changed.nodes.items():
            before, since_t = sight.before.nodes.get(name), sight.after_t - timeline.silence_s / SLOWEST_RATE
            if node.status == "ready" or timeline.restored(since_t - trouble.recovery_s, sight.t):
                continue
            if (
                before
                and before.status == "ready"
                and not trouble.may_silence(name, since_t, sight.t, grace_s)
            ):
                yield Violation("I9", sight.t, f"{name} was marked {node.status} with no cause", (name,))
            due_t = trouble.in_step_by(name, sight.t, timeline.prompt_s)
            for t, view in timeline.shown(due_t, due_t + timeline.silence_s):
                still = view.nodes.get(name) is node
                if still and not trouble.within(name, due_t, t):
                    yield Violation(
                        "I9", t, f"{name} is still shown {node.status}, although it is back", (name,)
                    )
                    break


def allocations_follow_their_nodes(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        view = sight.view
        if not (sight.changed.nodes or sight.changed.allocs):
            continue
        for name, node in view.nodes.items():
            statuses = {
                alloc.status for alloc in view.all_allocs if alloc.node == name and not alloc.terminal
            }
            if node.status != "ready" and statuses != (
                {"unknown"} if node.status == "disconnected" else set()
            ):
                text = (
                    f"{name} is {node.status}, with allocations that are {sorted(statuses) or 'all terminal'}"
                )
                yield Violation("I9", sight.t, text, (name,))


def allocations_match_their_processes(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for before, alloc in sight.alloc_changes():
            processes = timeline.processes_of.get(alloc.id, ())
            if before and before.status == alloc.status:
                continue
            has_run = any(p.start.t <= sight.t + timeline.slack_s for p in processes)
            if alloc.status == "running" and not (has_run or _may_have_left_no_note(timeline, sight, alloc)):
                yield Violation("I9", sight.t, f"{alloc} is shown running, but never ran", (alloc.node,))
            for process in processes if alloc.status in ("complete", "failed") else ():
                if process.end_t > sight.t + timeline.slack_s and sight.t + timeline.slack_s < timeline.end_t:
                    text = f"{alloc} is shown {alloc.status}, but its task {process.start.task} runs"
                    yield Violation("I9", max(sight.t, process.start.t), text, (alloc.node,))


def _may_have_left_no_note(timeline: Timeline, sight: Sight, alloc: AllocRow) -> bool:
    """A live task notes its own start, and may be ended while its interpreter still loads."""
    due_t = sight.t + timeline.slack_s
    return timeline.runner == "live" and (
        any(seen.after_t <= due_t and not row.wanted for seen, row in timeline.lives[alloc.id].rows)
        or timeline.trouble.struck(alloc.node, "power-cut", sight.after_t, due_t)
    )


def endings_are_told_truly(timeline: Timeline) -> Iterator[Violation]:
    """Only a task's own exit spends an attempt or finishes work: not a fence, a stop or a power cut."""
    killed = {fault.began.pid for fault in timeline.faults.values()}
    for alloc_id, life in timeline.lives.items():
        sight, alloc = next(((s, row) for s, row in life.rows if row.exited), life.rows[0])
        processes = timeline.processes_of.get(alloc_id, ())
        if not alloc.exited or life.specs[0].choosy or not processes:
            continue
        if timeline.trouble.struck(alloc.node, "kill-supervisor", life.born_after_t, sight.t):
            continue
        if life.specs[0].download_s and not any(life.role(process) == "main" for process in processes):
            # Its download may have failed while a sidecar ran.
            continue
        has_failed = any(p.how is End.EXITED or p.start.pid in killed for p in processes)
        if alloc.status == "failed" and not (has_failed or life.specs[0].check_restarts):
            yield Violation("I9", sight.t, f"{alloc} is shown failed, but no task of it did", (alloc.node,))
        if alloc.status == "complete" and not any(p.succeeded and life.role(p) == "main" for p in processes):
            yield Violation("I9", sight.t, f"{alloc} is shown finished, but its task did not", (alloc.node,))


def leases_expire_on_time(timeline: Timeline) -> Iterator[Violation]:
    trouble = timeline.trouble
    for life in (life for life in timeline.lives.values() if not life.fails_over):
        born_t, node = life.rows[0][0].t, life.first.node
        policies = timeline.policies(node)
        lease_s = max(fence_s(spec, s) + spec.kill_timeout_s for spec in life.specs for _, s in policies)
        for cut_t, heal_t in trouble.silences(node) if lease_s < math.inf and len(policies) == 1 else ():
            # The servers' own margin, on the slowest of clocks, after a deaf node's last heartbeats.
            need_s = lease_s / SLOWEST_RATE**2 + timeline.silence_s + timeline.prompt_s
            due_t = trouble.servers_done_by(max(cut_t, born_t), need_s)
            for t, view in itertools.islice(timeline.shown(due_t, heal_t), 1):
                alloc = view.allocs.get(life.first.id)
                steady = alloc and alloc.version == life.first.version and not timeline.restored(0, t)
                if alloc and steady and not (alloc.lease_expired or alloc.ending):
                    yield Violation("I9", t, f"the lease of {alloc} is still waited for", (node,))


def windows_last_as_long_as_asked(timeline: Timeline) -> Iterator[Violation]:
    for life in timeline.lives.values():
        opened: Sight | None = None
        for sight, alloc in life.rows:
            if alloc.status == "lost":
                yield from _not_lost_early(timeline, life, opened or sight, sight, alloc)
                break
            if alloc.status == "unknown" and opened is None:
                opened = sight
                yield from _not_unknown_late(timeline, life, sight, alloc)
            elif alloc.status != "unknown":
                opened = None


def _not_lost_early(
    timeline: Timeline, life: Life, opened: Sight, lost: Sight, alloc: AllocRow
) -> Iterator[Violation]:
    specs, since_t = life.specs, life.born_after_t
    if timeline.may_be_fenced(life):
        return
    if timeline.asked("node-purge", since_t, lost.t, node=alloc.node) or timeline.restored(since_t, lost.t):
        return
    if timeline.servers_asked_to_stop(alloc, lost.t):
        return
    window_s = min(spec.lost_after_s or (0.0 if spec.replace else float("inf")) for spec in specs)
    # It counts from the leader's verdict, which shows only once it is committed.
    waited_s = lost.t - opened.after_t + timeline.trouble.commit_delay_s(opened.after_t)
    if waited_s + timeline.trouble.clock_error_s(waited_s) + timeline.slack_s < window_s:
        text = f"{alloc} was marked lost after at most {waited_s:.1f}s, inside its window"
        yield Violation("I9", lost.t, text, (alloc.node,))


def _not_unknown_late(timeline: Timeline, life: Life, opened: Sight, alloc: AllocRow) -> Iterator[Violation]:
    spec, trouble = opened.view.spec(alloc), timeline.trouble
    if not spec.lost_after_s:
        return
    # A lease, the outage brake and a dark site all keep a window open.
    nodes = _rows_of(timeline, alloc.node, opened.t)
    if timeline.may_be_fenced(life) or any(node.braked or (alloc.site and node.went_dark) for node in nodes):
        return
    closes_t = opened.t + spec.lost_after_s + trouble.clock_error_s(spec.lost_after_s)
    due_t = trouble.servers_done_by(closes_t, timeline.prompt_s)
    heal_t = next((end for start, end in trouble.cuts(alloc.node) if start <= opened.after_t < end), 0.0)
    for t, view in timeline.shown(due_t, heal_t) if due_t < heal_t else ():
        if (
            alloc.id in view.allocs
            and view.allocs[alloc.id].status == "unknown"
            and not timeline.restored(opened.t, t)
        ):
            yield Violation("I9", t, f"{alloc} is still unknown after its window", (alloc.node,))
        break


def _rows_of(timeline: Timeline, node: str, since_t: float) -> Iterator[NodeRow]:
    return (s.view.nodes[node] for s in timeline.sights if s.t >= since_t and node in s.view.nodes)


def follow_ups_need_no_sweep(timeline: Timeline) -> Iterator[Violation]:
    for event in timeline.others:
        if isinstance(event, Swept):
            text = f"the sweep of {event.server} found work that nothing had asked for"
            yield Violation("I10", event.t, text, (event.server,))


def follow_ups_do_not_pile_up(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        evals = sight.view.evals.values() if sight.changed.evals else ()
        waiting = Counter(
            (e.job, e.status) for e in evals if e.status == "blocked" or (e.status == "pending" and e.delayed)
        )
        for (job, status), count in waiting.items():
            if count > 1:
                yield Violation("I10", sight.t, f"{count} {status} evaluations wait for job {job}")


def summaries_add_up(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        view = sight.view
        if not (sight.changed.all_allocs or sight.changed.jobs or sight.gone):
            continue
        counted = Counter(
            (alloc.job, alloc.group, _SUMMARY_NAMES.get(alloc.status, alloc.status.title()))
            for alloc in view.all_allocs
            if (current := view.current(alloc.job)) and alloc.create_index >= current.create_index
            if not (alloc.standby or alloc.timer)
        )
        said = {
            (job.id, group, status): count
            for job in view.jobs.values()
            for group, counts in job.summary.items()
            for status, count in counts.items()
            if status != "Queued"
        }
        for key in sorted(counted.keys() | said.keys()) if counted != said else ():
            if counted[key] != said.get(key, 0):
                text = f"the summary of {key[0]}.{key[1]} has {said.get(key, 0)} {key[2]}, not {counted[key]}"
                yield Violation("I12", sight.t, text)


def services_follow_allocations(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for service in sight.view.services.values():
            alloc = sight.view.allocs.get(service.alloc)
            if alloc is None and timeline.restored(0, sight.t) and service.alloc in timeline.processes_of:
                # A restore has undone its start, and it runs on.
                alloc = sight.view.prepared.get(service.alloc)
            if alloc is None or not alloc.live:
                yield Violation("I12", sight.t, f"service entry {service.id} has outlived its allocation")
