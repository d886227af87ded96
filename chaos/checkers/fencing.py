"""I2: fenced processes die on time and never beside a successor, and ports are never shared."""

import itertools
import math
from collections.abc import Iterator

from chaos.checkers.timeline import Life, Process, Timeline, Violation
from chaos.checkers.trouble import SLOWEST_RATE
from chaos.history.versions import GroupSpec


def possible_specs(timeline: Timeline, life: Life, t: float) -> list[GroupSpec | None]:
    """What its node may hold an allocation to at `t`. None stands for a version that no read showed.

    An update in place may have reached the node as soon as it was made, and certainly has only once the
    node has been in touch for a while.
    """
    held: list[tuple[float, float, GroupSpec | None]] = []
    last = None
    for sight, row in life.rows:
        version = sight.view.versions[row.version]
        if last is not None and version.id == last.id:
            continue
        certain_t = timeline.trouble.in_step_by(row.node, sight.t, timeline.prompt_s)
        # A restore steps back to an earlier version, which skips none.
        skipped = last and version.index > last.index and version.version != last.version + 1
        if skipped if last else version.index > row.create_index:
            held.append((sight.after_t, certain_t, None))
        held.append((sight.after_t, certain_t, version.groups[row.group]))
        last = version
    ends = [certain_t for _, certain_t, _ in held[1:]] + [math.inf]
    return [spec for (start_t, _, spec), end_t in zip(held, ends, strict=True) if start_t <= t < end_t]


def possible_policies(timeline: Timeline, node: str, t: float) -> list[float]:
    """A new policy holds for certain once the node has been in touch, and cannot hold it less until then."""
    trouble, policies = timeline.trouble, timeline.policies(node)
    ends = [trouble.in_step_by(node, change_t, timeline.prompt_s) for change_t, _ in policies[1:]] + [
        math.inf
    ]
    starts = [
        next((heal_t for cut_t, heal_t in trouble.cuts(node) if cut_t <= change_t < heal_t), change_t)
        for change_t, _ in policies
    ]
    return [s for (_, s), start_t, end_t in zip(policies, starts, ends, strict=True) if start_t <= t < end_t]


def fence_s(spec: GroupSpec | None, policy_s: float) -> float:
    """Infinite where there is none."""
    return min((spec and spec.fence_s) or math.inf, policy_s or math.inf)


def certainly_fenced(timeline: Timeline, life: Life, t: float) -> bool:
    specs, policies = possible_specs(timeline, life, t), possible_policies(timeline, life.first.node, t)
    return bool(specs) and all(fence_s(spec, policy_s) < math.inf for spec in specs for policy_s in policies)


def fenced_processes_die_on_time(timeline: Timeline) -> Iterator[Violation]:
    for process in timeline.processes.values():
        node, life = process.start.node, timeline.lives.get(process.start.alloc)
        for cut_t, heal_t in timeline.trouble.cuts(node, or_no_quorum=True) if life else ():
            assert life is not None
            specs = possible_specs(timeline, life, cut_t)
            if not specs or None in specs or process.end_t < cut_t or process.start.t > heal_t:
                continue
            policies = possible_policies(timeline, node, cut_t)
            lease_s = max(fence_s(spec, s) + spec.kill_timeout_s for spec in specs if spec for s in policies)
            due_t = cut_t + lease_s / SLOWEST_RATE + timeline.slack_s
            if due_t < min(heal_t, process.end_t, timeline.end_t):
                text = f"{process} outlived its lease of {lease_s:g}s, which began no later than {cut_t:.1f}s"
                yield Violation("I2", max(due_t, process.start.t), text, (node,))


def fenced_processes_never_meet_a_successor(timeline: Timeline) -> Iterator[Violation]:
    slots: dict[tuple[str, str], list[Life]] = {}
    # One plan may place both a refill at the old version and the canary that will succeed it.
    for life in sorted(
        timeline.lives.values(), key=lambda it: (it.first.create_index, it.first_version.index)
    ):
        slots.setdefault(life.slot, []).append(life)
    for lives in slots.values():
        for older, newer in itertools.combinations(lives, 2):
            if older.fails_over or _one_is_a_canary_beside_the_other(timeline, older, newer):
                continue
            pairs = itertools.product(
                *(timeline.processes_of.get(life.first.id, ()) for life in (older, newer))
            )
            for old, new in pairs:
                yield from _overlap(timeline, older, newer, old, new)


def _one_is_a_canary_beside_the_other(timeline: Timeline, older: Life, newer: Life) -> bool:
    """Or one that was started for a move: its own node's policy may fence it, and it has its own slot."""
    birth = newer.rows[0][0]
    # A read may first show a canary when it has already been promoted.
    rollout = birth.view.deployments.get(newer.first.deployment)
    unseen = rollout and any(group.canaries for group in rollout.groups.values()) and newer.first.healthy
    older_was = birth.before.allocs.get(older.first.id) or older.first
    return bool(unseen) or newer.was_canary != older_was.canary or older_was.surge


def _overlap(timeline: Timeline, older: Life, newer: Life, old: Process, new: Process) -> Iterator[Violation]:
    start_t, end_t = max(old.start.t, new.start.t), min(old.end_t, new.end_t)
    hosts = (old.start.node, new.start.node)
    if start_t < end_t and certainly_fenced(timeline, older, newer.born_after_t):
        # A split LAN may repeat a timer's period, on a node that no policy fences. S7 judges that.
        is_a_repeat = older.first.timed and not certainly_fenced(timeline, newer, start_t)
        if certainly_fenced(timeline, older, start_t) and not is_a_repeat:
            yield Violation("I2", start_t, f"fenced {old} ran beside its successor, {new}", hosts)
    elif 0 < new.start.token <= old.start.token and not newer.first.timed:
        yield Violation("I2", new.start.t, f"{new} got a fencing token no higher than that of {old}", hosts)


def ports_are_not_shared(timeline: Timeline) -> Iterator[Violation]:
    users = [process for process in timeline.processes.values() if process.start.ports]
    for one, other in itertools.combinations(users, 2):
        first, second = one.start, other.start
        shared = sorted(set(first.ports) & set(second.ports))
        together = second.t < min(one.end_t, other.end_t)
        if together and shared and first.node == second.node and first.alloc != second.alloc:
            text = f"{other} was given port {shared[0]} while {one} still had it"
            yield Violation("I2", second.t, text, (first.node,))


def updates_respect_replace_false(timeline: Timeline) -> Iterator[Violation]:
    """I8: the old copy may be on a node that is cut off, and has not yet been judged silent."""
    for newer in timeline.lives.values():
        older = timeline.lives.get(newer.first.previous)
        if older is None or any(spec.replace or spec.failover for spec in (*older.specs, *newer.specs)):
            continue
        if older.rows[-1][1].cause != "updated" or newer.was_canary or older.slot != newer.slot:
            continue
        for new in timeline.processes_of.get(newer.first.id, [])[:1]:
            t = new.start.t
            released = (
                any(row.status == "lost" and sight.after_t <= t for sight, row in older.rows)
                or timeline.servers_asked_to_stop(older.first, t)
                or timeline.asked("node-purge restore", 0, t)
                or timeline.has_old_agents
            )
            for old in () if released else timeline.processes_of.get(older.first.id, ()):
                if old.start.t < t < old.end_t - timeline.slack_s and older.role(old) == "main":
                    text = f"{new} started beside {old}, although `replace = false` allows one copy"
                    yield Violation("I8", t, text, (old.start.node, new.start.node))
